/* How a model's weights are divided among files, and the writing of those.
 *
 * Each Part has one file. Only PART_MODEL, where it exceeds a size, is divided into shards of whole
 * tensors with an index, as transformers does it. The division follows from the layout and that
 * size alone, so any process can write any of the files, at the same time as the others. */
#pragma once

#include "common/checkpoint/safetensors.h"
#include "common/checkpoint/tensor_writer.h"

typedef struct {
    char name[FILE_NAME_SIZE]; /* within the model's folder */
    Part part;
    const Tensor *first, *last; /* it holds those of its part between these, and both */
    int64_t floats;             /* of them all, without padding */
    bool is_trained;            /* it has what manifest_weights stands for */
} WeightFile;

/* The files of every part that a checkpoint holds. `max_shard_size` is in bytes of values, and only
 * a tensor that is larger makes a larger shard. */
int weight_file_count(const Layout *layout, int64_t max_shard_size);
WeightFile weight_file_at(const Layout *layout, int64_t max_shard_size, int index);

/* Rank r writes file r, and every `ranks`-th after it. These are the floats in them. */
int64_t weight_files_floats(const Layout *layout, int64_t max_shard_size, int rank, int ranks);

/* For `for (t = file.first; t; t = weight_file_next(&file, t))`, which is the file's order. */
const Tensor *weight_file_next(const WeightFile *file, const Tensor *tensor);

/* Where a tensor's values are. It is asked once for each, in the file's order, and they must stay
 * there until it is asked again. */
typedef Floats TensorSource(void *context, const Tensor *tensor);

/* In float32. Makes the folder too. */
bool weight_file_write(const WeightFile *file, const char *folder, TensorSource *source,
                       void *context, WrittenFile *written, Error *error);

/* Writes model.safetensors.index.json, unless there are no shards. */
bool weight_index_write(const Layout *layout, int64_t max_shard_size, const char *folder,
                        Error *error);

typedef struct {
    Precision type; /* fp32 or bf16 */
    int64_t max_shard_size;
    /* Or NULL. It sees each block before that is rounded, as a BlockVisit does. */
    void (*change)(const void *context, const Tensor *tensor, size_t first, size_t count,
                   float *values, float *spare);
    const void *context;
} Conversion;

/* Writes all the files of one part, with any index, from the tensors of a set. */
bool weight_files_convert(const TensorSet *set, const Layout *layout, Part part,
                          Conversion conversion, const char *folder, Error *error);
