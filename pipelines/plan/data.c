/* The run's stores: checking those that are given, and making them from text or pairs. */
#include "pipelines/data.h"

#include "common/run/data_files.h"
#include "common/run/dataset.h"

#include <dirent.h>
#include <inttypes.h>
#include <unistd.h>

_Static_assert((int)TRAIN == DATA_TRAIN && (int)VAL == DATA_VAL, "a split indexes data_kind_keys");

static Path prepared_folder(const Checks *c) {
    return path_join(c->config.run.dir, PREPARED_FOLDER);
}

bool find_data(Checks *c, int split, Error *error) {
    Split *s = &c->splits[split];
    Buffer *files = store_list(c, split);
    buffer_clear(files);
    if (!*data_list(c, split)) return true;
    if (c->fresh && strstr(data_list(c, split), path_join(prepared_folder(c).text, "").text))
        return FAIL(error, BAD_INPUT,
                    "%s lies in the run that would be set aside; choose another run.dir",
                    data_kind_keys[split]);
    return ((split == TRAIN ? training_files(&c->config, files, &c->notes, error)
                            : validation_files(&c->config, files, error)) &&
            data_is_raw(buffer_text(files), &s->raw, error) &&
            (s->raw ? raw_open(&s->source, buffer_text(files), &c->config, error)
                    : stores_stamp(buffer_text(files), &s->prepared, error))) ||
           FAIL_WITHIN(error, "%s", data_kind_keys[split]);
}

/* What a split turns out to hold. */
typedef struct {
    Holdout holdout;
    uint64_t fingerprint;
} Finding;

/* A run that has begun goes on with the tokens that it has. */
static bool needs_coverage(const Checks *c, int split) {
    return split == TRAIN && config_is_mexma(&c->config) && !is_resume(c) && !c->plan.guest;
}

static bool check_coverage(const Checks *c, int split, PairStore *store, Error *error) {
    Coverage coverage = {0};
    return !needs_coverage(c, split) || (coverage_sample(&coverage, store, error) &&
                                         coverage_check(&coverage, c->config.data.train, error));
}

static bool check_store(Checks *c, int split, Finding *found, Error *error) {
    const char *list = buffer_text(store_list(c, split));
    const char *owner = c->base.tokenizer           ? c->base.name.text
                        : *c->config.data.tokenizer ? c->config.data.tokenizer
                                                    : "the tokenizer beside data.train";
    Dataset data;
    const bool ok =
        dataset_open(&data, list, &c->config, split == TRAIN, error) &&
        (data.of_pairs
             ? pair_store_check_tokenizer(&data.pairs, c->tokenizer, owner, error) &&
                   check_coverage(c, split, &data.pairs, error)
             : store_check_tokenizer(&data.tokens, tokenizer_fingerprint(c->tokenizer), error) &&
                   store_check(&data.tokens, error));
    *found = (Finding){data.holdout, data.fingerprint};
    c->splits[split].pairs = data.pairs.summary;
    if (ok) {
        c->splits[split].held = data.split;
        data.split = (PairSplit){0};
    }
    if (data.tokens.guessed_width)
        buffer_printf(&c->notes,
                      "note: %s holds %d-bit ids by the look of it; data.dtype can say otherwise\n",
                      path_short(data_list(c, split)), 8 * data.tokens.guessed_width);
    if (ok && split == TRAIN && is_resume(c) && !digests_lists(c->trained_digests, DATA_TRAIN) &&
        c->plan.stamp && data.stamp && data.stamp != c->plan.stamp)
        buffer_printf(&c->notes,
                      "warning: %s has been written to or copied, and the release that made the "
                      "checkpoint hashed only parts of it; those are the same\n",
                      path_short(list));
    dataset_close(&data);
    return ok;
}

static bool split_raw_pairs(Checks *c, const char *scratch, Finding *found, Error *error) {
    RawData *raw = &c->splits[TRAIN].source;
    if (needs_coverage(c, TRAIN) && !coverage_check(&raw->pairs.coverage, raw_name(raw), error))
        return false;
    if (!split_wanted(&c->config, &raw->pairs.summary, &c->splits[TRAIN].held)) return true;
    if (!pair_corpus_split(&raw->pairs, &c->splits[TRAIN].held, scratch, error)) return false;
    found->holdout = pair_split_holdout(&c->splits[TRAIN].held);
    return true;
}

static bool check_raw(Checks *c, int split, Finding *found, Error *error) {
    const Config *config = &c->config;
    RawData *raw = &c->splits[split].source;
    const uint64_t stamp = raw_stamp(raw, c->tokenizer);
    uint64_t hash = digests_recall(c->digests, stamp);
    if (!hash && !raw_hash(raw, c->tokenizer, &hash, error)) return false;
    digests_remember(c->digests, split == TRAIN ? DATA_TRAIN : DATA_VAL, stamp, hash);
    const Path store =
        path_format("%s/%s%s", prepared_folder(c).text, label_hash(hash).text, raw_extension(raw));
    buffer_clear(store_list(c, split));
    buffer_printf(store_list(c, split), "%s", store.text);

    Error outdated;
    if (!path_exists(store.text) || !check_store(c, split, found, &outdated)) {
        const double amount = split == TRAIN ? config->data.holdout : 0;
        const char *scratch = c->dry_run ? path_temporary() : config->run.dir;
        if (!raw_read(raw, c->tokenizer, config, scratch, error)) return false;
        c->splits[split].pairs = raw->pairs.summary;
        found->fingerprint = raw->pairs.summary.content;
        found->holdout = raw->of_pairs
                             ? holdout_of(raw->pairs.summary.count, amount, 0)
                             : windows_of(raw->text.count, config->data.seq_len, amount, 0).holdout;
        if (raw->of_pairs && split == TRAIN && !split_raw_pairs(c, scratch, found, error))
            return false;
    }
    if (!raw->of_pairs) found->fingerprint = hash;
    return true;
}

