/* Flat parameter arrays to and from safetensors files, in float32. */
#pragma once

#include "common/base/files.h"
#include "common/models/parameters.h"

/* One array in a Layout's order. A tensor's name in the file is the prefix and its own. */
typedef struct {
    const char *prefix;
    float *values;
    Device *device; /* NULL when `values` is host memory */
} TensorArray;

/* The file holds nothing but the names, the shapes and the values. */
bool safetensors_write(const char *path, const Layout *layout, const TensorArray *arrays,
                       size_t count, Error *error);

/* Uploads each tensor to the array's device, or with no values only checks that it could. A name
 * may lack its first part, as the hub's GPT-2 lacks "transformer.". Other tensors are ignored. */
bool safetensors_read(const Mapping *file, const char *name, const Layout *layout,
                      const TensorArray *array, Error *error);
