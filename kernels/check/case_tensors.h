/* Short names for the tensors of the compute type that every kind of case asks for. */
#pragma once

#include "kernels/check/case_run.h"

static inline void *input(CaseRun *t, int64_t count, float radius) {
    return case_random(t, NULL, ELEMENT_COMPUTE, count, 0, radius);
}

static inline void *output(CaseRun *t, const char *name, int64_t count) {
    return case_output(t, name, ELEMENT_COMPUTE, count);
}

static inline void *past(const CaseRun *t, void *tensor, int64_t count) {
    return tensor ? (char *)tensor + (size_t)count * t->device->element_size : NULL;
}
