#include "common/data/formats/raw_sources.h"

#include "common/base/allocate.h"
#include "common/base/list.h"
#include "common/base/random.h"

#include <stdlib.h>

bool raw_sources_open(RawSources *s, RawData *whole, const char *list, Error *error) {
    const size_t count = list_group_count(list);
    *s = (RawSources){.each = whole, .count = 1};
    if (count <= 1) return true;
    if (!(s->each = allocate(count, sizeof *s->each, error))) return false;
    s->count = count;
    SCOPED(buffer_free) Buffer group = {0};
    size_t first = 0;
    for (RawData *raw = s->each; list_next_group(&list, &group); raw++) {
        const size_t files = list_count(buffer_text(&group));
        if (first + files > inputs_count(&whole->inputs)) break;
        *raw = (RawData){.format = whole->format,
                         .files = whole->files,
                         .pairs.settings = whole->pairs.settings};
        raw->inputs = inputs_slice(&whole->inputs, first, files);
        raw->files.inputs = &raw->inputs;
        first += files;
    }
    return buffer_check(&group, error) &&
           ((s->each[count - 1].format && first == inputs_count(&whole->inputs)) ||
            FAIL(error, BAD_INPUT, "its files changed while they were listed; run again"));
}

void raw_sources_close(RawSources *s) {
    for (size_t i = 0; s->count > 1 && i < s->count; i++) {
        s->each[i].inputs = (Inputs){0};
        raw_close(&s->each[i]);
    }
    if (s->count > 1) free(s->each);
    *s = (RawSources){0};
}

uint64_t raw_sources_stamp(const RawSources *s, const Tokenizer *tokenizer) {
    uint64_t stamp = raw_stamp(&s->each[0], tokenizer);
    for (size_t i = 1; stamp && i < s->count; i++) {
        const uint64_t next = raw_stamp(&s->each[i], tokenizer);
        stamp = next ? random_at(stamp, next) : 0;
    }
    return stamp;
}

bool raw_sources_hash(RawSources *s, const Tokenizer *tokenizer, uint64_t *hash, Error *error) {
    for (size_t i = 0; i < s->count; i++) {
        uint64_t own;
        if (!s->each[i].format->hash_raw(&s->each[i], tokenizer, &own, error)) return false;
        *hash = i == 0 ? own : random_at(*hash, own);
    }
    return true;
}

bool raw_sources_read(RawSources *s, const DataCheck *check, DataSummary *summary, Error *error) {
    const DataFormat *format = s->each->format;
    if (s->count == 1) return format->read_raw(s->each, check, summary, error);
    const Config whole = without_holdout(check->config);
    DataCheck alone = *check;
    alone.config = &whole;
    if (!mixture_create(&summary->mixture, s->count, error)) return false;
    for (size_t i = 0; i < s->count; i++) {
        SCOPED(data_summary_free) DataSummary own = {0};
        if (!format->read_raw(&s->each[i], &alone, &own, error)) return false;
        summary->mixture.sources[i] = source_of(&own, s->each[i].text.count, &whole);
    }
    if (!check->training) check = &alone;
    return format->mix_raw(s->each, check, summary, error) &&
           data_summary_mix(summary, check->config, error);
}

bool raw_sources_name(const RawSources *s, const char *folder, uint64_t hash, Buffer *stores,
                      Error *error) {
    buffer_clear(stores);
    for (size_t i = 0; i < s->count; i++) {
        list_begin_group(stores);
        const Label name = label_hash(s->count == 1 ? hash : random_at(hash, i));
        list_append(stores,
                    path_format("%s/%s%s", folder, name.text, s->each->format->extension).text);
    }
    return buffer_check(stores, error);
}

bool raw_sources_write(RawSources *s, const char *stores, Error *error) {
    SCOPED(buffer_free) Buffer store = {0};
    for (RawData *raw = s->each; list_next_group(&stores, &store); raw++)
        if (!raw->format->write_raw(raw, buffer_text(&store), error)) return false;
    return buffer_check(&store, error);
}
