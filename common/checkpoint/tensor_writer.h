/* Writes one safetensors file, and hashes it on the way. Declare every tensor, open the file, give
 * the values in the same order, and commit. The file appears whole or not at all, and holds nothing
 * but the names, the shapes and the values. */
#pragma once

#include "common/base/hash.h"
#include "common/checkpoint/manifest.h"
#include "common/nn/arena.h"

/* Where float32 values lie. */
typedef struct {
    const float *values;
    Device *device; /* NULL for host memory */
} Floats;

/* Starts as {.type = PRECISION_FP32}, or bf16. Close it also after a failure. */
typedef struct {
    Precision type;
    json_t *header;
    int64_t declared; /* bytes of values */
    bool failed;      /* memory ran out */
    NewFile file;
    HashStream *hash;
    WrittenFile written;
} TensorWriter;

/* Takes over `shape`. */
void tensor_writer_declare(TensorWriter *writer, const char *name, json_t *shape, int64_t count);

/* Makes the file's folder too. `name` is relative to `folder`. */
bool tensor_writer_open(TensorWriter *writer, const char *folder, const char *name, Error *error);

/* Values that have the file's type. */
void tensor_writer_put(TensorWriter *writer, Bytes values);

/* For a file of float32. It waits for a device. `also`, unless NULL, is given the values too. */
bool tensor_writer_copy(TensorWriter *writer, Floats from, int64_t count, HashStream *also,
                        Error *error);

bool tensor_writer_commit(TensorWriter *writer, WrittenFile *written, Error *error);
void tensor_writer_close(TensorWriter *writer);
