#include "common/base/number.h"
#include "common/base/process.h"
#include "common/checkpoint/safetensors.h"
#include "common/nn/arena.h"

json_t *tensor_shape_json(const Tensor *t) {
    return t->rows > 0 ? json_pack("[II]", (json_int_t)t->rows, (json_int_t)t->columns)
                       : json_pack("[I]", (json_int_t)t->columns);
}

static void write_header(Buffer *out, const Layout *layout, Part part, const TensorArray *arrays,
                         size_t count, Precision type) {
    json_auto_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    json_int_t offset = 0;
    for (size_t a = 0; a < count; a++)
        for (const Tensor *t = layout->first; t; t = t->next) {
            if (!in_part(t, part)) continue;
            json_int_t end = offset + t->count * (json_int_t)precision_size(type);
            json_t *entry =
                json_pack("{ss so s[II]}", "dtype", type == PRECISION_BF16 ? "BF16" : "F32",
                          "shape", tensor_shape_json(t), "data_offsets", offset, end);
            if (json_object_set_new(header, stored_name(arrays[a].prefix, t).text, entry) != 0)
                out->failed = true;
            offset = end;
        }
    json_append(out, header, JSON_COMPACT);
    if (out->failed) return;
    /* Spaces in place of the newline, up to where the values are aligned. */
    out->size--;
    buffer_printf(out, "%*s", (int)(-out->size % 8), "");
}

static bool write_tensor(NewFile *file, const TensorArray *array, const Tensor *t, Error *error) {
    const float *values = array->values + t->offset;
    if (!array->device) {
        new_file_write(file, values, (size_t)t->count * sizeof *values);
        return true;
    }
    float block[65536];
    for (size_t left = (size_t)t->count; left > 0;) {
        size_t count = left < LENGTH(block) ? left : LENGTH(block);
        array->device->ops->download(array->device, QUEUE_COMPUTE, block, values,
                                     count * sizeof *block);
        if (!device_finish(array->device, error)) return false;
        new_file_write(file, block, count * sizeof *block);
        values += count;
        left -= count;
    }
    return true;
}

static bool begin_file(NewFile *file, const char *path, const Buffer *header, Error *error) {
    if (!buffer_check(header, error) || !new_file_open(file, path, error)) return false;
    new_file_write(file, &(uint64_t){header->size}, sizeof(uint64_t));
    new_file_write(file, header->data, header->size);
    return true;
}

bool safetensors_write(const char *path, const Layout *layout, Part part, const TensorArray *arrays,
                       size_t count, Error *error) {
    SCOPED(buffer_free) Buffer header = {0};
    NewFile file = {0};
    write_header(&header, layout, part, arrays, count, PRECISION_FP32);
    bool ok = begin_file(&file, path, &header, error);
    for (size_t a = 0; a < count; a++)
        for (const Tensor *t = layout->first; ok && t; t = t->next)
            ok = !in_part(t, part) || write_tensor(&file, &arrays[a], t, error);
    ok = ok && new_file_commit(&file, error);
    new_file_discard(&file);
    return ok;
}

typedef struct {
    NewFile file;
    Conversion conversion;
} ConvertedFile;

static bool convert_block(void *context, const Tensor *tensor, size_t first, size_t count,
                          float *values, void *spare, Error *error) {
    ConvertedFile *out = context;
    const Conversion *c = &out->conversion;
    if (c->change) c->change(c->context, tensor, first, count, values, spare);
    precision_from_float(c->type, spare, values, count);
    new_file_write(&out->file, spare, count * precision_size(c->type));
    return stop_check(error);
}

bool safetensors_convert(const char *path, const TensorSet *set, const Layout *layout, Part part,
                         Conversion conversion, Error *error) {
    SCOPED(buffer_free) Buffer header = {0};
    ConvertedFile c = {.conversion = conversion};
    write_header(&header, layout, part, &(TensorArray){.prefix = part_prefix(part)}, 1,
                 conversion.type);
    const bool ok = begin_file(&c.file, path, &header, error) &&
                    safetensors_visit(set, layout, part, "", convert_block, &c, error) &&
                    new_file_commit(&c.file, error);
    new_file_discard(&c.file);
    return ok;
}
