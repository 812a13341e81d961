#include "evaluator/mistakes.h"

#include "common/base/text.h"
#include "evaluator/results.h"

enum { LONGEST_SHOWN = 600 }; /* bytes of a sentence */

typedef struct {
    int64_t query;
    double translation_cosine, pick_cosine;
} Mistake;

static double excess_of(const Mistake *mistake) {
    return mistake->pick_cosine - mistake->translation_cosine;
}

void mistakes_free(Mistakes *m) {
    for (int i = 0; i < m->count; i++) buffer_free(&m->worst[i].line);
}

/* The unknown token stays, since it often explains the mistake. */
static void decode(const Tokenizer *tokenizer, Bytes ids, Buffer *out) {
    for (int64_t i = 0; i < id_count(ids); i++) {
        const int32_t id = ids_of(ids)[i];
        if (id == tokenizer->specials.unknown ||
            !(is_special(&tokenizer->specials, id) || tokenizer_is_marker(tokenizer, id)))
            tokenizer_decode(tokenizer, id, out->size == 0, out);
    }
}

static void append_sentence(Buffer *line, Bytes row, const Tokenizer *tokenizer) {
    SCOPED(buffer_free) Buffer decoded = {0}, valid = {0};
    if (tokenizer) decode(tokenizer, row, &decoded);
    text_append_valid(&valid, text_trim(tokenizer ? buffer_bytes(&decoded) : row));
    const Bytes shown = text_cut(buffer_bytes(&valid), LONGEST_SHOWN);
    /* strchr finds the NUL too, which would end the text early. */
    for (const char *c = shown.data; c < shown.data + shown.size; c++)
        buffer_append(line, strchr("\t\n\r", *c) ? " " : c, 1);
    buffer_printf(line, "%s\t", shown.size < valid.size ? "\u2026" : "");
    line->failed |= decoded.failed || valid.failed;
}

static bool same_rows(const Rows *rows, int64_t a, int64_t b) {
    return b < (int64_t)rows_count(rows) &&
           bytes_same(rows_at(rows, (size_t)a), rows_at(rows, (size_t)b));
}

/* Fills `worst` in order, with one place to spare, and returns how many it holds. One candidate
 * that is near everything would fill it, so each is there once. */
static int find_worst(const XsimPicks *p, const SearchedRows *rows, int most, Mistake *worst) {
    int count = 0;
    for (int64_t i = 0; i < p->queries->rows; i++) {
        const int64_t pick = p->rows[i];
        if (pick < 0 || same_rows(rows->candidates, i, pick) || same_rows(rows->queries, i, pick))
            continue;
        const float *query = vector_at(p->queries, i);
        const int64_t width = p->queries->width;
        const Mistake mistake = {
            .query = i,
            .translation_cosine = vector_dot(query, vector_at(p->candidates, i), width),
            .pick_cosine = vector_dot(query, vector_at(p->candidates, pick), width)};
        if (!isfinite(excess_of(&mistake))) continue;
        int at = 0;
        while (at < count && p->rows[worst[at].query] != pick) at++;
        if (at < count && excess_of(&worst[at]) >= excess_of(&mistake)) continue;
        count += at == count && count < most;
        for (; at > 0 && excess_of(&worst[at - 1]) < excess_of(&mistake); at--)
            worst[at] = worst[at - 1];
        worst[at] = mistake;
    }
    return count;
}

/* The empty line of a new place, or NULL if all the places hold worse mistakes. */
static Buffer *take_place(Mistakes *m, double excess) {
    if (m->count == MOST_MISTAKES) {
        if (m->worst[m->count - 1].excess >= excess) return NULL;
        buffer_free(&m->worst[--m->count].line);
    }
    int at = m->count++;
    for (; at > 0 && m->worst[at - 1].excess < excess; at--) m->worst[at] = m->worst[at - 1];
    m->worst[at].excess = excess;
    m->worst[at].line = (Buffer){0};
    return &m->worst[at].line;
}

void mistakes_add(Mistakes *m, const XsimPicks *picks, const SearchedRows *rows) {
    Mistake worst[MOST_MISTAKES + 1];
    const int share = (int)((MOST_MISTAKES + m->searches - 1) / m->searches);
    const int count = find_worst(picks, rows, share, worst);
    for (const Mistake *one = worst; one < worst + count; one++) {
        Buffer *line = take_place(m, excess_of(one));
        if (!line) break;
        const size_t query = (size_t)one->query, pick = (size_t)picks->rows[query];
        append_sentence(line, bytes_of(rows->language), NULL);
        append_sentence(line, rows_at(rows->queries, query), rows->tokenizer);
        append_sentence(line, rows_at(rows->candidates, query), rows->tokenizer);
        append_sentence(line, rows_at(rows->candidates, pick), rows->tokenizer);
        buffer_printf(line, "%.4f\t%.4f", one->translation_cosine, one->pick_cosine);
    }
}

bool mistakes_put(const Mistakes *m, const char *name, json_t *results, Error *error) {
    SCOPED(buffer_free) Buffer table = {0};
    buffer_printf(&table, "language\tsentence\ttranslation\tpick\ttranslation_cosine\tpick_cosine");
    for (int i = 0; i < m->count; i++) {
        buffer_printf(&table, "\n%s", buffer_text(&m->worst[i].line));
        table.failed |= m->worst[i].line.failed;
    }
    if (!buffer_check(&table, error)) return false;
    results_put(results, json_string(buffer_text(&table)), "mistakes/%s", name);
    return true;
}
