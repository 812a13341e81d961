#include "common/data/formats/data_format.h"

#include "common/objectives/objective.h"

const DataFormat *const data_formats[FORMATS] = {
    [FORMAT_TOKENS] = &tokens_format,
    [FORMAT_PAIRS] = &pairs_format,
};

const DataFormat *config_format(const Config *config) {
    return data_formats[config_objective(config)->data];
}

bool dataset_open(Dataset *d, const char *list, const Config *config, bool training, Error *error) {
    *d = (Dataset){.format = config_format(config)};
    return d->format->open(d, list, config, training, error);
}

void dataset_close(Dataset *d) {
    token_store_close(&d->tokens);
    pair_store_close(&d->pairs);
    pair_split_free(&d->summary.split);
}

static bool all_within(const Buffer *array, int64_t count, int64_t least, int64_t most) {
    const int32_t *values = ids_of(buffer_bytes(array));
    bool within = !array->failed && array->size == (size_t)count * sizeof *values;
    for (int64_t i = 0; within && i < count; i++) within = values[i] >= least && values[i] <= most;
    return within;
}

bool batch_is_valid(const SampleBuffers *samples, const Config *c, BatchSize size) {
    const DataFormat *format = config_format(c);
    const int64_t sequences = c->train.batch * format->sequences;
    const int64_t longest = c->data.seq_len + format->windows;
    if (!all_within(&samples->arrays[ARRAY_LENGTHS], sequences, format->windows ? longest : 1,
                    longest))
        return false;
    int64_t tokens = 0;
    for (int64_t i = 0; i < sequences; i++) tokens += samples_of(samples, 0).lengths[i];
    for (int i = ARRAY_TOKENS; i < format->arrays; i++)
        if (!all_within(&samples->arrays[i], tokens, i == ARRAY_LABELS ? NO_TARGET : 0,
                        c->model.vocab - 1))
            return false;
    return tokens <= size.most_tokens;
}

Label describe_samples(const Config *c, int64_t samples) {
    const DataFormat *format = config_format(c);
    if (!format->windows) return label_format("%s %s", label_count(samples).text, format->samples);
    return label_format("%s x %s = %s tokens", label_count(samples).text,
                        label_count(c->data.seq_len).text,
                        label_count(samples * c->data.seq_len).text);
}
