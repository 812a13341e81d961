#include "common/data/formats/data_format.h"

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

bool dataset_open(Dataset *d, const char *list, const Config *config, bool training, Error *error) {
    *d = (Dataset){.format = config_format(config)};
    return d->format->open(d, list, config, training, error);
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
    buffer_free(&s->example);
}

BatchSize batch_size_of_lengths(int64_t samples, int64_t count, double sum, double squares,
                                int64_t longest) {
    if (count == 0) return (BatchSize){0};
    const double mean = sum / (double)count;
    const double variance = fmax(0, squares / (double)count - mean * mean);
    const int64_t most = samples * longest;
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
                        c->model.vocab - 1))
            return false;
    return tokens <= size.most_tokens &&
           (format != &chat_format || all_end_with_target(samples, sequences));
}

Label describe_samples(const Config *c, int64_t samples) {
    const DataFormat *format = config_format(c);
    if (!format->windows) return label_format("%s %s", label_count(samples).text, format->samples);
    return label_format("%s x %s = %s tokens", label_count(samples).text,
                        label_count(c->data.seq_len).text,
                        label_count(samples * c->data.seq_len).text);
}
