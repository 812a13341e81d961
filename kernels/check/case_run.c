#include "kernels/check/case_run.h"

#include "kernels/dropout.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* All ones is NaN in every floating-point format. */
enum { GUARD = 256, POISON = 0xff };

static uint64_t next_random(CaseRun *run) {
    return splitmix64(++run->random);
}

void *case_host_buffer(CaseRun *run, size_t bytes) {
    void *buffer = run->fault ? NULL : malloc(bytes);
    if (!buffer && !run->fault) run->fault = "out of host memory";
    return buffer;
}

void case_finish(CaseRun *run) {
    const char *fault = run->device->ops->finish(run->device);
    if (!run->fault) run->fault = fault;
}

bool case_before_call(CaseRun *run) {
    if (!run->fault && run->as_graphs) run->device->ops->graphs->begin(run->device);
    return !run->fault;
}

void case_after_call(CaseRun *run) {
    if (!run->as_graphs) return;
    Device *device = run->device;
    Graph *graph = device->ops->graphs->end(device);
    if (graph) device->ops->graphs->launch(device, graph);
    case_finish(run);
    device->ops->graphs->destroy(device, graph);
    if (!graph && !run->fault) run->fault = "it cannot be recorded";
}

static Precision precision_of(const CaseRun *run, Element element) {
    return element == ELEMENT_COMPUTE ? run->device->precision : PRECISION_FP32;
}

/* `values` are floats unless the element is a byte; NULL leaves the poison in place. */
static void *add_tensor(CaseRun *run, const char *name, Element element, size_t count,
                        const void *values) {
    Device *device = run->device;
    size_t size =
        count * (element == ELEMENT_BYTE ? 1 : precision_size(precision_of(run, element)));
    size_t bytes = GUARD + size + GUARD;
    char *image = case_host_buffer(run, bytes);
    if (!image) return NULL;
    memset(image, POISON, bytes);
    if (values && element == ELEMENT_BYTE)
        memcpy(image + GUARD, values, size);
    else if (values)
        precision_from_float(precision_of(run, element), image + GUARD, values, count);

    char *memory = device->ops->allocate(device, bytes);
    if (memory) {
        assert(run->count < (int)(sizeof run->tensors / sizeof *run->tensors));
        run->tensors[run->count++] = (CaseTensor){
            .name = name, .element = element, .count = count, .bytes = bytes, .memory = memory};
        device->ops->upload(device, QUEUE_COMPUTE, memory, image, bytes);
        case_finish(run);
    } else {
        run->fault = "out of device memory";
    }
    free(image);
    return memory ? memory + GUARD : NULL;
}

void *case_random(CaseRun *run, const char *name, Element element, int64_t count, float centre,
                  float radius) {
    float *values = case_host_buffer(run, (size_t)count * sizeof *values);
    if (!values) return NULL;
    for (int64_t i = 0; i < count; i++) {
        values[i] = centre + radius * ((float)(next_random(run) >> 40) * 0x1p-23F - 1);
        if (element != ELEMENT_COMPUTE || precision_size(run->rounding) == sizeof(float)) continue;
        uint16_t rounded;
        precision_from_float(run->rounding, &rounded, &values[i], 1);
        precision_to_float(run->rounding, &values[i], &rounded, 1);
    }
    void *tensor = add_tensor(run, name, element, (size_t)count, values);
    free(values);
    return tensor;
}

void *case_output(CaseRun *run, const char *name, Element element, int64_t count) {
    return add_tensor(run, name, element, (size_t)count, NULL);
}

void *case_bytes(CaseRun *run, const void *host, size_t bytes) {
    return add_tensor(run, NULL, ELEMENT_BYTE, bytes, host);
}

int32_t *case_ids(CaseRun *run, int64_t count, int64_t limit) {
    int32_t *ids = case_host_buffer(run, (size_t)count * sizeof *ids);
    if (!ids) return NULL;
    for (int64_t i = 0; i < count; i++) ids[i] = (int32_t)(next_random(run) % (uint64_t)limit);
    ids[count - 1] = (int32_t)(limit - 1);
    int32_t *tensor = case_bytes(run, ids, (size_t)count * sizeof *ids);
    free(ids);
    return tensor;
}

Dropout case_dropout(CaseRun *run, float probability, int64_t rows) {
    if (probability == 0) return (Dropout){0};
    /* Any bits make good keys. */
    return (Dropout){.probability = probability,
                     .site = 7,
                     .keys = (const void *)case_ids(run, 2 * rows, INT32_MAX)};
}

void case_read(CaseRun *run, void *host, const void *from, size_t bytes) {
    if (run->fault) return;
    run->device->ops->download(run->device, QUEUE_COMPUTE, host, from, bytes);
    run->fault = run->device->ops->finish(run->device);
}

void case_report(CaseRun *run, const char *name, const float *values, int64_t count) {
    add_tensor(run, name, ELEMENT_FLOAT, (size_t)count, values);
}

float *case_download(CaseRun *run, const CaseTensor *tensor) {
    unsigned char *image = case_host_buffer(run, tensor->bytes);
    if (!image) return NULL;
    run->device->ops->download(run->device, QUEUE_COMPUTE, image, tensor->memory, tensor->bytes);
    case_finish(run);
    for (size_t i = 0; i < GUARD && !run->fault; i++)
        if (image[i] != POISON || image[tensor->bytes - 1 - i] != POISON)
            run->fault = "wrote outside a tensor";

    float *values = case_host_buffer(run, tensor->count * sizeof *values);
    if (values && tensor->element != ELEMENT_BYTE)
        precision_to_float(precision_of(run, tensor->element), values, image + GUARD,
                           tensor->count);
    free(image);
    return values;
}

void case_end(CaseRun *run) {
    case_finish(run);
    for (int i = 0; i < run->count; i++)
        run->device->ops->release(run->device, run->tensors[i].memory, run->tensors[i].bytes);
}
