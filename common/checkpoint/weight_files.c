#include "common/checkpoint/weight_files.h"

#include "common/base/process.h"
#include "common/checkpoint/model_files.h"

#include <assert.h>

/* A walk through the files of one part. */
typedef struct {
    const Layout *layout;
    int64_t most;     /* floats in a file */
    int count, taken; /* files */
    WeightFile file;
} Division;

static const Tensor *first_in(Part part, const Tensor *t) {
    while (t && t->part != part) t = t->next;
    return t;
}

static bool take_file(Division *d) {
    WeightFile *f = &d->file;
    const Tensor *t = first_in(f->part, f->last ? f->last->next : d->layout->first);
    if (!t) return false;
    f->first = t;
    f->floats = 0;
    do {
        f->floats += t->count;
        f->last = t;
        t = first_in(f->part, t->next);
    } while (t && t->count <= d->most - f->floats);
    snprintf(f->name, sizeof f->name, "%.*s", (int)sizeof f->name - 1,
             d->count > 1 ? shard_name(MODEL_STEM, d->taken, d->count).text
                          : model_file_names[f->part]);
    d->taken++;
    return true;
}

static Division divide(const Layout *layout, Part part, int64_t max_shard_size, Precision type) {
    const Part trained = layout_saves(layout, PART_MODEL) ? PART_MODEL : PART_ADAPTER;
    Division d = {.layout = layout,
                  .most = part == PART_MODEL ? max_shard_size / (int64_t)precision_size(type)
                                             : INT64_MAX,
                  .file = {.part = part, .is_trained = part == trained}};
    for (Division ahead = d; take_file(&ahead);) d.count++;
    return d;
}

int weight_file_count(const Layout *layout, int64_t max_shard_size) {
    int count = 0;
    for (Part part = 0; part < PARTS; part++)
        if (layout_saves(layout, part))
            count += divide(layout, part, max_shard_size, PRECISION_FP32).count;
    return count;
}

WeightFile weight_file_at(const Layout *layout, int64_t max_shard_size, int index) {
    for (Part part = 0; part < PARTS; part++) {
        if (!layout_saves(layout, part)) continue;
        for (Division d = divide(layout, part, max_shard_size, PRECISION_FP32); take_file(&d);)
            if (index-- == 0) return d.file;
    }
    assert(!"there is no such weight file");
    return (WeightFile){0};
}

int64_t weight_files_floats(const Layout *layout, int64_t max_shard_size, int rank, int ranks) {
    int64_t floats = 0;
    int index = 0;
    for (Part part = 0; part < PARTS; part++) {
        if (!layout_saves(layout, part)) continue;
        for (Division d = divide(layout, part, max_shard_size, PRECISION_FP32); take_file(&d);)
            if (index++ % ranks == rank) floats += d.file.floats;
    }
    return floats;
}

const Tensor *weight_file_next(const WeightFile *file, const Tensor *t) {
    return t == file->last ? NULL : first_in(file->part, t->next);
}

static bool begin_file(TensorWriter *writer, const WeightFile *file, const char *folder,
                       Error *error) {
    for (const Tensor *t = file->first; t; t = weight_file_next(file, t))
        tensor_writer_declare(writer, stored_name(part_prefix(file->part), t).text,
                              tensor_shape_json(t), t->count);
    return tensor_writer_open(writer, folder, file->name, error);
}

bool weight_file_write(const WeightFile *file, const char *folder, TensorSource *source,
                       void *context, WrittenFile *written, Error *error) {
    SCOPED(tensor_writer_close) TensorWriter writer = {.type = PRECISION_FP32};
    SCOPED(hash_stream_destroy) HashStream *values = hash_stream_create(error);
    if (!values || !begin_file(&writer, file, folder, error)) return false;
    for (const Tensor *t = file->first; t; t = weight_file_next(file, t)) {
        if (!tensor_writer_copy(&writer, source(context, t), t->count, values, error)) return false;
        const uint64_t hash = hash_bytes(bytes_of(t->name), hash_stream_take(values));
        if (file->is_trained) writer.written.weights += hash;
    }
    return tensor_writer_commit(&writer, written, error);
}

static bool write_index(Division d, Precision type, const char *folder, Error *error) {
    if (d.count <= 1) return true;
    json_auto_t *map = json_object();
    json_int_t floats = 0;
    for (; take_file(&d); floats += d.file.floats)
        for (const Tensor *t = d.file.first; t; t = weight_file_next(&d.file, t))
            if (json_object_set_new(map, stored_name("", t).text, json_string(d.file.name)) != 0)
                return FAIL_MEMORY(error);
    return json_write_new(path_join(folder, SHARD_INDEX_FILE).text,
                          json_pack("{s{sI sI} sO}", "metadata", "total_parameters", floats,
                                    "total_size", floats * (json_int_t)precision_size(type),
                                    "weight_map", map),
                          error);
}

bool weight_index_write(const Layout *layout, int64_t max_shard_size, const char *folder,
                        Error *error) {
    return !layout_saves(layout, PART_MODEL) ||
           write_index(divide(layout, PART_MODEL, max_shard_size, PRECISION_FP32), PRECISION_FP32,
                       folder, error);
}

typedef struct {
    TensorWriter *writer;
    const Conversion *conversion;
} ConvertedFile;

static bool convert_block(void *context, const Tensor *tensor, size_t first, size_t count,
                          float *values, void *spare, Error *error) {
    const ConvertedFile *out = context;
    const Conversion *c = out->conversion;
    if (c->change) c->change(c->context, tensor, first, count, values, spare);
    precision_from_float(c->type, spare, values, count);
    tensor_writer_put(out->writer, (Bytes){spare, count * precision_size(c->type)});
    return stop_check(error);
}

bool weight_files_convert(const TensorSet *set, const Layout *layout, Part part,
                          Conversion conversion, const char *folder, Error *error) {
    const Division all = divide(layout, part, conversion.max_shard_size, conversion.type);
    for (Division d = all; take_file(&d);) {
        SCOPED(tensor_writer_close) TensorWriter writer = {.type = conversion.type};
        ConvertedFile out = {.writer = &writer, .conversion = &conversion};
        bool ok = begin_file(&writer, &d.file, folder, error);
        for (const Tensor *t = d.file.first; ok && t; t = weight_file_next(&d.file, t))
            ok = safetensors_visit_tensor(set, t, "", convert_block, &out, error);
        if (!ok || !tensor_writer_commit(&writer, &(WrittenFile){0}, error)) return false;
    }
    return write_index(all, conversion.type, folder, error);
}
