#include "evaluator/mining/cached_vectors.h"

#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/text.h"

#include <math.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

/* Raise the version when the file's layout changes, or within a release the vectors do. */
enum { FORMAT_VERSION = 1, CHUNK_ROWS = 1024 };

static uint64_t hash_mapping(const Mapping *file, uint64_t seed) {
    const uint64_t hash = hash_bytes(file->bytes.data ? file->bytes : bytes_of("absent"), seed);
    mapping_evict(file);
    return hash;
}

bool cached_vectors_model_key(const ModelFiles *model, Precision precision, uint64_t *key,
                              Error *error) {
    const Label settings = label_format("%s %d %d", MILLRACE_VERSION, FORMAT_VERSION, precision);
    *key = hash_bytes(bytes_of(model->pooling_name ? model->pooling_name : ""),
                      hash_bytes(bytes_of(settings.text), 0));
    SCOPED(tensor_set_free) TensorSet weights = {0};
    for (Part part = 0; part < PARTS; part++)
        if (!model_open_part(model, part, &weights, error)) return false;
    for (size_t i = 0; i < tensor_set_count(&weights); i++)
        *key = hash_mapping(&tensor_set_at(&weights, i)->file, *key);
    for (const ModelFiles *owner = model; owner; owner = owner->base)
        for (int i = PARTS; i < MODEL_FILES; i++) *key = hash_mapping(&owner->files[i], *key);
    return true;
}

static bool check_finite(const Vectors *v, const Rows *sentences, int64_t first, Error *error) {
    for (int64_t row = 0; row < v->rows; row++) {
        if (isfinite(vector_dot(vector_at(v, row), vector_at(v, row), v->width))) continue;
        const Bytes shown = text_cut(rows_at(sentences, (size_t)(first + row)), 100);
        return FAIL(error, BAD_INPUT,
                    "the model's embedding of '%.*s' is not finite; check its weights, or in fp16 "
                    "choose another --precision",
                    (int)shown.size, shown.data);
    }
    return true;
}

static bool embed_rows(const Embedder *e, const Rows *sentences, int64_t first, int64_t count,
                       Vectors *vectors, Error *error) {
    SCOPED(rows_free) Rows texts = {0};
    for (int64_t i = first; i < first + count; i++) rows_add(&texts, rows_at(sentences, (size_t)i));
    if (!rows_check(&texts, error) || !embed_texts(e, &texts, vectors, error) ||
        !check_finite(vectors, sentences, first, error))
        return false;
    vectors_normalise(vectors);
    return true;
}

static Bytes bytes_of_vectors(const Vectors *v) {
    return (Bytes){(const char *)v->values, (size_t)(v->rows * v->width) * sizeof(float)};
}

/* The offset of a chunk's checksum, and past the last chunk the size of the file. */
static size_t checksum_offset(const Vectors *all, int64_t chunk) {
    return bytes_of_vectors(all).size + (size_t)chunk * sizeof(uint64_t);
}

/* Not through the mapping, where a failing disk would be a signal. */
static bool write_at(int file, size_t offset, Bytes content, Error *error) {
    return (lseek(file, (off_t)offset, SEEK_SET) >= 0 && file_write_all(file, content)) ||
           FAIL_ERRNO(error, FAILURE, "cannot write the embeddings to their --cache");
}

static bool complete_chunk(CachedVectors *c, int file, const Embedder *e, const Rows *sentences,
                           int64_t chunk, Error *error) {
    const int64_t first = chunk * CHUNK_ROWS, left = c->vectors.rows - first;
    const Vectors part = vectors_part(&c->vectors, first, left < CHUNK_ROWS ? left : CHUNK_ROWS);
    const Bytes stored = bytes_of_vectors(&part);
    const size_t offset = checksum_offset(&c->vectors, chunk);
    uint64_t checksum = hash_bytes(stored, c->key + (uint64_t)chunk);
    if (memcmp(&checksum, c->file.bytes.data + offset, sizeof checksum) == 0) {
        c->reused += part.rows;
        return eval_progress_advance(e->progress, part.rows, error);
    }
    SCOPED(vectors_free) Vectors made = {0};
    if (!embed_rows(e, sentences, first, part.rows, &made, error)) return false;
    checksum = hash_bytes(bytes_of_vectors(&made), c->key + (uint64_t)chunk);
    return write_at(file, (size_t)(stored.data - c->file.bytes.data), bytes_of_vectors(&made),
                    error) &&
           write_at(file, offset, (Bytes){(const char *)&checksum, sizeof checksum}, error);
}

bool cached_vectors_open(CachedVectors *c, Cache *cache, const Embedder *e, uint64_t model_key,
                         const Rows *sentences, Error *error) {
    *c = (CachedVectors){.key = hash_bytes(buffer_bytes(&sentences->ends),
                                           hash_bytes(buffer_bytes(&sentences->data), model_key)),
                         .vectors = {.rows = (int64_t)rows_count(sentences), .width = e->width}};
    const int64_t chunks = (c->vectors.rows + CHUNK_ROWS - 1) / CHUNK_ROWS;
    const size_t size = checksum_offset(&c->vectors, chunks);
    const int file = cache_open_vectors(cache, c->key, (int64_t)size, error);
    if (file < 0) return false;
    void *address = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    bool ok = address != MAP_FAILED || FAIL_ERRNO(error, FAILURE, "cannot map the embeddings");
    if (ok) {
        c->file = (Mapping){.bytes = {address, size}, .address = address};
        c->vectors.values = address;
    }
    for (int64_t chunk = 0; ok && chunk < chunks; chunk++)
        ok = complete_chunk(c, file, e, sentences, chunk, error);
    /* The mapping would keep the lock. */
    flock(file, LOCK_UN);
    close(file);
    return ok;
}

void cached_vectors_close(CachedVectors *c) {
    mapping_close(&c->file);
    *c = (CachedVectors){0};
}
