/* Tokenizers' files, and text through what they make. */
#include "common/base/text.h"
#include "common/tokenizer/load.h"
#include "tests/fuzz/fuzz.h"

static void encode(const Tokenizer *tokenizer, Bytes text) {
    SCOPED(buffer_free) Buffer ids = {0}, decoded = {0};
    Error error = {0};
    assert(tokenizer_last_break(tokenizer, text) <= text.size);
    checked(tokenizer_encode(tokenizer, &(Passage){.text = text}, &ids, &error), &error);
    for (int64_t i = 0; i < id_count(buffer_bytes(&ids)); i++) {
        const int32_t id = ids_of(buffer_bytes(&ids))[i];
        assert(id >= 0 && id < tokenizer->size);
        tokenizer_decode(tokenizer, id, i == 0, &decoded);
    }
}

/* What is saved must be read again as the same tokenizer. */
static void assert_saved_alike(const Tokenizer *tokenizer) {
    Mapping files[TOKENIZER_FILES] = {0};
    Error error;
    for (int i = 0; i < TOKENIZER_FILES; i++)
        if (tokenizer->files[i].size > 0 && i != TOKENIZER_SPECIALS && i != TOKENIZER_ADDED)
            files[i].bytes = buffer_bytes(&tokenizer->files[i]);
    Tokenizer *again = tokenizer_parse(files, "saved", &error);
    assert(again && again->fingerprint == tokenizer->fingerprint &&
           again->options == tokenizer->options);
    tokenizer_destroy(again);
}

static void try_files(const Mapping files[TOKENIZER_FILES], Bytes text) {
    Error error = {0};
    Tokenizer *tokenizer = tokenizer_parse(files, "in", &error);
    if (!checked(tokenizer, &error)) return;
    encode(tokenizer, bytes_of("the mill's 12 wheels,\n  Caf\xc3\xa9 \xe6\xb0\xb4<|endoftext|>"));
    encode(tokenizer, (Bytes){text.data, text_valid_size(text)});
    assert_saved_alike(tokenizer);
    tokenizer_destroy(tokenizer);
}

/* The files in the order of their names, up to special_tokens_map.json; then text. */
void fuzz_tokenizer(Bytes input) {
    Mapping files[TOKENIZER_FILES] = {0};
    for (int i = 0; i <= TOKENIZER_SPECIALS; i++) files[i].bytes = next_file(&input);
    try_files(files, input);
}

/* A tokenizer.json and its three companions; then text. */
void fuzz_steps(Bytes input) {
    Mapping files[TOKENIZER_FILES] = {[TOKENIZER_JSON] = {.bytes = next_file(&input)}};
    for (int i = TOKENIZER_CONFIG; i <= TOKENIZER_ADDED; i++) files[i].bytes = next_file(&input);
    try_files(files, input);
}

void fuzz_pickle(Bytes input) {
    Error error = {0};
    Tokenizer *tokenizer = tokenizer_load(write_file("meta.pkl", input), &error);
    if (checked(tokenizer, &error)) encode(tokenizer, bytes_of("abc"));
    tokenizer_destroy(tokenizer);
}
