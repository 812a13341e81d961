#include "common/checkpoint/safetensors.h"

#include "common/base/json.h"
#include "common/models/arena.h"

enum { MAX_HEADER = 100000000 }; /* the format's own limit */

static json_t *shape_of(const Tensor *t) {
    return t->rows > 0 ? json_pack("[II]", (json_int_t)t->rows, (json_int_t)t->columns)
                       : json_pack("[I]", (json_int_t)t->columns);
}

static void write_header(Buffer *out, const Layout *layout, const TensorArray *arrays,
                         size_t count) {
    json_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    json_int_t offset = 0;
    for (size_t a = 0; a < count; a++)
        for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
            json_int_t end = offset + t->count * (json_int_t)sizeof(float);
            json_t *entry = json_pack("{ss so s[II]}", "dtype", "F32", "shape", shape_of(t),
                                      "data_offsets", offset, end);
            if (json_object_set_new(header, path_format("%s%s", arrays[a].prefix, t->name).text,
                                    entry) != 0)
                out->failed = true;
            offset = end;
        }
    json_append(out, header, JSON_COMPACT);
    json_decref(header);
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

bool safetensors_write(const char *path, const Layout *layout, const TensorArray *arrays,
                       size_t count, Error *error) {
    Buffer header = {0};
    NewFile file = {0};
    write_header(&header, layout, arrays, count);
    bool ok = header.failed ? FAIL_MEMORY(error) : new_file_open(&file, path, error);
    if (ok) {
        new_file_write(&file, &(uint64_t){header.size}, sizeof(uint64_t));
        new_file_write(&file, header.data, header.size);
    }
    for (size_t a = 0; a < count; a++)
        for (int i = 0; ok && i < layout->count; i++)
            ok = write_tensor(&file, &arrays[a], &layout->tensors[i], error);
    ok = ok && new_file_commit(&file, error);
    new_file_discard(&file);
    buffer_free(&header);
    return ok;
}

/* Finds a tensor's values within the bytes that follow the header. */
static const char *locate(const json_t *header, Bytes data, const char *prefix, const Tensor *t,
                          Error *error) {
    const json_t *entry = json_object_get(header, path_format("%s%s", prefix, t->name).text);
    if (!entry)
        entry = json_object_get(header, path_format("%s%s", prefix, strchr(t->name, '.') + 1).text);
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t first = (uint64_t)json_integer_value(json_array_get(offsets, 0));
    uint64_t end = (uint64_t)json_integer_value(json_array_get(offsets, 1));
    json_t *shape = shape_of(t);
    bool fits = json_equal(shape, json_object_get(entry, "shape"));
    json_decref(shape);

    if (!entry)
        error_set(error, BAD_INPUT, "has no tensor %s%s", prefix, t->name);
    else if (strcmp(json_get_text(entry, "dtype"), "F32") != 0)
        error_set(error, BAD_INPUT, "%s is %s, and only F32 is read; save the model in float32",
                  t->name, json_get_text(entry, "dtype"));
    else if (!fits)
        error_set(error, BAD_INPUT, "%s does not have the shape that config.json implies", t->name);
    else if (first > end || end > data.size || end - first != (uint64_t)t->count * sizeof(float))
        error_set(error, BAD_INPUT, "%s lies outside the file, which is cut short or damaged",
                  t->name);
    else
        return data.data + first;
    return NULL;
}

bool safetensors_read(const Mapping *file, const char *name, const Layout *layout,
                      const TensorArray *array, Error *error) {
    Bytes all = file->bytes;
    uint64_t size = UINT64_MAX;
    if (all.size >= sizeof size) memcpy(&size, all.data, sizeof size);
    if (size > MAX_HEADER || size > all.size - sizeof size)
        return FAIL(error, BAD_INPUT, "%s is not a safetensors file, or is cut short",
                    path_short(name));
    json_t *header = json_parse_object((Bytes){all.data + sizeof size, size}, name, error);
    Bytes data = {all.data + sizeof size + size, all.size - sizeof size - size};

    bool ok = header != NULL;
    for (const Tensor *t = layout->tensors; ok && t < layout->tensors + layout->count; t++) {
        const char *values = locate(header, data, array->prefix, t, error);
        ok = values || FAIL_WITHIN(error, "%s", path_short(name));
        if (!ok || !array->values) continue;
        array->device->ops->upload(array->device, QUEUE_COMPUTE, array->values + t->offset, values,
                                   (size_t)t->count * sizeof(float));
        ok = device_finish(array->device, error);
        mapping_evict(file);
    }
    json_decref(header);
    return ok;
}
