#include "common/models/parameters.h"

#include "common/base/random.h"
#include "common/models/arena.h"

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

const Tensor *layout_add(Layout *layout, Tensor tensor, int64_t padded_rows, const char *name,
                         ...) {
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(tensor.name, sizeof tensor.name, name, arguments);
    va_end(arguments);

    /* Until layout_finish, `length` is that of the vectors alone. */
    int64_t *end = tensor.rows > 0 ? &layout->matrices : &layout->length;
    tensor.count = (tensor.rows > 0 ? tensor.rows : 1) * tensor.columns;
    tensor.offset = *end;
    int64_t room = padded_rows > 0 ? padded_rows * tensor.columns : tensor.count;
    *end += (room + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    layout->parameters += tensor.count;
    layout->tensors[layout->count] = tensor;
    return &layout->tensors[layout->count++];
}

void layout_finish(Layout *layout) {
    for (int i = 0; i < layout->count; i++)
        if (layout->tensors[i].rows == 0) layout->tensors[i].offset += layout->matrices;
    layout->length += layout->matrices;
}

bool layout_initialise(const Layout *layout, uint64_t seed, Device *device, float *weights,
                       Error *error) {
    enum { BLOCK = 65536 };
    float block[BLOCK];
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
        uint64_t key = random_at(seed, STREAM_INIT);
        for (const char *c = t->name; *c; c++) key = random_at(key, (unsigned char)*c);
        for (int64_t first = 0; first < t->count; first += BLOCK) {
            int64_t count = t->count - first < BLOCK ? t->count - first : BLOCK;
            /* Box and Muller's method gives two normal numbers at a time. */
            for (int64_t i = 0; i < count; i += 2) {
                uint64_t index = (uint64_t)(first + i);
                double radius =
                    t->deviation * sqrt(-2 * log(1 - random_unit(random_at(key, index))));
                double angle = 2 * M_PI * random_unit(random_at(key, index + 1));
                block[i] = (float)(t->mean + radius * cos(angle));
                block[i + 1] = (float)(t->mean + radius * sin(angle));
            }
            device->ops->upload(device, QUEUE_COMPUTE, weights + t->offset + first, block,
                                (size_t)count * sizeof *block);
            if (!device_finish(device, error)) return false;
        }
    }
    return true;
}
