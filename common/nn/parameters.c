#include "common/nn/parameters.h"

#include "common/base/random.h"
#include "kernels/heartbeat.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const Tensor *layout_add(Layout *layout, Tensor tensor, const char *name, ...) {
    static const Tensor placeholder;
    Tensor *t = malloc(sizeof *t);
    layout->failed |= !t;
    if (!t) return &placeholder;
    *t = tensor;
    va_list arguments;
    va_start(arguments, name);
    const int size = vsnprintf(t->name, sizeof t->name, name, arguments);
    va_end(arguments);
    assert((size_t)size < sizeof t->name);

    t->count = (t->rows > 0 ? t->rows : 1) * t->columns;
    layout->parameters += t->trainable ? t->count : 0;
    *(layout->last ? &layout->last->next : &layout->first) = t;
    layout->count++;
    return layout->last = t;
}

/* Places one group from `end` on, and returns its new end. */
static int64_t place_group(Layout *layout, bool trainable, bool decays, int64_t end) {
    const Tensor *before = NULL;
    for (Tensor *t = layout->first; t; t = t->next) {
        if (t->trainable != trainable || t->decays != decays) continue;
        t->offset = t->fused && before ? before->offset + before->count : end;
        end = tensor_end(t);
        if (t->embedding && trainable) layout->embeddings_end = end;
        before = t;
    }
    return end;
}

static int64_t head_start(const Layout *layout, bool decays, int64_t end) {
    for (const Tensor *t = layout->first; t; t = t->next)
        if (t->part == PART_HEAD && t->trainable && t->decays == decays) return t->offset;
    return end;
}

bool layout_finish(Layout *layout, Error *error) {
    layout->decay_end = place_group(layout, true, true, 0);
    layout->trainable_end = place_group(layout, true, false, layout->decay_end);
    layout->head_matrices = head_start(layout, true, layout->decay_end);
    layout->head_vectors = head_start(layout, false, layout->trainable_end);
    layout->vectors_end = place_group(layout, false, false, layout->trainable_end);
    layout->length = place_group(layout, false, true, layout->vectors_end);
    return !layout->failed || FAIL_MEMORY(error);
}

void layout_destroy(Layout *layout) {
    for (Tensor *t; (t = layout->first); free(t)) layout->first = t->next;
    *layout = (Layout){0};
}

void layout_freeze(Layout *layout) {
    for (Tensor *t = layout->first; t; t = t->next) {
        if (t->part != PART_MODEL || !t->trainable) continue;
        t->trainable = false;
        layout->parameters -= t->count;
        layout->frozen += t->count;
    }
}

bool layout_saves(const Layout *layout, Part part) {
    if (part == PART_MODEL && layout->frozen > 0) return false;
    for (const Tensor *t = layout->first; t; t = t->next)
        if (t->part == part) return true;
    return false;
}

/* Two values at a time, since the Box-Muller transform gives normal numbers in pairs. */
static void random_pair(const Tensor *t, uint64_t key, uint64_t index, float *values) {
    const double u = random_unit(random_at(key, index)), v = random_unit(random_at(key, index + 1));
    if (t->uniform) {
        values[0] = (float)(t->mean + t->std * sqrt(12) * (u - 0.5));
        values[1] = (float)(t->mean + t->std * sqrt(12) * (v - 0.5));
        return;
    }
    const double radius = t->std * sqrt(-2 * log(1 - u)), angle = 2 * M_PI * v;
    values[0] = (float)(t->mean + radius * cos(angle));
    values[1] = (float)(t->mean + radius * sin(angle));
}

bool parameters_upload(const Parameters *p, const Tensor *t, int64_t first, int64_t count,
                       const float *values, void *spare, Error *error) {
    Device *device = p->device;
    if (only_rounded(p, t) && !among_masters(p, t->offset)) {
        precision_from_float(device->precision, spare, values, (size_t)count);
        device->ops->upload(device, QUEUE_COMPUTE, compute_weights_at(p, t->offset + first), spare,
                            (size_t)count * device->element_size);
    } else {
        device->ops->upload(device, QUEUE_COMPUTE, weights_of(p, t) + first, values,
                            (size_t)count * sizeof *values);
    }
    heartbeat();
    return device_finish(device, error);
}

bool parameters_initialise(const Parameters *p, const Tensor *t, uint64_t seed, Error *error) {
    enum { BLOCK = 65536 };
    float block[BLOCK];
    uint16_t rounded[BLOCK];
    uint64_t key = random_at(seed, STREAM_INIT);
    for (const char *c = t->name; *c; c++) key = random_at(key, (unsigned char)*c);
    for (int64_t first = 0; first < t->count; first += BLOCK) {
        const int64_t count = t->count - first < BLOCK ? t->count - first : BLOCK;
        for (int64_t i = 0; i < count; i += 2)
            random_pair(t, key, (uint64_t)(first + i), block + i);
        if (!parameters_upload(p, t, first, count, block, rounded, error)) return false;
    }
    return true;
}

void parameters_cast(const Parameters *p) {
    const Cast op = {.count = p->float_end - p->float_first,
                     .from = p->weights,
                     .to = compute_weights_at(p, p->float_first)};
    if (op.to) p->device->ops->cast(p->device, &op);
}
