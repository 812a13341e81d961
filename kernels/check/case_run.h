/* One run of one case on one device. A case asks for its tensors in the same order on every
 * device, and gets the same values. Each tensor lies between guards of NaN, so that a write past
 * an end is seen, and a read past one spoils the result. */
#pragma once

#include "kernels/ops.h"

typedef enum { ELEMENT_COMPUTE, ELEMENT_FLOAT, ELEMENT_BYTE } Element;

typedef struct {
    const char *name; /* NULL unless it is compared */
    Element element;
    size_t count, bytes;
    char *memory; /* the guard before the tensor */
} TrialTensor;

typedef struct {
    Device *device;
    Precision rounding; /* of compute-type inputs, so that the reference gets the same ones */
    bool exact;         /* set by a case whose float32 results owe nothing to the compute type */
    bool as_graphs;     /* each operation is recorded, and then launched */
    uint64_t random;
    const char *fault; /* once set, tensors are NULL and operations do nothing */
    int count;
    TrialTensor tensors[32];
} Trial;

/* Calls an operation of the table, with the fields of its argument struct. */
#define TRIAL_CALL(trial, operation, Type, ...)                                                    \
    (trial_before_call(trial)                                                                      \
     ? (trial)->device->ops->operation((trial)->device, &(Type){__VA_ARGS__}),                     \
     trial_after_call(trial) : (void)0)

/* False where the operation must not be called. */
bool trial_before_call(Trial *trial);
void trial_after_call(Trial *trial);

/* Waits for the device, and takes any fault that it has. */
void trial_finish(Trial *trial);

/* Random values within `spread` of `centre`. With a name, the tensor is compared afterwards. */
void *trial_random(Trial *trial, const char *name, Element element, int64_t count, float centre,
                   float spread);

/* Full of NaN, which the operation must overwrite. */
void *trial_output(Trial *trial, const char *name, Element element, int64_t count);

void *trial_bytes(Trial *trial, const void *host, size_t bytes);
int32_t *trial_ids(Trial *trial, int64_t count, int64_t limit);
Dropout trial_dropout(Trial *trial, float probability, int64_t rows);

/* Adds numbers from the host to the comparison. */
void trial_report(Trial *trial, const char *name, const float *values, int64_t count);

/* A tensor's values, for the caller to free. NULL, with a fault, if its guards were damaged. */
float *trial_read(Trial *trial, const TrialTensor *tensor);

void trial_end(Trial *trial);
