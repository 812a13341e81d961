/* The run's stores: checking those that are given, and making them from text or pairs. */
#include "pipelines/checks.h"

#include "common/run/dataset.h"

#include <dirent.h>
#include <inttypes.h>
#include <unistd.h>

static Buffer *store_list(Checks *c, int split) {
    return split == TRAIN ? &c->plan.train : &c->plan.val;
}

/* What a split turns out to hold. */
typedef struct {
    Holdout holdout;
    uint64_t fingerprint;
} Finding;

static bool check_store(Checks *c, int split, Finding *found, Error *error) {
    const char *list = buffer_text(store_list(c, split));
    const char *owner = c->base.tokenizer           ? c->base.name.text
                        : *c->config.data.tokenizer ? c->config.data.tokenizer
                                                    : "the tokenizer beside data.train";
    Dataset data;
    const bool ok =
        dataset_open(&data, list, &c->config, split == TRAIN, error) &&
        (data.of_pairs
             ? pair_store_check_tokenizer(&data.pairs, c->tokenizer, owner, error)
             : store_check_tokenizer(&data.tokens, tokenizer_fingerprint(c->tokenizer), error) &&
                   store_check(&data.tokens, error));
    *found = (Finding){data.holdout, data.fingerprint};
    c->splits[split].pairs = data.pairs.summary;
    if (data.tokens.guessed_width)
        buffer_printf(&c->notes,
                      "note: %s holds %d-bit ids by the look of it; data.dtype can say otherwise\n",
                      path_short(list), 8 * data.tokens.guessed_width);
    if (ok && split == TRAIN && is_resume(c) && c->plan.stamp && data.stamp &&
        data.stamp != c->plan.stamp)
        buffer_printf(&c->notes,
                      "warning: %s has been written to or copied since the run began; the parts "
                      "that were compared "
                      "are the same\n",
                      path_short(list));
    dataset_close(&data);
    return ok;
}

static bool check_raw(Checks *c, int split, Finding *found, Error *error) {
    const Config *config = &c->config;
    RawData *raw = &c->splits[split].source;
    uint64_t hash;
    if (!raw_hash(raw, c->tokenizer, &hash, error)) return false;
    const Path store =
        path_format("%s/prepared/%s%s", config->run.dir, label_hash(hash).text, raw_extension(raw));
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
    }
    if (!raw->of_pairs) found->fingerprint = hash;
    return true;
}

static bool check_split(Checks *c, int split, Finding *found, Error *error) {
    buffer_clear(store_list(c, split));
    if (c->splits[split].raw) return check_raw(c, split, found, error);
    buffer_printf(store_list(c, split), "%s", data_list(c, split));
    return !*data_list(c, split) || check_store(c, split, found, error);
}

static bool check_holdout(const Checks *c, const Holdout *holdout, Error *error) {
    const double amount = c->config.data.holdout;
    if (amount > 1 && amount != (double)(int64_t)amount)
        return FAIL(error, BAD_INPUT,
                    "data.holdout is %g, but must be a fraction below 1 or a whole count", amount);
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
    c->plan.samples = train.holdout.samples - train.holdout.held;
    if (config_is_mexma(config))
        c->plan.pairs =
            pair_load(&c->splits[TRAIN].pairs, config->train.batch, config->data.seq_len);
    return true;
}

bool check_guest_data(Checks *c, Error *error) {
    c->tokenizer = c->base.tokenizer;
    for (int i = 0; i < SPLITS; i++) {
        Split *split = &c->splits[i];
        Finding found = {0};
        if (!data_is_raw(data_list(c, i), &split->raw, error) ||
            (split->raw && !(model_require_tokenizer(&c->base, error) &&
                             raw_open(&split->source, data_list(c, i), &c->config, error))) ||
            !check_split(c, i, &found, error))
            return FAIL_WITHIN(error, "data.%s", i == TRAIN ? "train" : "val");
    }
    return true;
}

static void remove_outdated(const Checks *c) {
    Path prepared = path_join(c->config.run.dir, "prepared");
    DIR *folder = opendir(prepared.text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        Path path = path_join(prepared.text, entry->d_name);
        bool ours =
            strspn(entry->d_name, "0123456789abcdef") == 16 && path_is_tokens(entry->d_name + 16);
        if (ours && !strstr(buffer_text(&c->plan.train), entry->d_name) &&
            !strstr(buffer_text(&c->plan.val), entry->d_name))
            tree_remove(path.text);
    }
    if (folder) closedir(folder);
}

bool prepare_stores(Checks *c, Error *error) {
    if (c->splits[TRAIN].raw || c->splits[VAL].raw) remove_outdated(c);
    for (int i = 0; i < SPLITS; i++) {
        RawData *raw = &c->splits[i].source;
        if (!raw_was_read(raw)) continue;
        raw_remark(raw);
        if (!raw_write(raw, buffer_text(store_list(c, i)), error)) return false;
    }
    return true;
}

bool stamp_stores(Checks *c, Error *error) {
    Dataset train;
    const bool ok = dataset_open(&train, buffer_text(&c->plan.train), &c->config, true, error);
    c->plan.fingerprint = train.fingerprint;
    c->plan.stamp = train.stamp;
    dataset_close(&train);
    return ok;
}
