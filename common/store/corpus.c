#include "common/store/corpus.h"

#include "common/base/number.h"
#include "common/base/text.h"

#include <stdlib.h>

static size_t line_at(Bytes text, const char *place) {
    size_t line = 1;
    for (const char *c = text.data; c < place; c++) line += *c == '\n';
    return line;
}

static bool starts_with(Bytes text, const char *mark) {
    return text.size >= strlen(mark) && memcmp(text.data, mark, strlen(mark)) == 0;
}

static bool check_text(Bytes text, const char *name, Error *error) {
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        return FAIL(error, BAD_INPUT,
                    "%s is UTF-16, not UTF-8; convert it with 'iconv -f UTF-16 -t UTF-8'", name);
    if (starts_with(text, "\x1f\x8b"))
        return FAIL(error, BAD_INPUT, "%s is compressed; unpack it with gunzip", name);
    for (Bytes rest = text; rest.size > 0;) {
        const char *place = rest.data;
        int32_t code = text_next(&rest);
        if (code == 0)
            return FAIL(error, BAD_INPUT,
                        "%s:%zu: a NUL at byte %td, so this is not UTF-8 text; a token file's name "
                        "must end in .bin",
                        name, line_at(text, place), place - text.data);
        if (code < 0)
            return FAIL(error, BAD_INPUT,
                        "%s:%zu: not valid UTF-8 at byte %td (0x%02x); convert it with iconv, for "
                        "example from WINDOWS-1252",
                        name, line_at(text, place), place - text.data, (unsigned char)*place);
    }
    return true;
}

bool corpus_open(Corpus *corpus, const char *const *paths, size_t count, Error *error) {
    *corpus = (Corpus){0, paths, calloc(count, sizeof(Mapping)), calloc(count, sizeof(Bytes))};
    if (!corpus->files || !corpus->texts) return FAIL_MEMORY(error);
    corpus->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!mapping_open(&corpus->files[i], paths[i], error) ||
            !check_text(corpus->files[i].bytes, path_short(paths[i]), error))
            return false;
        corpus->texts[i] = text_skip_bom(corpus->files[i].bytes);
        mapping_evict(&corpus->files[i]);
    }
    return true;
}

void corpus_close(Corpus *corpus) {
    for (size_t i = 0; i < corpus->count; i++) mapping_close(&corpus->files[i]);
    free(corpus->files);
    free(corpus->texts);
    *corpus = (Corpus){0};
}

/* Where tokens go; with no files open, they are only counted. */
typedef struct {
    int64_t count, split;
    NewFile files[2];
} Output;

static void emit(Output *out, const int32_t *ids, size_t count) {
    uint16_t narrow[4096];
    while (count > 0) {
        bool tail = out->count >= out->split;
        size_t size = count < LENGTH(narrow) ? count : LENGTH(narrow);
        if (!tail && (int64_t)size > out->split - out->count)
            size = (size_t)(out->split - out->count);
        for (size_t i = 0; i < size; i++) narrow[i] = (uint16_t)ids[i];
        if (out->files[tail].stream)
            new_file_write(&out->files[tail], narrow, size * sizeof *narrow);
        out->count += (int64_t)size;
        ids += size;
        count -= size;
    }
}

static bool encode(const Corpus *corpus, const Tokenizer *tokenizer, Output *out, Error *error) {
    if (tokenizer_size(tokenizer) > UINT16_MAX + 1)
        return FAIL(error, BAD_INPUT, "%s characters need more ids than the 65,536 of a .bin file",
                    label_count(tokenizer_size(tokenizer)).text);
    int32_t ids[16384];
    for (size_t i = 0; i < corpus->count; i++) {
        for (Bytes rest = corpus->texts[i]; rest.size > 0;) {
            size_t count = tokenizer_encode(tokenizer, &rest, ids, LENGTH(ids));
            if (count == 0 && !tokenizer_reject(rest, error))
                return FAIL_WITHIN(error, "%s:%zu", path_short(corpus->paths[i]),
                                   line_at(corpus->texts[i], rest.data));
            emit(out, ids, count);
        }
        mapping_evict(&corpus->files[i]);
    }
    return true;
}

bool corpus_count(const Corpus *corpus, const Tokenizer *tokenizer, int64_t *count, Error *error) {
    Output out = {0};
    bool ok = encode(corpus, tokenizer, &out, error);
    *count = out.count;
    return ok;
}

bool corpus_write(const Corpus *corpus, const Tokenizer *tokenizer, int64_t split, const char *head,
                  const char *tail, Error *error) {
    Output out = {.split = split};
    bool ok = new_file_open(&out.files[0], head, error) &&
              (!tail || new_file_open(&out.files[1], tail, error)) &&
              encode(corpus, tokenizer, &out, error) && new_file_commit(&out.files[0], error) &&
              (!tail || new_file_commit(&out.files[1], error));
    new_file_discard(&out.files[0]);
    new_file_discard(&out.files[1]);
    return ok;
}

void corpus_remark(const Corpus *corpus) {
    for (size_t i = 0; i < corpus->count; i++)
        if (memchr(corpus->texts[i].data, '\r', corpus->texts[i].size))
            say("note: %s has carriage returns (Windows line ends), and each is kept as a token; "
                "'tr -d' removes them",
                path_short(corpus->paths[i]));
}
