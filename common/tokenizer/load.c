#include "common/tokenizer/load.h"

#include "common/base/list.h"
#include "common/tokenizer/kind.h"

#define PICKLE_FILE "meta.pkl"

static const TokenizerKind *const kinds[] = {&characters_kind, &bpe_kind, &unigram_kind,
                                             &wordpiece_kind, NULL};

static bool copy_files(Tokenizer *tokenizer, const Mapping *files, Error *error) {
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        buffer_append(&tokenizer->files[i], files[i].bytes.data, files[i].bytes.size);
        if (tokenizer->files[i].failed) return FAIL_MEMORY(error);
    }
    return true;
}

static bool discard(Tokenizer **tokenizer, const char *name, Error *error) {
    tokenizer_destroy(*tokenizer);
    *tokenizer = NULL;
    return FAIL_WITHIN(error, "%s", path_short(name));
}

/* A sentence encoder's added words would be cut up here, and taken whole by transformers. */
static bool check_added_words(const json_t *root, Error *error) {
    const json_t *token;
    size_t i;
    json_array_foreach (json_object_get(root, "added_tokens"), i, token) {
        if (json_is_false(json_object_get(token, "special")))
            return FAIL(
                error, BAD_INPUT,
                "'%s' was added to its vocabulary, which is not supported for sentence encoders",
                json_get_text(token, "content"));
    }
    return true;
}

/* Takes `root`. */
static bool from_json(Tokenizer **tokenizer, json_t *root, const Mapping *files, const char *name,
                      Error *error) {
    bool ok = true;
    error_set(error, BAD_INPUT,
              "%s is not a tokenizer that Millrace reads: characters, GPT-2's byte-level BPE, "
              "XLM-R's SentencePiece or BERT's WordPiece",
              path_short(name));
    for (size_t i = 0; ok && !*tokenizer && kinds[i]; i++) {
        if (!kinds[i]->accepts(root)) continue;
        *tokenizer = tokenizer_create(kinds[i], error);
        ok = *tokenizer && copy_files(*tokenizer, files, error) &&
             kinds[i]->read(*tokenizer, root, error) &&
             (!tokenizer_is_for_sentences(*tokenizer) || check_added_words(root, error)) &&
             (files[TOKENIZER_JSON].bytes.data ||
              tokenizer_keep_json(*tokenizer, json_incref(root), error));
    }
    json_decref(root);
    return ok || discard(tokenizer, name, error);
}

/* `json_name` is for messages. */
static bool parse(Tokenizer **tokenizer, const Mapping *files, const char *folder,
                  const char *json_name, Error *error) {
    const Bytes json = files[TOKENIZER_JSON].bytes, words = files[TOKENIZER_WORDS].bytes;
    const Bytes vocabulary = files[TOKENIZER_VOCABULARY].bytes,
                merges = files[TOKENIZER_MERGES].bytes;
    *tokenizer = NULL;
    for (int i = 0; i < TOKENIZER_FILES; i++)
        if (!size_check(files[i].bytes.size, LARGEST_JSON,
                        path_join(folder, tokenizer_file_names[i]).text, error))
            return false;
    json_t *root = json.data ? json_parse_object(json, json_name, error) : NULL;
    if (json.data && !root) return false;
    /* tokenizer.json decides the kind. For a unigram one, the model file beside it is read. */
    if (files[TOKENIZER_SENTENCEPIECE].bytes.data && (!root || model_field(root, "unk_id"))) {
        const bool ok = check_added_words(root, error);
        json_decref(root); /* first, so that SentencePiece reuses its memory */
        return (ok && (*tokenizer = tokenizer_create(&unigram_kind, error)) &&
                copy_files(*tokenizer, files, error) && unigram_open(*tokenizer, error)) ||
               discard(tokenizer, folder, error);
    }
    if (root) return from_json(tokenizer, root, files, json_name, error);
    if (!(vocabulary.data && merges.data) && !words.data) {
        error_set(error, BAD_INPUT,
                  "%s holds no tokenizer: neither tokenizer.json, sentencepiece.bpe.model, "
                  "vocab.json with merges.txt, nor vocab.txt",
                  path_short(folder));
        return true;
    }
    root = vocabulary.data && merges.data
               ? bpe_json(vocabulary, merges, error)
               : wordpiece_json(words, files[TOKENIZER_CONFIG].bytes, error);
    return root ? from_json(tokenizer, root, files, folder, error)
                : discard(tokenizer, folder, error);
}

bool tokenizer_parse(Tokenizer **tokenizer, const Mapping files[TOKENIZER_FILES],
                     const char *folder, Error *error) {
    return parse(tokenizer, files, folder,
                 path_join(folder, tokenizer_file_names[TOKENIZER_JSON]).text, error);
}

static bool read_pickle(Tokenizer **tokenizer, const char *path, Error *error) {
    Mapping file, none[TOKENIZER_FILES] = {0};
    *tokenizer = NULL;
    if (!mapping_open_within(&file, path, LARGEST_JSON, error)) return false;
    json_t *root = pickled_characters_json(file.bytes, error);
    mapping_close(&file);
    if (!root) error_prefix(error, "%s", path_short(path));
    return !root || from_json(tokenizer, root, none, path, error);
}

