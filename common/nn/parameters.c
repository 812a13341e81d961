#include "common/nn/parameters.h"

#include "common/base/random.h"
#include "common/nn/arena.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 128 }; /* elements, so 256 bytes in any type */

bool layout_create(Layout *layout, int capacity, Error *error) {
    *layout = (Layout){.tensors = calloc((size_t)capacity, sizeof(Tensor))};
    return layout->tensors || FAIL_MEMORY(error);
}

void layout_destroy(Layout *layout) {
    free(layout->tensors);
    *layout = (Layout){0};
}

const Tensor *layout_add(Layout *layout, Tensor tensor, int64_t room, const char *name, ...) {
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(tensor.name, sizeof tensor.name, name, arguments);
    va_end(arguments);

    /* Until layout_finish, `length` is that of the vectors alone. */
    int64_t *end = tensor.rows > 0 ? &layout->matrices : &layout->length;
    tensor.count = (tensor.rows > 0 ? tensor.rows : 1) * tensor.columns;
    const Tensor *last = &layout->tensors[tensor.joined ? layout->count - 1 : 0];
    tensor.offset = tensor.joined ? last->offset + last->count : *end;
    *end =
        (tensor.offset + (room > 0 ? room : tensor.count) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    layout->parameters += tensor.count;
    layout->tensors[layout->count] = tensor;
    return &layout->tensors[layout->count++];
}

void layout_finish(Layout *layout) {
    for (int i = 0; i < layout->count; i++)
        if (layout->tensors[i].rows == 0) layout->tensors[i].offset += layout->matrices;
    layout->length += layout->matrices;
}

bool layout_has(const Layout *layout, Part part) {
    for (int i = 0; i < layout->count; i++)
        if (layout->tensors[i].part == part) return true;
    return false;
}

/* Two values at a time, since Box and Muller's method gives normal numbers so. */
static void draw_two(const Tensor *t, uint64_t key, uint64_t index, float *values) {
    const double u = random_unit(random_at(key, index)), v = random_unit(random_at(key, index + 1));
    if (t->uniform) {
        values[0] = (float)(t->mean + t->deviation * sqrt(12) * (u - 0.5));
        values[1] = (float)(t->mean + t->deviation * sqrt(12) * (v - 0.5));
        return;
    }
    const double radius = t->deviation * sqrt(-2 * log(1 - u)), angle = 2 * M_PI * v;
    values[0] = (float)(t->mean + radius * cos(angle));
    values[1] = (float)(t->mean + radius * sin(angle));
}

bool layout_initialise(const Layout *layout, Part part, uint64_t seed, Device *device,
                       float *weights, Error *error) {
    enum { BLOCK = 65536 };
    float block[BLOCK];
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
        if (t->part != part) continue;
        uint64_t key = random_at(seed, STREAM_INIT);
        for (const char *c = t->name; *c; c++) key = random_at(key, (unsigned char)*c);
        for (int64_t first = 0; first < t->count; first += BLOCK) {
            int64_t count = t->count - first < BLOCK ? t->count - first : BLOCK;
            for (int64_t i = 0; i < count; i += 2)
                draw_two(t, key, (uint64_t)(first + i), block + i);
            device->ops->upload(device, QUEUE_COMPUTE, weights + t->offset + first, block,
                                (size_t)count * sizeof *block);
            if (!device_finish(device, error)) return false;
        }
    }
    return true;
}
