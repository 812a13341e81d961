/* Tokenizers' files, and text through what they make. */
#include "common/base/text.h"
#include "common/tokenizer/load.h"
#include "tests/fuzz/fuzz.h"

static void encode(const Tokenizer *tokenizer, Bytes text) {
    Buffer ids = {0}, decoded = {0};
    Error error = {0};
    const bool running = !tokenizer_is_for_sentences(tokenizer);
    assert(!tokenizer->last_break || tokenizer->last_break(text) <= text.size);
    checked(tokenizer_encode(tokenizer, &text, &ids, &error), &error);
    for (int64_t i = 0; i < id_count(buffer_bytes(&ids)); i++) {
        const int32_t id = ids_of(buffer_bytes(&ids))[i];
        assert(id >= 0 && id < tokenizer->size);
        if (running) tokenizer_decode(tokenizer, id, &decoded);
    }
    buffer_free(&ids);
    buffer_free(&decoded);
}

/* The files in the order of their names, then text. */
void fuzz_tokenizer(Bytes input) {
    Mapping files[TOKENIZER_FILES] = {0};
    Tokenizer *tokenizer;
    Error error = {0};
    for (int i = 0; i < TOKENIZER_FILES; i++) files[i].bytes = next_file(&input);
    if (!checked(tokenizer_parse(&tokenizer, files, "in", &error) && tokenizer, &error)) return;
    encode(tokenizer, bytes_of("the mill's 12 wheels,\n  Caf\xc3\xa9 \xe6\xb0\xb4<|endoftext|>"));
    encode(tokenizer, (Bytes){input.data, text_valid_size(input)});
    tokenizer_destroy(tokenizer);
}

void fuzz_pickle(Bytes input) {
    Error error = {0};
    Tokenizer *tokenizer = tokenizer_load(write_file("meta.pkl", input), &error);
    if (checked(tokenizer, &error)) encode(tokenizer, bytes_of("abc"));
    tokenizer_destroy(tokenizer);
}
