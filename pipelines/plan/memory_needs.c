#include "pipelines/plan/memory_needs.h"

#include "common/base/process.h"
#include "common/checkpoint/checkpoint_copy.h"
#include "common/run/role_device.h"
#include "pipelines/plan/gpus.h"
#include "pipelines/plan/placement.h"
#include "pipelines/plan/step.h"

#include <math.h>

/* Allowances on a GPU: for kernels that are loaded at first use, for a process's context, and for
 * NCCL, which takes from 0.5 GB up to this. */
static const double kernel_bytes = 256e6, context_bytes = 600e6, nccl_bytes = 1.6e9;

/* The shares of a card's and of a host's memory that are taken to be free at every start. */
static const double card_share = 0.95, host_shares[] = {[ROOM_TOTAL] = 0.9, [ROOM_AMPLE] = 0.75};

/* Measuring a model needs only the kind of device and its precision. */
static void plan_for_gpu(Host *host, DeviceMemory *place, DeviceOptions options) {
    const Precision named = precision_named(options.precision);
    const double bytes = host->checks->gpu_bytes;
    /* The trainer's name for the CPU stays when the evaluator joins it there. */
    if (host->planned.is_gpu) options.cpu_setting = host->planned.cpu_setting;
    host->planned = (Device){.is_gpu = true,
                             .precision = named == PRECISION_AUTO ? PRECISION_BF16 : named,
                             .cpu_setting = options.cpu_setting};
    host->planned.element_size = precision_size(host->planned.precision);
    snprintf(host->planned.name, sizeof host->planned.name, "a GPU of %g GB", bytes / 1e9);
    *place = (DeviceMemory){
        .device = &host->planned, .free = fmax(0, bytes - context_bytes), .total = bytes};
}

bool host_open_device(Host *host, DeviceMemory *place, DeviceOptions options, Error *error) {
    if (host->checks->gpu_bytes > 0 && strcmp(options.device, "cpu") != 0) {
        plan_for_gpu(host, place, options);
        return true;
    }
    options.threads = 1;
    options.unchecked = true;
    Device *device = place->device = device_from_options(options, error);
    if (!device || !device->is_gpu) return device != NULL;
    /* An integrated GPU counts the page cache as taken. */
    place->free = device->integrated ? host->host_free : (double)device->ops->free_memory(device);
    place->total = (double)device->memory;
    return true;
}

/* Not by its address, since the advice tries copies of a host. */
static bool is_planned(const Host *host, const Device *device) {
    return host->checks->gpu_bytes > 0 && device && device->is_gpu;
}

void host_close_device(const Host *host, const DeviceMemory *place) {
    if (!is_planned(host, place->device)) device_close(place->device);
}

int64_t largest_batch(const Config *config) {
    const int64_t most = MAX_BATCH_TOKENS / (config->data.seq_len * sample_sequences(config));
    return most < MOST_BATCH ? most : MOST_BATCH;
}

typedef struct {
    double arena; /* infinite if it cannot be addressed */
    ParameterBytes bytes;
    int64_t trainable, frozen, saved;
} ModelSize;

static ModelSize measure(const Checks *c, Device *device, Workload workload) {
    SCOPED(model_destroy) Model model = {0};
    Error ignored;
    const bool measured = model_measure(&model, device, &c->model, &workload, &ignored);
    return (ModelSize){.arena = measured ? (double)model.arena.used : INFINITY,
                       .bytes = model.bytes,
                       .trainable = model.layout.parameters,
                       .frozen = model.layout.frozen,
                       .saved = layout_saved_end(&model.layout)};
}

/* Validation with no store of its own is taken to be like the training data. */
static BatchSize batch_size_of(const Checks *c, int split, int64_t samples) {
    const DataSummary *data = &c->splits[split].summary;
    if (data->holdout.samples == 0) data = &c->splits[TRAIN].summary;
    BatchSize size = batch_size_for(&c->config, data, samples, split == TRAIN);
    if (split == VAL) size.most_tokens = size.usual_tokens;
    return size;
}

/* Ranks write unequal files, whatever the split. Past the first few, they are taken to be alike. */
static void measure_copies(Host *host) {
    enum { MEASURED_RANKS = 16 };
    const Checks *c = host->checks;
    const Config config = with_batch(&c->config, 1, false);
    const int64_t measured = host->ranks < MEASURED_RANKS ? host->ranks : MEASURED_RANKS;
    Workload workload = trainer_workload(&config, batch_size_of(c, TRAIN, 1));
    for (; workload.rank < measured; workload.rank++) {
        SCOPED(model_destroy) Model model = {0};
        if (!model_measure(&model, host->trainer.device, &c->model, &workload, &(Error){0})) return;
        const double copy = (double)checkpoint_copy_bytes(&model, &config);
        host->largest_copy = fmax(host->largest_copy, copy);
        host->copies += copy * (double)host->ranks / (double)measured;
    }
}

bool host_open(Host *host, const Checks *c, Error *error) {
    const Config *config = &c->config;
    *host = (Host){.checks = c,
                   .host_free = (double)memory_available(),
                   .host_total = (double)memory_total(),
                   .ranks = ranks_here(c)};
    /* A run that only awaits its scores can do so on any machine. */
    const DeviceOptions trainer = is_trained(c)
                                      ? (DeviceOptions){.device = "cpu", .precision = "auto"}
                                      : trainer_device(config);
    if (!host_open_device(host, &host->trainer, trainer, error)) return false;
    measure_copies(host);
    return config->run.evaluators == 0 ||
           host_open_device(host, &host->evaluator, evaluator_device(config), error);
}

