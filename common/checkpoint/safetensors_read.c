#include "common/base/number.h"
#include "common/checkpoint/safetensors.h"
#include "common/models/architecture.h"
#include "common/nn/arena.h"

enum { MAX_HEADER = 100000000 }; /* the format's own limit */

typedef struct {
    uint64_t first, end;
    const char *name;
} Extent;

static Extent extent_of(const json_t *entry, const char *name) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    return (Extent){.first = (uint64_t)json_integer_value(json_array_get(offsets, 0)),
                    .end = (uint64_t)json_integer_value(json_array_get(offsets, 1)),
                    .name = name};
}

static int by_place(const void *a, const void *b) {
    const Extent *x = a, *y = b;
    return x->first != y->first ? (x->first > y->first) - (x->first < y->first)
                                : (x->end > y->end) - (x->end < y->end);
}

static bool check_extents(const TensorFile *f, Error *error) {
    Extent *all = calloc(json_object_size(f->header) + 1, sizeof *all);
    if (!all) return FAIL_MEMORY(error);
    size_t count = 0;
    for (void *at = json_object_iter(f->header); at; at = json_object_iter_next(f->header, at))
        all[count++] = extent_of(json_object_iter_value(at), json_object_iter_key(at));
    qsort(all, count, sizeof *all, by_place);
    bool ok = true;
    uint64_t covered = 0;
    for (size_t i = 0; ok && i < count; i++) {
        if (all[i].first > all[i].end || all[i].end > f->data.size)
            ok = FAIL(error, BAD_INPUT,
                      "%s: %s lies outside the file, which is cut short or damaged; fetch it again",
                      f->name, all[i].name);
        else if (i > 0 && all[i].first < all[i - 1].end)
            ok =
                FAIL(error, BAD_INPUT, "%s: %s overlaps %s, so the file is damaged; fetch it again",
                     f->name, all[i].name, all[i - 1].name);
        covered += all[i].end - all[i].first;
    }
    free(all);
    return ok && (covered == f->data.size ||
                  FAIL(error, BAD_INPUT,
                       "%s: %s of its bytes belong to no tensor, so the file is damaged; fetch it "
                       "again",
                       f->name, label_count((int64_t)(f->data.size - covered)).text));
}

static bool add_file(TensorSet *set, Mapping file, bool owned, const char *name, Error *error) {
    TensorFile *f = buffer_extend(&set->files, sizeof *f);
    if (!f && owned) mapping_close(&file);
    if (f) *f = (TensorFile){.file = file, .owned = owned, .name = strdup(path_short(name))};
    if (!f || !f->name) return FAIL_MEMORY(error);

    uint64_t size = UINT64_MAX;
    if (file.bytes.size >= sizeof size) memcpy(&size, file.bytes.data, sizeof size);
    if (file.bytes.size < sizeof size || size > file.bytes.size - sizeof size)
        return FAIL(error, BAD_INPUT, "%s is not a safetensors file, or is cut short%s", f->name,
                    bytes_start_with(file.bytes, "version https:")
                        ? "; it is a pointer, so run 'git lfs pull'"
                        : "");
    if (size > MAX_HEADER)
        return FAIL(error, BAD_INPUT,
                    "%s: its header is over the format's limit of 100 MB, so the file is damaged; "
                    "fetch it again",
                    f->name);
    f->header = json_parse_object((Bytes){file.bytes.data + sizeof size, size}, name, error);
    f->data = bytes_after(file.bytes, sizeof size + size);
    return f->header && check_extents(f, error);
}

bool tensor_set_add(TensorSet *set, const Mapping *file, const char *name, Error *error) {
    return add_file(set, *file, false, name, error);
}

bool tensor_set_open(TensorSet *set, const char *path, Error *error) {
    Mapping file;
    return mapping_open(&file, path, error) && add_file(set, file, true, path, error);
}

void tensor_set_free(TensorSet *set) {
    for (size_t i = 0; i < tensor_set_count(set); i++) {
        TensorFile *f = tensor_set_at(set, i);
        if (f->owned) mapping_close(&f->file);
        free(f->name);
        json_decref(f->header);
    }
    buffer_free(&set->files);
}

