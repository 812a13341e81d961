#include "evaluator/validation.h"

#include <stdlib.h>

static bool add_losses(Instance *model, float *losses, double *sum, Pacer *pacer, Error *error) {
    Device *device = model->gpt.parameters.device;
    GptPass *pass = &model->score;
    batch_send(&pass->batch);
    gpt_forward(&model->gpt, pass);
    gpt_score(&model->gpt, pass);
    device->ops->download(device, QUEUE_COMPUTE, losses, pass->losses,
                          (size_t)pass->batch.rows * sizeof *losses);
    if (!device_finish(device, error)) return false;
    for (int64_t i = 0; i < pass->batch.rows; i++) *sum += losses[i];
    const int64_t windows = pass->batch.sequences;
    batch_clear(&pass->batch);
    return pacer_advance(pacer, windows, error);
}

bool validate(Instance *model, Dataset *data, const Selection *windows, Pacer *pacer, double *loss,
              Error *error) {
    Batch *batch = &model->score.batch;
    const int64_t seq_len = data->windows.seq_len, count = windows->count;
    int32_t *tokens = calloc((size_t)seq_len + 1, sizeof *tokens);
    float *losses = calloc((size_t)batch->max_rows, sizeof *losses);
    bool ok = (tokens && losses) || FAIL_MEMORY(error);
    double sum = 0;

    batch_clear(batch);
    for (int64_t i = 0; ok && i < count; i++) {
        ok = store_read(&data->tokens, selection_at(windows, i) * data->windows.stride, seq_len + 1,
                        tokens, error);
        if (ok) batch_add(batch, tokens, tokens + 1, seq_len, 0, 0);
        if (ok && (batch->sequences == batch->max_sequences || i == count - 1))
            ok = add_losses(model, losses, &sum, pacer, error);
    }
    *loss = sum / (double)(count * seq_len);
    free(tokens);
    free(losses);
    return ok;
}