static bool check_split(Checks *c, int split, Finding *found, Error *error) {
    if (c->splits[split].raw) return check_raw(c, split, found, error);
    return !*data_list(c, split) || check_store(c, split, found, error);
}

/* The stores and the tokenizer beside them must be from one and the same `prepare`. */
static bool check_not_replaced(Checks *c, Error *error) {
    for (int i = 0; i < SPLITS; i++) {
        uint64_t stamp;
        if (c->splits[i].raw) continue;
        if (!stores_stamp(buffer_text(store_list(c, i)), &stamp, error)) return false;
        if (stamp != c->splits[i].prepared)
            return FAIL(error, BAD_INPUT, "%s was prepared anew while it was checked; run again",
                        data_kind_keys[i]);
    }
    return true;
}

static bool check_holdout(const Checks *c, const Holdout *holdout, Error *error) {
    const double amount = c->config.data.holdout;
    if (amount > 1 && amount != (double)(int64_t)amount)
        return FAIL(error, BAD_INPUT,
                    "data.holdout is %g, but must be a fraction below 1 or a whole count", amount);
    if (amount > 0 && holdout->held == 0 && holdout->samples > 0)
        return FAIL(
            error, BAD_INPUT,
            "data.holdout: each pair of %s shares a sentence with too many others to be held "
            "out unseen; set data.holdout=0, and name other pairs as data.val",
            path_short(c->config.data.train));
    return holdout->held < holdout->samples ||
           FAIL(error, BAD_INPUT, "data.holdout=%g leaves none of the %s samples of %s to train on",
                amount, label_count(holdout->samples).text, path_short(c->config.data.train));
}

bool check_data(Checks *c, Error *error) {
    Config *config = &c->config;
    if (c->tokenizer && c->tokenizer->size > config->model.vocab)
        return FAIL(error, BAD_INPUT,
                    "model.vocab=%" PRId64 " is smaller than the tokenizer's %" PRId64 " ids",
                    config->model.vocab, c->tokenizer->size);
    if (*config->data.val) config->data.holdout = 0;
    Finding train = {0}, val = {0};
    if (!check_split(c, TRAIN, &train, error) || !check_holdout(c, &train.holdout, error) ||
        !check_split(c, VAL, &val, error))
        return false;
    c->plan.origin.data = train.fingerprint;
    c->plan.samples = holdout_kept_count(&train.holdout);
    pair_split_remark(&c->splits[TRAIN].held, &c->notes);
    if (config_is_mexma(config))
        c->plan.pairs =
            pair_load(&c->splits[TRAIN].pairs, config->train.batch, config->data.seq_len);
    return true;
}

bool check_guest_data(Checks *c, Error *error) {
    c->tokenizer = c->base.tokenizer;
    for (int i = 0; i < SPLITS; i++) {
        Finding found = {0};
        if (!find_data(c, i, error)) return false;
        if ((c->splits[i].raw && !model_require_tokenizer(&c->base, error)) ||
            !check_split(c, i, &found, error))
            return FAIL_WITHIN(error, "%s", data_kind_keys[i]);
    }
    return true;
}

static bool is_outdated(const Checks *c, const char *name) {
    if (strspn(name, "0123456789abcdef") != 16) return false;
    if (strcmp(name + 16, SPLIT_EXTENSION) == 0)
        return strncmp(name, label_hash(c->splits[TRAIN].held.key).text, 16) != 0;
    return (c->splits[TRAIN].raw || c->splits[VAL].raw) && path_is_tokens(name + 16) &&
           !strstr(buffer_text(&c->plan.train), name) && !strstr(buffer_text(&c->plan.val), name);
}

static bool remove_outdated(const Checks *c, Error *error) {
    const Path prepared = prepared_folder(c);
    DIR *folder = opendir(prepared.text);
    bool ok = true;
    for (const struct dirent *entry; ok && folder && (entry = readdir(folder));) {
        if (!is_outdated(c, entry->d_name)) continue;
        ok = tree_clear(path_join(prepared.text, entry->d_name).text, error);
    }
    if (folder) closedir(folder);
    return ok;
}

static bool save_split(const Checks *c, Error *error) {
    const PairSplit *split = &c->splits[TRAIN].held;
    PairSplit saved = {.key = split->key};
    const bool needless = split->held.size == 0 || pair_split_load(&saved, prepared_folder(c).text);
    pair_split_free(&saved);
    return needless || pair_split_save(split, prepared_folder(c).text, error);
}

bool prepare_stores(Checks *c, Error *error) {
    for (int i = 0; i < SPLITS; i++) {
        RawData *raw = &c->splits[i].source;
        if (!raw_was_read(raw)) continue;
        raw_remark(raw);
        if (!raw_write(raw, buffer_text(store_list(c, i)), error)) return false;
    }
    return save_split(c, error) && remove_outdated(c, error);
}

bool stamp_stores(Checks *c, Error *error) {
    Dataset train;
    const bool ok = dataset_open(&train, buffer_text(&c->plan.train), &c->config, true, error) &&
                    check_not_replaced(c, error);
    c->plan.fingerprint = train.fingerprint;
    c->plan.stamp = train.stamp;
    dataset_close(&train);
    return ok;
}
