#include "common/data/formats/data_format.h"

#include "common/base/list.h"
#include "common/objectives/objective.h"

#include <math.h>

const DataFormat *const data_formats[FORMATS] = {
    [FORMAT_TOKENS] = &tokens_format,
    [FORMAT_PAIRS] = &pairs_format,
    [FORMAT_CHAT] = &chat_format,
};

const DataFormat *config_format(const Config *config) {
    return data_formats[config_format_id(config)];
}

int sample_sequences(const Config *config) {
    return config_format(config)->sequences + (config_pair_extra(config) != EXTRA_NONE);
}

int sample_arrays(const Config *config) {
    return config_objective(config)->masks ? SAMPLE_ARRAYS : config_format(config)->arrays;
}

Config without_holdout(const Config *config) {
    Config whole = *config;
    whole.data.holdout = 0;
    return whole;
}

Source source_of(const DataSummary *s, int64_t tokens, const Config *config) {
    return (Source){.samples = s->holdout.samples,
                    .kept = holdout_kept_count(&s->holdout),
                    .tokens = tokens,
                    .lengths = config_format(config)->lengths(s, config->data.seq_len)};
}

bool data_summary_mix(DataSummary *s, const Config *config, Error *error) {
    if (!mixture_set_shares(&s->mixture, &s->holdout, config, error)) return false;
    s->fingerprint = mixture_fingerprint(&s->mixture, s->fingerprint);
    return true;
}

static bool measure_sources(Mixture *m, const char *list, const Config *whole, Error *error) {
    SCOPED(buffer_free) Buffer group = {0};
    if (!mixture_create(m, list_group_count(list), error)) return false;
    for (Source *source = m->sources; list_next_group(&list, &group); source++) {
        SCOPED(dataset_close) Dataset own = {.format = config_format(whole)};
        if (!own.format->open(&own, buffer_text(&group), whole, true, error)) return false;
        *source = source_of(&own.summary, own.tokens.count, whole);
    }
    return buffer_check(&group, error);
}

bool dataset_open(Dataset *d, const char *list, const Config *config, bool training, Error *error) {
    *d = (Dataset){.format = config_format(config)};
    if (!training || !config_mixes(config) || list_group_count(list) < 2)
        return d->format->open(d, list, config, training, error);
    const Config whole = without_holdout(config);
    Mixture mixture = {0};
    const bool ok = measure_sources(&mixture, list, &whole, error) &&
                    d->format->open(d, list, &whole, true, error);
    d->summary.mixture = mixture;
    return ok && d->format->mix(d, config, error) && data_summary_mix(&d->summary, config, error);
}

void dataset_close(Dataset *d) {
    token_store_close(&d->tokens);
    pair_store_close(&d->pairs);
    chat_store_close(&d->chat);
    data_summary_free(&d->summary);
}

void data_summary_free(DataSummary *s) {
    pair_split_free(&s->split);
    chat_split_free(&s->chat);
    mixture_free(&s->mixture);
    buffer_free(&s->example);
}

BatchSize batch_size_for(const Config *config, const DataSummary *s, int64_t samples,
                         bool training) {
    const Lengths lengths = training && s->mixture.count > 0
                                ? mixture_lengths(&s->mixture)
                                : config_format(config)->lengths(s, config->data.seq_len);
    if (lengths.longest == 0) return (BatchSize){0};
    const double mean = lengths.mean, variance = fmax(0, lengths.mean_square - mean * mean);
    const int64_t most = samples * lengths.longest;
    /* Of shuffled batches, few in ten thousand lie over four standard deviations out. */
    const double usual = ceil((double)samples * mean + 4 * sqrt((double)samples * variance));
    return (BatchSize){.samples = samples,
                       .usual_tokens = usual < (double)most ? (int64_t)usual : most,
                       .most_tokens = most};
}

static bool all_within(const Buffer *array, int64_t count, int64_t least, int64_t most) {
    const int32_t *values = ids_of(buffer_bytes(array));
    bool within = !array->failed && array->size == (size_t)count * sizeof *values;
    for (int64_t i = 0; within && i < count; i++) within = values[i] >= least && values[i] <= most;
    return within;
}

static bool all_end_with_target(const SampleBuffers *buffers, int64_t count) {
    const Samples s = samples_of(buffers, count);
    for (int64_t i = 0, end = 0; i < count; i++)
        if (s.lengths[i] < 2 || s.labels[(end += s.lengths[i]) - 1] == NO_TARGET) return false;
    return true;
}

static bool fits_models(const SampleBuffers *buffers, const Config *c, int64_t teacher_vocab) {
    const Samples s = samples_of(buffers, c->train.batch);
    const int32_t *id = s.tokens;
    for (int64_t i = 0; i < s.count * s.sequences; i++) {
        const bool of_teacher = teacher_vocab > 0 && i % s.sequences == SIDES;
        if (of_teacher && s.lengths[i] > c->train.teacher_seq_len) return false;
        for (const int32_t *end = id + s.lengths[i]; id < end; id++)
            if (*id >= (of_teacher ? teacher_vocab : c->model.vocab)) return false;
    }
    return true;
}

bool batch_is_valid(const SampleBuffers *samples, const Config *c, BatchSize size) {
    const DataFormat *format = config_format(c);
    const int64_t sequences = c->train.batch * sample_sequences(c);
    const int64_t longest = c->data.seq_len + format->windows;
    if (!all_within(&samples->arrays[ARRAY_LENGTHS], sequences, format->windows ? longest : 1,
                    longest))
        return false;
    int64_t tokens = 0;
    for (int64_t i = 0; i < sequences; i++) tokens += samples_of(samples, 0).lengths[i];
    for (int i = ARRAY_TOKENS; i < sample_arrays(c); i++)
        if (!all_within(&samples->arrays[i], tokens, i == ARRAY_LABELS ? NO_TARGET : 0,
                        i == ARRAY_TOKENS ? INT32_MAX : c->model.vocab - 1))
            return false;
    return tokens <= size.most_tokens && fits_models(samples, c, size.teacher_vocab) &&
           (format != &chat_format || all_end_with_target(samples, sequences));
}

Label describe_samples(const Config *c, int64_t samples) {
    const DataFormat *format = config_format(c);
    if (!format->windows) return label_format("%s %s", label_count(samples).text, format->samples);
    return label_format("%s x %s = %s tokens", label_count(samples).text,
                        label_count(c->data.seq_len).text,
                        label_count(samples * c->data.seq_len).text);
}
