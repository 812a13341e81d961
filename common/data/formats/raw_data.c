#include "common/data/formats/raw_data.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/data/stores/content_hash.h"
#include "common/data/stores/prepared_folder.h"
#include "common/run/data_files.h"

/* A store may be missing just because its folder is half prepared. */
static bool expand(const char *list, Buffer *paths, uint64_t *stamp, Error *error) {
    return prepared_check(list, NULL, error) && paths_expand(list, paths, error) &&
           prepared_check(buffer_text(paths), stamp, error);
}

bool stores_stamp(const char *list, uint64_t *stamp, Error *error) {
    SCOPED(buffer_free) Buffer paths = {0};
    return expand(list, &paths, stamp, error);
}

bool data_is_raw(const char *list, bool *raw, Error *error) {
    SCOPED(buffer_free) Buffer paths = {0};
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
    return ok;
}

bool raw_open(RawData *raw, const char *list, const Config *config, Error *error) {
    *raw = (RawData){.format = config_format(config)};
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
    text_corpus_close(&raw->text);
    pair_corpus_close(&raw->pairs);
    inputs_free(&raw->inputs);
}

uint64_t raw_stamp(const RawData *raw, const Tokenizer *tokenizer) {
    uint64_t stamp = tokenizer->fingerprint + raw->documents.by_name;
    const char *settings[] = {raw->documents.field, raw->files.columns[0], raw->files.columns[1]};
    for (size_t i = 0; i < LENGTH(settings); i++) stamp = hash_bytes(bytes_of(settings[i]), stamp);
    for (size_t i = 0; i < inputs_count(&raw->inputs); i++) {
        const Input *input = inputs_at(&raw->inputs, i);
        ContentStamp own;
        Error reported_by_the_read;
        content_wait_for_tick(input->path);
        if (input->copy >= 0 || !content_stamp(input->path, &own, &reported_by_the_read)) return 0;
        /* Its name may decide how it is read. */
        stamp = hash_bytes(bytes_of(own.text), hash_bytes(bytes_of(path_name(input->path)), stamp));
    }
    return stamp;
}