static bool map_if_there(Mapping *file, const char *folder, const char *name, Error *error) {
    Path path = path_join(folder, name);
    return file->bytes.data || !path_exists(path.text) || mapping_open(file, path.text, error);
}

/* Sets of files, a bit for each. Beside stores, only the first are sure to be the tokenizer's. */
enum {
    SAVED = 1 << TOKENIZER_JSON | 1 << TOKENIZER_SENTENCEPIECE | 1 << TOKENIZER_CONFIG,
    ALL = (1 << TOKENIZER_FILES) - 1,
    OLDER = ALL & ~(1 << TOKENIZER_JSON | 1 << TOKENIZER_SENTENCEPIECE),
};

static bool read_folder(Tokenizer **tokenizer, const char *folder, int wanted, Error *error) {
    Mapping files[TOKENIZER_FILES] = {0};
    bool ok = true;
    for (int i = 0; ok && i < TOKENIZER_FILES; i++)
        ok = !(wanted >> i & 1) || map_if_there(&files[i], folder, tokenizer_file_names[i], error);
    /* OpenAI's own names. */
    if (wanted != SAVED)
        ok = ok && map_if_there(&files[TOKENIZER_VOCABULARY], folder, "encoder.json", error) &&
             map_if_there(&files[TOKENIZER_MERGES], folder, "vocab.bpe", error);
    ok = ok && tokenizer_parse(tokenizer, files, folder, error);
    for (int i = 0; i < TOKENIZER_FILES; i++) mapping_close(&files[i]);
    return ok;
}

static bool read_file(Tokenizer **tokenizer, const char *path, Error *error) {
    static const char *const older_names[] = {"vocab.json", "encoder.json", "merges.txt",
                                              "vocab.bpe", "vocab.txt"};
    if (path_ends_with(path, ".pkl")) return read_pickle(tokenizer, path, error);
    for (size_t i = 0; path_exists(path) && i < LENGTH(older_names); i++)
        if (strcmp(path_name(path), older_names[i]) == 0)
            return read_folder(tokenizer, path_parent(path).text, OLDER, error);

    Mapping files[TOKENIZER_FILES] = {0};
    Mapping *file =
        &files[path_ends_with(path, ".model") ? TOKENIZER_SENTENCEPIECE : TOKENIZER_JSON];
    bool ok = mapping_open_within(file, path, LARGEST_JSON, error) &&
              parse(tokenizer, files, path, path, error);
    mapping_close(file);
    return ok;
}

Tokenizer *tokenizer_load(const char *path, Error *error) {
    Tokenizer *tokenizer = NULL;
    const Path pickle = path_join(path, PICKLE_FILE);
    if (!path_is_folder(path))
        read_file(&tokenizer, path, error);
    else if (read_folder(&tokenizer, path, ALL, error) && !tokenizer && path_exists(pickle.text))
        read_pickle(&tokenizer, pickle.text, error);
    return tokenizer;
}

bool tokenizer_saved_in(Tokenizer **tokenizer, const char *folder, Error *error) {
    const Path pickle = path_join(folder, PICKLE_FILE);
    *tokenizer = NULL;
    if (path_exists(path_join(folder, tokenizer_file_names[TOKENIZER_JSON]).text))
        return read_folder(tokenizer, folder, SAVED, error);
    return !path_exists(pickle.text) || read_pickle(tokenizer, pickle.text, error);
}

bool tokenizer_may_have(const Tokenizer *tokenizer, int file) {
    switch (file) {
    case TOKENIZER_SENTENCEPIECE: return tokenizer->kind == &unigram_kind;
    case TOKENIZER_VOCABULARY:
    case TOKENIZER_MERGES: return tokenizer->kind == &bpe_kind;
    case TOKENIZER_WORDS: return tokenizer->kind == &wordpiece_kind;
    default: return true;
    }
}

bool tokenizer_beside(Tokenizer **tokenizer, const char *list, Error *error) {
    SCOPED(buffer_free) Buffer paths = {0};
    Path path, first = {.text = ""}, folder = {.text = ""};
    bool ok = paths_expand(list, &paths, error);
    *tokenizer = NULL;
    for (const char *rest = buffer_text(&paths); ok && list_next(&rest, &path);) {
        if (strcmp(path_parent(path.text).text, folder.text) == 0) continue;
        folder = path_parent(path.text);
        Tokenizer *found;
        ok = tokenizer_saved_in(&found, folder.text, error);
        if (found && !*tokenizer) {
            *tokenizer = found;
            first = path;
            continue;
        }
        if (found && found->fingerprint != (*tokenizer)->fingerprint)
            ok = FAIL(error, BAD_INPUT, "the tokenizers of %s and %s differ; prepare both with one",
                      path_short(first.text), path_short(path.text));
        tokenizer_destroy(found);
    }
    if (ok) return true;
    tokenizer_destroy(*tokenizer);
    *tokenizer = NULL;
    return false;
}
