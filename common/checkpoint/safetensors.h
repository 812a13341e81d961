/* Reading safetensors files, a block at a time; tensor_writer.h writes them. Every offset in one is
 * checked first, and a bad one is BAD_INPUT. */
#pragma once

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/number.h"
#include "common/nn/parameters.h"

/* A module's own file leaves its folder out of a name. Under a prefix, all parts may meet. */
static inline Label stored_name(const char *prefix, const Tensor *tensor) {
    const char *slash = *prefix ? NULL : strchr(tensor->name, '/');
    return label_format("%s%s", prefix, slash ? slash + 1 : tensor->name);
}

/* What PEFT puts before the names of an adapter's tensors. */
static inline const char *part_prefix(Part part) {
    return part == PART_ADAPTER ? "base_model.model." : "";
}

typedef struct {
    Mapping file;
    bool owned;
    char *name;
    json_t *header;
    Bytes data;
} TensorFile;

/* The values of an entry of its header. */
Bytes tensor_file_values(const TensorFile *file, const json_t *entry);

/* The files among which a model's tensors are divided. Starts as {0}. */
typedef struct {
    Buffer files;
} TensorSet;

/* Borrows a file, or maps one. Fails unless its tensors lie within it, and do not overlap. */
bool tensor_set_add(TensorSet *set, const Mapping *file, const char *name, Error *error);
bool tensor_set_open(TensorSet *set, const char *path, Error *error);
void tensor_set_free(TensorSet *set);

static inline size_t tensor_set_count(const TensorSet *set) {
    return set->files.size / sizeof(TensorFile);
}

static inline TensorFile *tensor_set_at(const TensorSet *set, size_t index) {
    return (TensorFile *)(void *)set->files.data + index;
}

/* A tensor's first dimension, or 0 if there is none of that name. */
int64_t tensor_set_rows(const void *set, const char *name);

/* Whether both tensors are there, with different values. */
bool tensor_set_differ(const TensorSet *set, const Tensor *a, const Tensor *b, bool *differ,
                       Error *error);

/* Chains into `digest` a hash of values from all over a tensor, as rounded to bfloat16. So it
 * outlasts a model's being saved again in that type, or in other shards. */
bool tensor_set_digest(const TensorSet *set, const Tensor *tensor, uint64_t *digest, Error *error);

/* The header's entries for what the first file holds besides a part's tensors. The caller owns the
 * object; NULL without memory. */
json_t *tensor_set_others(const TensorSet *set, const Layout *layout, Part part);

/* Reads float32, float16 or bfloat16 into a host array in the layout's order. A tensor's name in
 * the file is `prefix` and its own, and other tensors are ignored. A name may have any further
 * prefix, such as "module." or "bert.", so long as only one tensor fits. */
bool safetensors_read(const TensorSet *set, const Layout *layout, Part part, const char *prefix,
                      float *values, Error *error);

/* Takes a block of a tensor's values, from element `first` on. It may change them, and `spare` has
 * room for as many. */
typedef bool BlockVisit(void *context, const Tensor *tensor, size_t first, size_t count,
                        float *values, void *spare, Error *error);

/* The same, for a caller that needs no array. With a NULL `visit` it only checks. */
bool safetensors_visit(const TensorSet *set, const Layout *layout, Part part, const char *prefix,
                       BlockVisit *visit, void *context, Error *error);
bool safetensors_visit_tensor(const TensorSet *set, const Tensor *tensor, const char *prefix,
                              BlockVisit *visit, void *context, Error *error);

/* As a header has it. */
json_t *tensor_shape_json(const Tensor *tensor);
