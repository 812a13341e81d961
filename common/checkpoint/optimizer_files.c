#include "common/checkpoint/optimizer_files.h"

#include "common/base/process.h"
#include "common/checkpoint/safetensors.h"
#include "common/checkpoint/tensor_writer.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>

static const char *const prefixes[MOMENTS] = {"exp_avg.", "exp_avg_sq."};

/* Elements of one moment of a tensor, counted from the tensor's start. */
typedef struct {
    const Tensor *tensor;
    int moment;
    int64_t first, end;
} Piece;

static Piece whole(const Tensor *t, int moment) {
    return (Piece){.tensor = t, .moment = moment, .first = 0, .end = t->count};
}

static bool is_whole(Piece p) {
    return p.first == 0 && p.end == p.tensor->count;
}

static Label piece_name(Piece p) {
    const Label name = stored_name(prefixes[p.moment], p.tensor);
    return is_whole(p) ? name
                       : label_format("%s[%" PRId64 ":%" PRId64 "]", name.text, p.first, p.end);
}

static json_t *piece_shape(Piece p) {
    return is_whole(p) ? tensor_shape_json(p.tensor)
                       : json_pack("[I]", (json_int_t)(p.end - p.first));
}

static Label file_name(int rank, int ranks) {
    return ranks == 1 ? label_format(OPTIMIZER_FILE) : shard_name(OPTIMIZER_STEM, rank, ranks);
}

/* Takes off the front of `rest` the first elements that one share holds, and any before them.
 * Returns where those lie, or NULL once no share holds any. */
static float *take_held(const HeldMoments *held, Piece *rest, Piece *taken) {
    const int64_t offset = rest->tensor->offset;
    size_t low = 0;
    for (size_t high = held->share_count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (held->shares[middle].first + held->shares[middle].count > offset + rest->first)
            high = middle;
        else
            low = middle + 1;
    }
    while (low < held->share_count && held->shares[low].count == 0) low++;
    if (low == held->share_count) return NULL;
    const Share *share = &held->shares[low];
    const int64_t first = share->first - offset, end = first + share->count;
    *taken = *rest;
    if (first > taken->first) taken->first = first;
    if (end < taken->end) taken->end = end;
    if (taken->first >= taken->end) return NULL;
    rest->first = taken->end;
    return held->moments[rest->moment] + share->at + (taken->first - first);
}

static void declare(TensorWriter *writer, Piece p) {
    if (p.tensor)
        tensor_writer_declare(writer, piece_name(p).text, piece_shape(p), p.end - p.first);
}

/* Shares that follow one another make one piece. */
static void declare_held(TensorWriter *writer, const HeldMoments *held, Piece rest) {
    Piece joined = {0};
    for (Piece taken; take_held(held, &rest, &taken);) {
        if (joined.tensor && joined.end == taken.first)
            taken.first = joined.first;
        else
            declare(writer, joined);
        joined = taken;
    }
    declare(writer, joined);
}

static bool write_held(TensorWriter *writer, const HeldMoments *held, Piece rest, Error *error) {
    Piece taken;
    for (const float *values; (values = take_held(held, &rest, &taken));)
        if (!tensor_writer_copy(writer, (Floats){.values = values, .device = held->device},
                                taken.end - taken.first, NULL, error))
            return false;
    return true;
}

bool optimizer_file_write(const Layout *layout, const HeldMoments *held, int rank, int ranks,
                          const char *folder, WrittenFile *written, Error *error) {
    SCOPED(tensor_writer_close) TensorWriter writer = {.type = PRECISION_FP32};
    for (int moment = 0; moment < MOMENTS; moment++)
        for (const Tensor *t = layout->first; t; t = t->next)
            if (t->trainable) declare_held(&writer, held, whole(t, moment));
    bool ok = tensor_writer_open(&writer, folder, file_name(rank, ranks).text, error);
    for (int moment = 0; moment < MOMENTS; moment++)
        for (const Tensor *t = layout->first; ok && t; t = t->next)
            ok = !t->trainable || write_held(&writer, held, whole(t, moment), error);
    return ok && tensor_writer_commit(&writer, written, error);
}

typedef struct {
    const HeldMoments *held;
    Buffer wanted; /* a whole Piece for each moment of each tensor that is trained */
    json_t *index; /* into those, by name */
    Buffer found;  /* the Pieces in the files so far */
} Reader;

static void reader_close(Reader *r) {
    buffer_free(&r->wanted);
    buffer_free(&r->found);
    json_decref(r->index);
}

static bool list_wanted(Reader *r, const Layout *layout, Error *error) {
    r->index = json_object();
    for (int moment = 0; moment < MOMENTS; moment++)
        for (const Tensor *t = layout->first; t; t = t->next) {
            if (!t->trainable) continue;
            const Piece p = whole(t, moment);
            json_t *place = json_integer((json_int_t)(r->wanted.size / sizeof p));
            if (json_object_set_new(r->index, piece_name(p).text, place) != 0)
                return FAIL_MEMORY(error);
            buffer_append(&r->wanted, &p, sizeof p);
        }
    return buffer_check(&r->wanted, error);
}

/* `tensor` is NULL for one that the layout does not train. The range is not checked. */
static Piece piece_named(const Reader *r, const char *name) {
    const size_t size = strcspn(name, "[");
    const json_t *place =
        size < sizeof(Label) ? json_object_get(r->index, label_format("%.*s", (int)size, name).text)
                             : NULL;
    if (!place || !r->wanted.data) return (Piece){0};
    Piece p = ((const Piece *)(const void *)r->wanted.data)[json_integer_value(place)];
    if (!name[size]) return p;
    char *colon;
    p.first = strtoll(name + size + 1, &colon, 10);
    p.end = *colon == ':' ? strtoll(colon + 1, NULL, 10) : -1;
    return p;
}