/* With or without a base model's prefix, such as "bert.". */
static const json_t *find_in_files(const TensorSet *set, const char *name,
                                   const TensorFile **file) {
    for (const Architecture *const *a = architectures; *a; a++)
        if (bytes_start_with(bytes_of(name), (*a)->base_prefix)) name += strlen((*a)->base_prefix);
    const json_t *entry = NULL;
    for (size_t i = 0; !entry && i < tensor_set_count(set); i++) {
        const json_t *header = (*file = tensor_set_at(set, i))->header;
        entry = json_object_get(header, name);
        for (const Architecture *const *a = architectures; !entry && *a; a++)
            entry = json_object_get(header, label_format("%s%s", (*a)->base_prefix, name).text);
    }
    return entry;
}

static const json_t *find(const TensorSet *set, const char *name, const TensorFile **file) {
    const json_t *entry = find_in_files(set, name, file);
    /* Checkpoints that came from TensorFlow have its names for a LayerNorm's parameters. */
    const char *norm = strstr(name, "LayerNorm.");
    if (entry || !norm) return entry;
    const char *older = path_ends_with(name, "bias") ? "beta" : "gamma";
    return find_in_files(
        set, label_format("%.*sLayerNorm.%s", (int)(norm - name), name, older).text, file);
}

int64_t tensor_set_rows(const void *set, const char *name) {
    const TensorFile *file;
    return json_integer_value(json_array_get(json_object_get(find(set, name, &file), "shape"), 0));
}

/* A tensor's values as a file has them. */
typedef struct {
    const TensorFile *file;
    const char *values;
    Precision type;
} Stored;

static bool locate(const TensorSet *set, const char *prefix, const Tensor *t, Stored *s,
                   Error *error) {
    s->file = tensor_set_at(set, 0);
    const json_t *entry = find(set, label_format("%s%s", prefix, t->name).text, &s->file);
    const char *type = json_get_text(entry, "dtype");
    const Extent extent = extent_of(entry, t->name);
    json_auto_t *shape = tensor_shape_json(t);
    const bool fits = json_equal(shape, json_object_get(entry, "shape"));
    s->values = s->file->data.data + extent.first;
    s->type = strcmp(type, "F32") == 0    ? PRECISION_FP32
              : strcmp(type, "F16") == 0  ? PRECISION_FP16
              : strcmp(type, "BF16") == 0 ? PRECISION_BF16
                                          : PRECISIONS;
    if (!entry)
        error_set(error, BAD_INPUT, "has no tensor %s%s", prefix, t->name);
    else if (s->type == PRECISIONS)
        error_set(error, BAD_INPUT,
                  "%s is %s, and only F32, F16 and BF16 are read; save the model in float32",
                  t->name, type);
    else if (!fits)
        error_set(error, BAD_INPUT, "%s does not have the shape that config.json implies", t->name);
    else if (extent.end - extent.first != (uint64_t)t->count * precision_size(s->type))
        error_set(error, BAD_INPUT,
                  "%s has too few or too many bytes for its shape, so the file is damaged",
                  t->name);
    else
        return true;
    return FAIL_WITHIN(error, "%s", s->file->name);
}

/* A block at a time, so that the file's pages never add up. */
static bool read_tensor(const Stored *s, const Tensor *t, const TensorArray *array, Error *error) {
    enum { BLOCK = 1 << 20 };
    const size_t size = precision_size(s->type);
    float *wide = malloc(BLOCK * (sizeof *wide + size));
    bool ok = wide || FAIL_MEMORY(error);
    for (size_t first = 0, count; ok && first < (size_t)t->count; first += count) {
        count = (size_t)t->count - first < BLOCK ? (size_t)t->count - first : BLOCK;
        float *to = array->values + t->offset + first;
        /* The format does not promise alignment. */
        memcpy(size == sizeof *wide ? wide : wide + BLOCK, s->values + first * size, count * size);
        if (size < sizeof *wide) precision_to_float(s->type, wide, wide + BLOCK, count);
        if (array->device)
            array->device->ops->upload(array->device, QUEUE_COMPUTE, to, wide,
                                       count * sizeof *wide);
        else
            memcpy(to, wide, count * sizeof *wide);
        ok = !array->device || device_finish(array->device, error);
        mapping_evict(&s->file->file);
    }
    free(wide);
    return ok;
}

bool safetensors_read(const TensorSet *set, const Layout *layout, Part part,
                      const TensorArray *array, Error *error) {
    for (const Tensor *t = layout->first; t; t = t->next) {
        Stored stored;
        if (in_part(t, part) && (!locate(set, array->prefix, t, &stored, error) ||
                                 (array->values && !read_tensor(&stored, t, array, error))))
            return false;
    }
    return true;
}