void host_close(const Host *host) {
    host_close_device(host, &host->evaluator);
    host_close_device(host, &host->trainer);
}

static Workload scoring_workload(const Checks *c, const Config *config) {
    Workload workload =
        evaluator_workload(config, batch_size_of(c, VAL, config_eval_batch(config)));
    workload.longest_choice = c->longest_choice;
    if (tasks_with_work(config) & TASK_SAMPLE) {
        /* A token has at least a byte. */
        workload.prompt = (int64_t)strlen(config->eval.prompt) + 1;
        workload.continuation = config->eval.tokens;
        if (workload.conversations) workload.prompt += c->splits[TRAIN].summary.chat.longest;
    }
    return workload;
}

/* What a role takes of the host's memory. An integrated GPU has no other. */
static double host_share(const Device *device, double on_cpu, double on_gpu) {
    if (!device || !device->is_gpu) return on_cpu;
    return device->integrated ? on_gpu : 0;
}

static double evaluators_on_gpu(const Config *config, const MemoryPlan *parts) {
    return parts->evaluators + (double)config->run.evaluators * context_bytes;
}

static bool shares_a_card(const Host *host, const Config *config) {
    const Device *scores = host->evaluator.device;
    return scores && scores->is_gpu &&
           (is_planned(host, scores) ||
            trainers_take(config, host->ranks, device_gpu(config->eval.device)));
}

static MemoryPlan parts_of(const Host *host, const Config *config) {
    const Checks *c = host->checks;
    Device *trains = host->trainer.device, *scores = host->evaluator.device;
    const BatchSize batch = batch_size_of(c, TRAIN, config->train.batch);
    /* Measured even with nothing left to train, for the model's size. */
    const ModelSize size = measure(c, trains, trainer_workload(config, batch));
    const double ranks = (double)host->ranks, evaluators = (double)config->run.evaluators,
                 weights = (double)size.saved * sizeof(float);
    MemoryPlan p = {.parameters = size.trainable + size.frozen,
                    .trainable = size.trainable,
                    .ranks = host->ranks,
                    .copies = host->copies,
                    .evaluates_on_gpu = scores && scores->is_gpu,
                    .host_free = host->host_free,
                    .gpu_free = host->trainer.free};
    if (host->ranks > 0)
        p.rank = (RankMemory){.arena = size.arena,
                              .weights = (double)size.bytes.weights,
                              .gradients = (double)size.bytes.gradients,
                              .optimizer = (double)size.bytes.optimizer,
                              .cuda = trains->is_gpu ? context_bytes + kernel_bytes : 0,
                              .nccl = trains->is_gpu && config->run.ranks > 1 ? nccl_bytes : 0,
                              .copy = host->largest_copy};
    if (scores) p.evaluators = evaluators * measure(c, scores, scoring_workload(c, config)).arena;

    /* Batches that wait, and weights on their way to an evaluator's GPU. */
    const int64_t ids = (sample_arrays(config) - ARRAY_TOKENS) * batch.usual_tokens;
    p.buffers = ranks * (double)prefetch_window(config) * (double)ids * sizeof(int32_t) +
                (p.evaluates_on_gpu ? evaluators * weights : 0);

    const double rank_on_gpu = p.rank.arena + p.rank.cuda + p.rank.nccl;
    p.card = rank_on_gpu + (shares_a_card(host, config) ? evaluators_on_gpu(config, &p) : 0);
    p.host = p.buffers + host_share(trains, ranks * p.rank.arena, ranks * rank_on_gpu) +
             host_share(scores, p.evaluators, evaluators_on_gpu(config, &p) + kernel_bytes);
    return p;
}

static void require(Needs *needs, const char *what, const Device *gpu, double needed,
                    double available) {
    if (needs->short_of || needed <= available) return;
    needs->short_of = what;
    needs->gpu = gpu;
    needs->needed = needed;
    needs->available = available;
}

Needs needs_of(const Host *host, const Config *config, Room room) {
    const Device *trains = host->trainer.device, *scores = host->evaluator.device;
    const bool has_card = trains->is_gpu && !trains->integrated, now = room == ROOM_FREE;
    Needs needs = {.parts = parts_of(host, config)};
    const MemoryPlan *p = &needs.parts;
    /* What is free was measured with one context there. */
    if (has_card)
        require(&needs, "the GPU's memory", trains, p->card - context_bytes,
                now ? host->trainer.free : card_share * host->trainer.total - context_bytes);
    /* The split makes no difference to these two where the trainer has a card. */
    if (now && p->evaluates_on_gpu && !shares_a_card(host, config) && !scores->integrated)
        require(&needs, "the evaluator's GPU", scores,
                evaluators_on_gpu(config, p) - context_bytes + kernel_bytes, host->evaluator.free);
    const int64_t async = config->checkpoint.async;
    const bool copies = async == true || (async == AUTO && room == ROOM_AMPLE);
    if (now ? !is_planned(host, trains) : !has_card)
        require(&needs, "memory", NULL, p->host + (copies ? p->copies : 0),
                now ? host->host_free : host_shares[room] * host->host_total);
    return needs;
}
