#include "trainer/intake.h"

static bool all_within(const Buffer *array, int64_t count, int64_t least, int64_t most) {
    const int32_t *values = ids_of(buffer_bytes(array));
    bool within = !array->failed && array->size == (size_t)count * sizeof *values;
    for (int64_t i = 0; within && i < count; i++) within = values[i] >= least && values[i] <= most;
    return within;
}

bool intake_batch(const Role *role, Fields *fields, SampleBuffers *samples) {
    const Config *c = &role->config;
    const bool pairs = config_is_mexma(c);
    const int arrays = pairs ? SAMPLE_ARRAYS : ARRAY_MASKED;
    samples_clear(samples);
    for (int i = 0; i < arrays; i++) {
        const Bytes data = field_data(fields, sample_array_names[i]);
        buffer_append(&samples->arrays[i], data.data, data.size);
    }

    const int64_t sequences = c->train.batch * (pairs ? SIDES : 1),
                  longest = c->data.seq_len + !pairs;
    if (!all_within(&samples->arrays[ARRAY_LENGTHS], sequences, pairs ? 1 : longest, longest))
        return false;
    int64_t tokens = 0;
    for (int64_t i = 0; i < sequences; i++) tokens += samples_of(samples, 0).lengths[i];
    for (int i = ARRAY_TOKENS; i < arrays; i++)
        if (!all_within(&samples->arrays[i], tokens, i == ARRAY_LABELS ? NO_TARGET : 0,
                        c->model.vocab - 1))
            return false;
    return !pairs || tokens <= role->plan.pairs.most_tokens;
}
