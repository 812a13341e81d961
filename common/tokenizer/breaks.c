/* Finds where a long text can be cut, so that threads can encode its parts. */
#include "common/tokenizer/pipeline.h"
#include "common/tokenizer/steps/unicode.h"

/* Stands in for the model, and gives a word's first and last byte as negative ids. */
static bool append_edges(const void *context, Encoding *e, Bytes word) {
    (void)context;
    ids_append(e->ids, ~(int32_t)(unsigned char)word.data[0]);
    ids_append(e->ids, ~(int32_t)(unsigned char)word.data[word.size - 1]);
    return true;
}

static bool word_edges(const Tokenizer *t, Passage passage, Buffer *edges) {
    Error found_again_later;
    return pipeline_run(t->pipeline, &passage, append_edges, NULL, edges, &found_again_later);
}

/* A word's tokens may depend on all of it, and Llama 2 takes a whole text as one word. So a cut
 * must be between words, or between two bytes that are neighbours in no token. */
static bool no_token_spans(const Tokenizer *t, Bytes left, Bytes right) {
    SCOPED(buffer_free) Buffer whole = {0}, cut = {0};
    if (!word_edges(t, (Passage){.text = {left.data, left.size + right.size}}, &whole) ||
        !word_edges(t, (Passage){.text = left}, &cut))
        return false;
    const int64_t at = id_count(buffer_bytes(&cut));
    if (!word_edges(t, (Passage){.text = right, .continues = true}, &cut)) return false;
    if (bytes_same(buffer_bytes(&whole), buffer_bytes(&cut))) return true;
    const int32_t *edges = ids_of(buffer_bytes(&cut));
    return at > 0 && at < id_count(buffer_bytes(&cut)) && edges[at - 1] < 0 && edges[at] < 0 &&
           !t->pipeline->model.neighbours[~edges[at - 1]][~edges[at]];
}

/* Whether the text around a place has the same ids when it is cut there. */
static bool survives_cut(const Tokenizer *t, Bytes text, size_t at, size_t reach) {
    const size_t start = character_before(text, at - reach + 1);
    const Bytes left = {text.data + start, at - start},
                right = text_cut(bytes_after(text, at), reach);
    const Bytes both = {left.data, left.size + right.size};
    /* What a run of white space becomes may depend on all of it. */
    if (text_valid_size(both) < both.size || skip_white_space_back(left, left.size) < reach / 2 ||
        skip_white_space(right, 0) > reach / 2 || !no_token_spans(t, left, right))
        return false;
    SCOPED(buffer_free) Buffer whole = {0}, cut = {0};
    Error found_again_later;
    return tokenizer_encode(t, &(Passage){.text = both}, &whole, &found_again_later) &&
           tokenizer_encode(t, &(Passage){.text = left}, &cut, &found_again_later) &&
           tokenizer_encode(t, &(Passage){.text = right, .continues = true}, &cut,
                            &found_again_later) &&
           bytes_same(buffer_bytes(&whole), buffer_bytes(&cut));
}

static bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Each tokenizer has its own patterns, so no rule says where a cut is safe. The edges of white
 * space are tried instead, with as much text on both sides as any step looks at. */
size_t tokenizer_last_break(const Tokenizer *t, Bytes text) {
    enum { MOST_TRIES = 64 };
    const size_t longest_added = t->pipeline->added.longest, reach = 128 + 4 * longest_added;
    if (t->of_characters && longest_added == 0)
        return text.size > 0 ? character_before(text, text.size) : 0;
    int tries = 0;
    for (size_t at = text.size > reach ? text.size - reach - 1 : 0;
         at > reach && tries < MOST_TRIES; at--) {
        if (is_blank(text.data[at - 1]) == is_blank(text.data[at])) continue;
        if (survives_cut(t, text, at, reach)) return at;
        tries++;
    }
    return 0;
}
