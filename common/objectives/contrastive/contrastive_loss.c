#include "common/objectives/contrastive/contrastive_loss.h"

#include "common/base/random.h"
#include "common/objectives/matryoshka.h"

struct ContrastiveLoss {
    int term;
    Widths widths;
    Contrastive op; /* for the whole step, but for its width and this rank's share */
    /* On the device. The gradient is of this rank's micro-batches only. */
    void *embeddings, *d_embeddings;
    SentenceTag *tags;

    SentenceTag *host_tags; /* pinned: this rank's */
    size_t host_bytes;
    Fence *uploaded;
};

static void destroy(void *object, Device *device) {
    ContrastiveLoss *loss = object;
    if (!loss->uploaded) return;
    device->ops->release_pinned(device, loss->host_tags, loss->host_bytes);
    device->ops->fence_destroy(device, loss->uploaded);
}

ContrastiveLoss *contrastive_loss_plan(Model *model, const Workload *w, int term, int columns,
                                       int64_t width, Error *error) {
    const Config *c = w->settings;
    Arena *arena = &model->arena;
    ContrastiveLoss *loss = arena_host(arena, sizeof *loss, destroy, error);
    if (!loss || !matryoshka_widths(c, width, &loss->widths, error)) return NULL;
    const int64_t own = w->score ? 1 : c->train.accumulate, pairs = w->batch.samples;
    const int64_t batches = w->score ? 1 : batches_per_step(c), each = columns * pairs;
    loss->term = term;
    loss->tags = arena_take(arena, batches, each, sizeof(SentenceTag));
    if (!w->score) loss->embeddings = arena_tensor(arena, batches * each, width);
    if (!w->score) loss->d_embeddings = arena_tensor(arena, own * each, width);
    loss->op = (Contrastive){.batches = batches,
                             .columns = columns,
                             .batch = pairs,
                             .stride = width,
                             .scale = (float)c->loss.scale,
                             .margin = (float)c->loss.margin,
                             .embeddings = loss->embeddings,
                             .tags = loss->tags};
    loss->op.inverse_lengths = arena_take(arena, batches, each, sizeof(float));
    loss->op.log_sum_exp = arena_take(arena, batches, SIDES * pairs, sizeof(float));
    loss->op.losses = arena_take(arena, own, SIDES * pairs, sizeof(float));
    if (!arena->base) return loss;

    Device *device = arena->device;
    loss->host_bytes = (size_t)(own * each) * sizeof(SentenceTag);
    loss->host_tags = device->ops->allocate_pinned(device, loss->host_bytes);
    loss->uploaded = device->ops->fence_create(device);
    return (loss->host_tags || FAIL_MEMORY(error)) && device_finish(device, error) ? loss : NULL;
}

/* Never 0. */
static uint64_t sentence_hash(const int32_t *tokens, int64_t length) {
    uint64_t hash = (uint64_t)length;
    for (int64_t i = 0; i < length; i++) hash = random_at(hash, (uint64_t)tokens[i]);
    return hash | 1;
}

static void tag_batch(const Samples *samples, int64_t columns, SentenceTag *tags) {
    const int64_t pairs = samples->count;
    const int32_t *tokens = samples->tokens, *length = samples->lengths;
    for (int64_t i = 0; i < pairs; i++) {
        uint64_t hashes[SIDES + 1] = {0};
        for (int s = 0; s < samples->sequences; s++, tokens += *length++)
            hashes[s] = sentence_hash(tokens, *length);
        for (int side = 0; side < SIDES; side++)
            tags[side * pairs + i] = (SentenceTag){.own = hashes[side], .partner = hashes[!side]};
        const uint64_t negative = hashes[SIDES] == hashes[1] ? 0 : hashes[SIDES];
        if (columns > SIDES)
            tags[SIDES * pairs + i] = (SentenceTag){.own = negative, .partner = negative};
    }
}

/* Of the micro-batches that `op` computes. Returns their bytes. */
static size_t upload_tags(const ContrastiveLoss *loss, Device *device, const Contrastive *op,
                          const Samples *batches) {
    const int64_t each = op->columns * op->batch, own = op->end - op->first;
    const size_t bytes = (size_t)(own * each) * sizeof(SentenceTag);
    /* A failure stays with the device, for whoever next asks for a result. */
    (void)device->ops->fence_wait(device, loss->uploaded);
    for (int64_t i = 0; i < own; i++)
        tag_batch(&batches[i], op->columns, loss->host_tags + i * each);
    device->ops->upload(device, QUEUE_COMPUTE, loss->tags + op->first * each, loss->host_tags,
                        bytes);
    device->ops->fence_place(device, QUEUE_COMPUTE, loss->uploaded);
    return bytes;
}

/* The loss at each width. With a `step`, also the gradient. */
static void run_widths(const ContrastiveLoss *loss, const Model *model, Contrastive op,
                       const LossScales *scales, const Step *step) {
    Device *device = model->parameters.device;
    const int64_t choosers = (op.end - op.first) * SIDES * op.batch;
    for (int i = 0; i < loss->widths.count; i++) {
        op.width = loss->widths.values[i];
        device->ops->contrastive_forward(device, &op);
        step_add_loss(model, scales, loss->term, op.losses, choosers);
        if (!step) continue;
        step_all_gather(step, op.log_sum_exp, (size_t)choosers * sizeof(float));
        device->ops->contrastive_backward(
            device, &(ContrastiveBackward){.forward = op,
                                           .weight = (float)scales->in_loss[loss->term],
                                           .state = model->state,
                                           .d_embeddings = loss->d_embeddings});
    }
}

bool contrastive_loss_step(ContrastiveLoss *loss, Model *model, const Step *step,
                           const EncoderPasses *passes) {
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    const LossScales scales = step_loss_scales(model, step);
    Contrastive op = loss->op;
    const int64_t own = step->config->train.accumulate, rows = op.columns * op.batch;
    const int64_t size = rows * op.stride;
    op.first = step->rank * own;
    op.end = op.first + own;

    const size_t tag_bytes = upload_tags(loss, device, &op, step->batches);
    for (int64_t i = 0; i < own; i++) {
        if (!step_goes_on(step)) return false;
        copy_rows(p, passes->forward(model, step, i), rows, op.stride,
                  element_at(device, loss->embeddings, (op.first + i) * size));
    }
    step_all_gather(step, loss->tags, tag_bytes);
    step_all_gather(step, loss->embeddings, (size_t)(own * size) * device->element_size);
    clear_rows(device, loss->d_embeddings, op.stride, 0, own * rows);
    run_widths(loss, model, op, &scales, step);

    /* The last micro-batch goes first, since its activations are still there. */
    for (int64_t pass = 0, i = own - 1; pass < own; pass++, i--) {
        if (!step_begin_backward(model, step, pass)) return false;
        if (pass > 0) passes->forward(model, step, i);
        passes->backward(model, &scales, element_at(device, loss->d_embeddings, i * size));
    }
    return true;
}

void contrastive_loss_score(ContrastiveLoss *loss, const Model *model, const Samples *samples,
                            const void *embeddings, const LossScales *scales) {
    Contrastive op = loss->op;
    op.batch = samples->count;
    op.end = 1;
    op.embeddings = embeddings;
    upload_tags(loss, model->parameters.device, &op, samples);
    run_widths(loss, model, op, scales, NULL);
}
