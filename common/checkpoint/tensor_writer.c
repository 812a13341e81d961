#include "common/checkpoint/tensor_writer.h"

#include "common/base/process.h"

#include <assert.h>

static json_t *header_of(TensorWriter *w) {
    if (!w->header) w->header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    return w->header;
}

void tensor_writer_declare(TensorWriter *w, const char *name, json_t *shape, int64_t count) {
    const json_int_t first = w->declared;
    w->declared += count * (int64_t)precision_size(w->type);
    json_t *entry = json_pack("{ss so s[II]}", "dtype", w->type == PRECISION_BF16 ? "BF16" : "F32",
                              "shape", shape, "data_offsets", first, (json_int_t)w->declared);
    w->failed |= json_object_set_new(header_of(w), name, entry) != 0;
}

bool tensor_writer_open(TensorWriter *w, const char *folder, const char *name, Error *error) {
    SCOPED(buffer_free) Buffer header = {.failed = w->failed};
    json_append(&header, header_of(w), JSON_COMPACT);
    if (!buffer_check(&header, error)) return false;
    /* Spaces in place of the newline, up to where the values are aligned. */
    header.size--;
    buffer_printf(&header, "%*s", (int)(-header.size % 8), "");

    const Path path = path_join(folder, name);
    assert(strlen(name) < sizeof w->written.name);
    snprintf(w->written.name, sizeof w->written.name, "%s", name);
    if (!buffer_check(&header, error) || !(w->hash = hash_stream_create(error)) ||
        !folder_create(path_parent(path.text).text, error) ||
        !new_file_open(&w->file, path.text, error))
        return false;
    const uint64_t size = header.size;
    tensor_writer_put(w, (Bytes){(const char *)&size, sizeof size});
    tensor_writer_put(w, buffer_bytes(&header));
    return true;
}

void tensor_writer_put(TensorWriter *w, Bytes values) {
    new_file_write(&w->file, values.data, values.size);
    hash_stream_add(w->hash, values);
    w->written.size += (int64_t)values.size;
    heartbeat();
}

bool tensor_writer_copy(TensorWriter *w, Floats from, int64_t count, HashStream *also,
                        Error *error) {
    float block[65536];
    for (size_t done = 0, size; done < (size_t)count; done += size) {
        size = (size_t)count - done < LENGTH(block) ? (size_t)count - done : LENGTH(block);
        const Bytes bytes = {(const char *)(from.device ? block : from.values + done),
                             size * sizeof *block};
        if (from.device) {
            from.device->ops->download(from.device, QUEUE_COMPUTE, block, from.values + done,
                                       bytes.size);
            if (!device_finish(from.device, error)) return false;
        }
        tensor_writer_put(w, bytes);
        if (also) hash_stream_add(also, bytes);
    }
    return true;
}

bool tensor_writer_commit(TensorWriter *w, WrittenFile *written, Error *error) {
    w->written.hash = hash_stream_take(w->hash);
    *written = w->written;
    return new_file_commit(&w->file, error);
}

void tensor_writer_close(TensorWriter *w) {
    new_file_discard(&w->file);
    hash_stream_destroy(&w->hash);
    json_decref(w->header);
    w->header = NULL;
}
