/* One run of one case on one device. A case asks for its tensors in the same order on every
 * device, and gets the same values. Each tensor lies between guards of NaN, so that a write past
 * an end is seen, and a read past one makes the result NaN. The run owns its tensors until
 * case_end. */
#pragma once

#include "kernels/ops.h"

typedef enum { ELEMENT_COMPUTE, ELEMENT_FLOAT, ELEMENT_BYTE } Element;

typedef struct {
    const char *name; /* NULL unless it is compared */
    Element element;
    size_t count, bytes;
    char *memory; /* the guard before the tensor */
} CaseTensor;

typedef struct {
    Device *device;
    Precision rounding;  /* of compute-type inputs, so that the reference gets the same ones */
    bool fp32_tolerance; /* set by a case whose float32 results must meet fp32's tolerance */
    bool as_graphs;      /* each operation is recorded, and then launched */
    uint64_t random;
    const char *fault; /* once set, tensors are NULL and operations do nothing */
    int count;
    CaseTensor tensors[32];
} CaseRun;

/* case_kinds.h says what the sizes and the options mean to each `run`. */
typedef struct Case {
    const char *name;
    void (*run)(CaseRun *run, const struct Case *self);
    int64_t sizes[3];
    unsigned options;
    int32_t lengths[8]; /* of packed sequences, ended by 0 */
} Case;

/* Calls an operation of the table, with the fields of its argument struct. */
#define CASE_CALL(run, operation, Type, ...)                                                       \
    (case_before_call(run) ? (run)->device->ops->operation((run)->device, &(Type){__VA_ARGS__}),   \
     case_after_call(run)  : (void)0)

/* False where the operation must not be called. */
bool case_before_call(CaseRun *run);
void case_after_call(CaseRun *run);

/* Waits for the device, and records any fault that it has. */
void case_finish(CaseRun *run);

/* Random values within `radius` of `centre`. With a name, the tensor is compared afterwards. */
void *case_random(CaseRun *run, const char *name, Element element, int64_t count, float centre,
                  float radius);

/* Full of NaN, which the operation must overwrite. */
void *case_output(CaseRun *run, const char *name, Element element, int64_t count);

void *case_bytes(CaseRun *run, const void *host, size_t bytes);
int32_t *case_ids(CaseRun *run, int64_t count, int64_t limit);
Dropout case_dropout(CaseRun *run, float probability, int64_t rows);

/* For the caller to free. NULL after a fault, which a lack of memory is. */
void *case_host_buffer(CaseRun *run, size_t bytes);

/* Copies to the host, and waits for that. */
void case_read(CaseRun *run, void *host, const void *from, size_t bytes);

/* Adds numbers from the host to the comparison. */
void case_report(CaseRun *run, const char *name, const float *values, int64_t count);

/* A tensor's values, for the caller to free. NULL, with a fault, if its guards were damaged. */
float *case_download(CaseRun *run, const CaseTensor *tensor);

void case_end(CaseRun *run);
