/* The run's tokenizer and token files. */
#include "pipelines/checks.h"

#include "common/base/hash.h"
#include "common/store/tokens.h"

#include <dirent.h>
#include <inttypes.h>
#include <unistd.h>

static const char *const data_keys[] = {"data.train", "data.val"};

static const char *data_path(const Checks *c, size_t split) {
    return split == 0 ? c->config.data.train : c->config.data.val;
}

static Path *token_file(Checks *c, size_t split) {
    return split == 0 ? &c->plan.train : &c->plan.val;
}

static bool is_text(const char *path) {
    return *path && !store_is_tokens(path);
}

/* The split's place among the texts. */
static Corpus text_of(const Checks *c, size_t split) {
    return corpus_part(&c->texts, split == 0 ? 0 : c->texts.count - 1);
}

/* Takes `found` as the run's tokenizer, which every other one in sight must equal. */
static bool adopt(Checks *c, Tokenizer *found, const char *name, const char **first_name,
                  Error *error) {
    bool ok = model_check_tokenizer(&c->base, found, name, error);
    if (ok && found && !c->own_tokenizer) {
        c->own_tokenizer = found;
        *first_name = name;
        return true;
    }
    if (ok && found && tokenizer_fingerprint(found) != tokenizer_fingerprint(c->own_tokenizer))
        ok = FAIL(error, BAD_INPUT, "the tokenizers of %s and %s differ; prepare both with one",
                  path_short(*first_name), path_short(name));
    tokenizer_destroy(found);
    return ok;
}

bool check_tokenizer(Checks *c, Error *error) {
    const char *named = c->config.data.tokenizer, *first_name = "";
    if (!*c->config.data.train)
        return FAIL(error, BAD_INPUT,
                    "data.train is not set; name a .bin token file or a text file");
    /* A checkpoint carries its own copy. */
    bool outlived = c->progress.step >= 0 && c->base.tokenizer && !path_exists(named);
    if (*named && strcmp(named, "char") != 0 && !outlived) {
        Tokenizer *found = tokenizer_load(named, error);
        if (!found) return FAIL_WITHIN(error, "data.tokenizer");
        if (!adopt(c, found, named, &first_name, error)) return false;
    }
    size_t texts = 0;
    for (size_t split = 0; split < 2; split++) {
        const char *path = data_path(c, split);
        Tokenizer *found = NULL;
        if (*path && !path_exists(path))
            return FAIL_ERRNO(error, BAD_INPUT, "%s: %s", data_keys[split], path_short(path));
        if (is_text(path))
            c->text_paths[texts++] = path;
        else if (*path && (!tokenizer_beside(&found, path, error) ||
                           !adopt(c, found, path, &first_name, error)))
            return false;
    }
    c->tokenizer = c->base.tokenizer ? c->base.tokenizer : c->own_tokenizer;
    if (texts == 0) return true;
    if (!corpus_open(&c->texts, c->text_paths, texts, error)) return false;
    if (c->tokenizer) return true;

    /* Ids that we made up would not be those of a bare token file, or of a trained model. */
    bool all_text = texts == (*c->config.data.val ? 2U : 1U);
    if (!all_text || c->base.foreign_tokenizer || (c->base.config && !*named))
        return FAIL(error, BAD_INPUT,
                    "%s is text, and there is no character tokenizer for it; set data.tokenizer, "
                    "or give a .bin file",
                    path_short(c->text_paths[0]));
    c->tokenizer = c->own_tokenizer = tokenizer_build(c->texts.texts, texts, error);
    return c->tokenizer && (tokenizer_size(c->tokenizer) > 0 ||
                            FAIL(error, BAD_INPUT, "%s is empty", path_short(c->text_paths[0])));
}

static bool check_split(Checks *c, size_t split, int64_t *count, uint64_t *fingerprint,
                        Error *error) {
    const char *path = data_path(c, split);
    const int64_t seq_len = c->config.data.seq_len;
    if (is_text(path)) {
        Corpus text = text_of(c, split);
        *fingerprint = hash_bytes(text.texts[0], tokenizer_fingerprint(c->tokenizer));
        *token_file(c, split) =
            path_format("%s/prepared/%s.bin", c->config.run.dir, label_hash(*fingerprint).text);
        return corpus_count(&text, c->tokenizer, count, error) &&
               store_check_length(path, *count, seq_len, error);
    }
    TokenStore store;
    bool ok =
        store_open(&store, path, seq_len, c->shape.vocab, error) && store_check(&store, error);
    *token_file(c, split) = path_format("%s", path);
    *count = store.count;
    *fingerprint = hash_fingerprint(&store.file);
    store_close(&store);
    return ok;
}

bool check_data(Checks *c, Error *error) {
    int64_t count;
    uint64_t val_fingerprint;
    if (!check_split(c, 0, &count, &c->plan.origin.data, error)) return false;
    c->plan.samples = (count - 1) / c->config.data.seq_len;
    c->plan.val.text[0] = '\0';
    if (*c->config.data.val && !check_split(c, 1, &count, &val_fingerprint, error)) return false;

    if (!c->tokenizer) return true;
    if (tokenizer_size(c->tokenizer) > c->shape.vocab)
        return FAIL(error, BAD_INPUT,
                    "model.vocab=%" PRId64 " is smaller than the tokenizer's %" PRId64 " ids",
                    c->shape.vocab, tokenizer_size(c->tokenizer));
    int32_t id;
    Bytes rest = bytes_of(c->config.eval.prompt);
    while (tokenizer_encode(c->tokenizer, &rest, &id, 1) > 0) continue;
    if (rest.size > 0 && !tokenizer_reject(rest, error))
        buffer_printf(&c->notes, "warning: eval.prompt: %s, so samples leave out such characters\n",
                      error->message);
    return true;
}

static void remove_outdated(const Checks *c) {
    Path prepared = path_join(c->config.run.dir, "prepared");
    DIR *folder = opendir(prepared.text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        Path path = path_join(prepared.text, entry->d_name);
        bool ours = strspn(entry->d_name, "0123456789abcdef") == 16 &&
                    strcmp(entry->d_name + 16, ".bin") == 0;
        if (ours && strcmp(path.text, c->plan.train.text) != 0 &&
            strcmp(path.text, c->plan.val.text) != 0)
            unlink(path.text);
    }
    if (folder) closedir(folder);
}

bool prepare_texts(Checks *c, Error *error) {
    if (c->texts.count > 0) remove_outdated(c);
    for (size_t split = 0; split < 2; split++) {
        const char *tokens = token_file(c, split)->text;
        if (!is_text(data_path(c, split)) || path_exists(tokens)) continue;
        Corpus text = text_of(c, split);
        corpus_remark(&text);
        if (!folder_create(path_parent(tokens).text, error) ||
            !corpus_write(&text, c->tokenizer, INT64_MAX, tokens, NULL, error))
            return false;
    }
    Mapping train;
    if (!mapping_open(&train, c->plan.train.text, error)) return false;
    c->plan.fingerprint = hash_fingerprint(&train);
    mapping_close(&train);
    return true;
}
