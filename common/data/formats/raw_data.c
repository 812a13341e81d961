#include "common/data/formats/raw_data.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/data/stores/content_hash.h"
#include "common/data/stores/prepared_folder.h"
#include "common/data/stores/token_store.h"
#include "common/run/data_files.h"

/* A store may be missing just because its folder is half prepared. */
static bool expand(const char *list, Buffer *paths, uint64_t *stamp, Error *error) {
    return prepared_check(list, NULL, error) && paths_expand(list, paths, error) &&
           prepared_check(buffer_text(paths), stamp, error);
}

bool stores_stamp(const char *list, uint64_t *stamp, Error *error) {
    Buffer paths = {0};
    const bool ok = expand(list, &paths, stamp, error);
    buffer_free(&paths);
    return ok;
}

bool data_is_raw(const char *list, bool *raw, Error *error) {
    Buffer paths = {0};
    bool ok = expand(list, &paths, NULL, error);
    const char *rest = buffer_text(&paths);
    Path first, other;
    *raw = ok && list_next(&rest, &first) && !path_is_tokens(first.text);
    while (ok && list_next(&rest, &other))
        if (path_is_tokens(other.text) == *raw)
            ok = FAIL(error, BAD_INPUT,
                      "one of %s and %s is prepared and the other is not; prepare both",
                      path_short(first.text), path_short(other.text));
    static const char *const stores[] = {"train.lmdb", "train.bin"};
    for (size_t i = 0; ok && *raw && i < LENGTH(stores); i++)
        if (path_exists(path_join(first.text, stores[i]).text))
            ok = FAIL(error, BAD_INPUT, "%s is a folder of prepared data; name %s/%s, or its val",
                      path_short(first.text), path_short(first.text), stores[i]);
    buffer_free(&paths);
    return ok;
}

bool raw_open(RawData *raw, const char *list, const Config *config, Error *error) {
    *raw = (RawData){config_is_mexma(config)};
    /* Only a run's settings have a data.field without the user's giving one. */
    const bool earlier = *config->data.field && !splits_by_content(config);
    raw->documents =
        (Documents){.inputs = &raw->inputs, .field = config->data.field, .by_name = earlier};
    raw->files = (PairFiles){.inputs = &raw->inputs,
                             .columns = {config->data.src_column, config->data.trg_column},
                             .joins_rows = earlier};
    return inputs_add_list(&raw->inputs, list, error) && inputs_hold(&raw->inputs, error) &&
           (inputs_count(&raw->inputs) > 0 ||
            FAIL(error, BAD_INPUT, "%s holds no files", path_short(list)));
}

void raw_close(RawData *raw) {
    corpus_close(&raw->text);
    pair_corpus_close(&raw->pairs);

    inputs_free(&raw->inputs);
}

bool raw_hash(const RawData *raw, const Tokenizer *tokenizer, uint64_t *hash, Error *error) {
    if (!raw->of_pairs) return documents_hash(&raw->documents, tokenizer->fingerprint, hash, error);
    if (!inputs_hash(&raw->inputs, hash, error)) return false;
    for (int side = 0; side < SIDES; side++)
        *hash = hash_bytes(bytes_of(raw->files.columns[side]), *hash + tokenizer->fingerprint);
    return true;
}

uint64_t raw_stamp(const RawData *raw, const Tokenizer *tokenizer) {
    const Path settings = path_format("%s\n%s\n%s\n%d", raw->documents.field, raw->files.columns[0],
                                      raw->files.columns[1], raw->documents.by_name);
    uint64_t stamp = hash_bytes(bytes_of(settings.text), tokenizer->fingerprint);
    for (size_t i = 0; i < inputs_count(&raw->inputs); i++) {
        const Input *input = inputs_at(&raw->inputs, i);
        ContentStamp own;
        Error reported_by_the_read;
        content_settle(input->path);
        if (input->copy >= 0 || !content_stamp(input->path, &own, &reported_by_the_read)) return 0;
        /* Its name may decide how it is read. */
        stamp = hash_bytes(bytes_of(own.text), hash_bytes(bytes_of(path_name(input->path)), stamp));
    }
    return stamp;
}

bool raw_read(RawData *raw, const Tokenizer *tokenizer, const Config *config, const char *near,
              Error *error) {
    const int threads = config->run.threads == AUTO ? 0 : (int)config->run.threads;
    if (raw->of_pairs)
        return pair_corpus_read(&raw->pairs, &raw->files, tokenizer, config->data.seq_len, threads,
                                near, error);
    return corpus_read(&raw->text, &raw->documents, tokenizer, threads, near, error) &&
           store_check_length(raw_name(raw), raw->text.count, config->data.seq_len, error);
}

bool raw_write(RawData *raw, const char *path, Error *error) {
    return folder_create(path_parent(path).text, error) &&
           (raw->of_pairs ? pair_corpus_write(&raw->pairs, &(Holdout){0}, path, NULL, error)
                          : corpus_write(&raw->text, raw->text.count, path, NULL, error));
}

void raw_remark(const RawData *raw) {
    corpus_remark(&raw->text);
    pair_corpus_remark(&raw->pairs, raw_name(raw));
}
