#include "kernels/check/case_run.h"

#include "kernels/dropout.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* All ones is NaN in every floating-point format. */
enum { GUARD = 256, POISON = 0xff };

static uint64_t next_random(Trial *trial) {
    return noise_mix(++trial->random);
}

static void *host_buffer(Trial *trial, size_t bytes) {
    void *buffer = trial->fault ? NULL : malloc(bytes);
    if (!buffer && !trial->fault) trial->fault = "out of host memory";
    return buffer;
}

void trial_finish(Trial *trial) {
    const char *fault = trial->device->ops->finish(trial->device);
    if (!trial->fault) trial->fault = fault;
}

bool trial_before_call(Trial *trial) {
    if (!trial->fault && trial->as_graphs) trial->device->ops->graphs->begin(trial->device);
    return !trial->fault;
}

void trial_after_call(Trial *trial) {
    if (!trial->as_graphs) return;
    Device *device = trial->device;
    Graph *graph = device->ops->graphs->end(device);
    if (graph) device->ops->graphs->launch(device, graph);
    trial_finish(trial);
    device->ops->graphs->destroy(device, graph);
    if (!graph && !trial->fault) trial->fault = "it cannot be recorded";
}

static Precision precision_of(const Trial *trial, Element element) {
    return element == ELEMENT_COMPUTE ? trial->device->precision : PRECISION_FP32;
}

/* `values` are floats unless the element is a byte; NULL leaves the poison in place. */
static void *add_tensor(Trial *trial, const char *name, Element element, size_t count,
                        const void *values) {
    Device *device = trial->device;
    size_t size =
        count * (element == ELEMENT_BYTE ? 1 : precision_size(precision_of(trial, element)));
    size_t bytes = GUARD + size + GUARD;
    char *image = host_buffer(trial, bytes);
    if (!image) return NULL;
    memset(image, POISON, bytes);
    if (values && element == ELEMENT_BYTE)
        memcpy(image + GUARD, values, size);
    else if (values)
        precision_narrow(precision_of(trial, element), image + GUARD, values, count);

    char *memory = device->ops->allocate(device, bytes);
    if (memory) {
        assert(trial->count < (int)(sizeof trial->tensors / sizeof *trial->tensors));
        trial->tensors[trial->count++] = (TrialTensor){name, element, count, bytes, memory};
        device->ops->upload(device, QUEUE_COMPUTE, memory, image, bytes);
        trial_finish(trial);
    } else {
        trial->fault = "out of device memory";
    }
    free(image);
    return memory ? memory + GUARD : NULL;
}

void *trial_random(Trial *trial, const char *name, Element element, int64_t count, float centre,
                   float spread) {
    float *values = host_buffer(trial, (size_t)count * sizeof *values);
    if (!values) return NULL;
    for (int64_t i = 0; i < count; i++) {
        values[i] = centre + spread * ((float)(next_random(trial) >> 40) * 0x1p-23F - 1);
        if (element != ELEMENT_COMPUTE || precision_size(trial->rounding) == sizeof(float))
            continue;
        uint16_t narrow;
        precision_narrow(trial->rounding, &narrow, &values[i], 1);
        precision_widen(trial->rounding, &values[i], &narrow, 1);
    }
    void *tensor = add_tensor(trial, name, element, (size_t)count, values);
    free(values);
    return tensor;
}

void *trial_output(Trial *trial, const char *name, Element element, int64_t count) {
    return add_tensor(trial, name, element, (size_t)count, NULL);
}

void *trial_bytes(Trial *trial, const void *host, size_t bytes) {
    return add_tensor(trial, NULL, ELEMENT_BYTE, bytes, host);
}

int32_t *trial_ids(Trial *trial, int64_t count, int64_t limit) {
    int32_t *ids = host_buffer(trial, (size_t)count * sizeof *ids);
    if (!ids) return NULL;
    for (int64_t i = 0; i < count; i++) ids[i] = (int32_t)(next_random(trial) % (uint64_t)limit);
    ids[count - 1] = (int32_t)(limit - 1);
    int32_t *tensor = trial_bytes(trial, ids, (size_t)count * sizeof *ids);
    free(ids);
    return tensor;
}

Dropout trial_dropout(Trial *trial, float probability, int64_t rows) {
    if (probability == 0) return (Dropout){0};
    /* Any bits make good keys. */
    return (Dropout){probability, 7, (const void *)trial_ids(trial, 2 * rows, INT32_MAX)};
}

void trial_report(Trial *trial, const char *name, const float *values, int64_t count) {
    add_tensor(trial, name, ELEMENT_FLOAT, (size_t)count, values);
}

float *trial_read(Trial *trial, const TrialTensor *tensor) {
    unsigned char *image = host_buffer(trial, tensor->bytes);
    if (!image) return NULL;
    trial->device->ops->download(trial->device, QUEUE_COMPUTE, image, tensor->memory,
                                 tensor->bytes);
    trial_finish(trial);
    for (size_t i = 0; i < GUARD && !trial->fault; i++)
        if (image[i] != POISON || image[tensor->bytes - 1 - i] != POISON)
            trial->fault = "wrote outside a tensor";

    float *values = host_buffer(trial, tensor->count * sizeof *values);
    if (values && tensor->element != ELEMENT_BYTE)
        precision_widen(precision_of(trial, tensor->element), values, image + GUARD, tensor->count);
    free(image);
    return values;
}

void trial_end(Trial *trial) {
    trial_finish(trial);
    for (int i = 0; i < trial->count; i++)
        trial->device->ops->release(trial->device, trial->tensors[i].memory,
                                    trial->tensors[i].bytes);
}