static bool check_piece(Piece p, const char *name, const json_t *entry, Bytes values,
                        Error *error) {
    if (p.first < 0 || p.first >= p.end || p.end > p.tensor->count ||
        strcmp(piece_name(p).text, name) != 0)
        return FAIL(error, BAD_INPUT, "%s names no piece of a tensor of %s elements", name,
                    label_count(p.tensor->count).text);
    json_auto_t *shape = piece_shape(p);
    if (!shape) return FAIL_MEMORY(error);
    return (strcmp(json_get_text(entry, "dtype"), "F32") == 0 &&
            json_equal(shape, json_object_get(entry, "shape")) &&
            values.size == (size_t)(p.end - p.first) * sizeof(float)) ||
           FAIL(error, BAD_INPUT, "%s is not float32 of the shape that config.json implies", name);
}

/* A block at a time, so that the file's pages never add up. */
static bool copy_values(Device *device, float *to, const Mapping *file, Bytes from, Error *error) {
    enum { BLOCK = 4 << 20 };
    for (size_t done = 0, size; done < from.size; done += size) {
        size = from.size - done < BLOCK ? from.size - done : BLOCK;
        if (device)
            device->ops->upload(device, QUEUE_COMPUTE, (char *)to + done, from.data + done, size);
        else
            memcpy((char *)to + done, from.data + done, size);
        if (device && !device_finish(device, error)) return false;
        mapping_evict(file);
        heartbeat();
    }
    return true;
}

static bool read_entry(Reader *r, const TensorFile *file, const char *name, const json_t *entry,
                       Error *error) {
    const Piece p = piece_named(r, name);
    if (!p.tensor) return true;
    const Bytes values = tensor_file_values(file, entry);
    if (!check_piece(p, name, entry, values, error))
        return FAIL(error, error->kind, "%s: %s; resume from another checkpoint", file->name,
                    error->message);
    buffer_append(&r->found, &p, sizeof p);
    Piece rest = p, taken;
    for (float *to; (to = take_held(r->held, &rest, &taken));)
        if (!copy_values(r->held->device, to, &file->file,
                         (Bytes){values.data + (size_t)(taken.first - p.first) * sizeof *to,
                                 (size_t)(taken.end - taken.first) * sizeof *to},
                         error))
            return false;
    return true;
}

static bool read_file(Reader *r, const char *path, Error *error) {
    SCOPED(tensor_set_free) TensorSet set = {0};
    if (!tensor_set_open(&set, path, error)) return false;
    const TensorFile *file = tensor_set_at(&set, 0);
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at))
        if (!read_entry(r, file, json_object_iter_key(at), json_object_iter_value(at), error))
            return false;
    heartbeat();
    return buffer_check(&r->found, error);
}

static int by_place(const void *a, const void *b) {
    const Piece *x = a, *y = b;
    const int64_t i = x->tensor->offset + x->first, j = y->tensor->offset + y->first;
    return x->moment != y->moment ? x->moment - y->moment : (i > j) - (i < j);
}

static bool check_coverage(Reader *r, const char *folder, Error *error) {
    Piece *wanted = (void *)r->wanted.data, *found = (void *)r->found.data;
    const size_t wanted_count = r->wanted.size / sizeof *wanted,
                 found_count = r->found.size / sizeof *found;
    if (wanted) qsort(wanted, wanted_count, sizeof *wanted, by_place);
    if (found) qsort(found, found_count, sizeof *found, by_place);
    for (size_t w = 0, f = 0; wanted && w < wanted_count; w++) {
        Piece gap = wanted[w];
        for (; found && f < found_count && found[f].tensor == gap.tensor &&
               found[f].moment == gap.moment;
             gap.first = found[f++].end) {
            if (found[f].first < gap.first)
                return FAIL(error, BAD_INPUT,
                            "%s: in the optimizer's files, %s overlaps %s; resume from another "
                            "checkpoint",
                            path_short(folder), piece_name(found[f]).text,
                            piece_name(found[f - 1]).text);
            if (found[f].first == gap.first) continue;
            gap.end = found[f].first;
            break;
        }
        if (gap.first < gap.end)
            return FAIL(error, BAD_INPUT,
                        "%s: the optimizer's files lack %s; resume from another checkpoint",
                        path_short(folder), piece_name(gap).text);
    }
    return true;
}

/* How many ranks wrote the folder, by the names in it. */
static bool count_files(const char *folder, int *ranks, Error *error) {
    DIR *entries = opendir(folder);
    if (!entries) return FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(folder));
    int other = *ranks = 0;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const int count = optimizer_file_ranks(entry->d_name);
        if (count > 0 && count != *ranks) *(*ranks ? &other : ranks) = count;
    }
    closedir(entries);
    if (*ranks == 0)
        return FAIL(error, BAD_INPUT,
                    "%s holds no optimizer state; to start from its weights, set model.init",
                    path_short(folder));
    return other == 0 || FAIL(error, BAD_INPUT,
                              "%s holds optimizer files from both %d and %d ranks; remove those "
                              "that its " MANIFEST_FILE " does not list",
                              path_short(folder), other < *ranks ? other : *ranks,
                              other < *ranks ? *ranks : other);
}

bool optimizer_files_read(const Layout *layout, const HeldMoments *held, const char *folder,
                          Error *error) {
    SCOPED(reader_close) Reader r = {.held = held};
    int ranks;
    bool ok = count_files(folder, &ranks, error) && list_wanted(&r, layout, error);
    for (int rank = 0; ok && rank < ranks; rank++)
        ok = read_file(&r, path_join(folder, file_name(rank, ranks).text).text, error);
    return ok && check_coverage(&r, folder, error);
}
