/* Whether the run fits in memory, and if not, what would. */
#include "common/base/process.h"
#include "common/data/formats/data_format.h"
#include "common/run/role_device.h"
#include "pipelines/plan/checks.h"
#include "pipelines/plan/gpus.h"

#include <math.h>

/* Keeps a micro-batch within one message. */
enum { MAX_BATCH_TOKENS = 1 << 22 };

/* Allowances on a GPU: for kernels that are loaded at first use, for a process's context, and for
 * NCCL, which takes from 0.5 GB up to this. */
static const double kernel_bytes = 256e6, context_bytes = 600e6, nccl_bytes = 1.6e9;

/* Where a role computes, and how much is free there; in bytes. */
typedef struct {
    Device *device;
    double free;
} DeviceMemory;

typedef struct {
    const Checks *checks;
    DeviceMemory trainer, evaluator; /* the evaluator's device is NULL without one */
    Device planned;                  /* stands in for a GPU of another machine */
    double host_free;
    int64_t ranks; /* on this machine */
} Host;

typedef struct {
    MemoryPlan parts;         /* with the copy that a background checkpoint would add */
    const char *short_of;     /* NULL if it fits */
    double needed, available; /* of that */
    const Device *gpu;        /* where that is a GPU's */
} Needs;

/* Measuring a model needs only the kind of device and its precision. */
static void plan_for_gpu(Host *m, DeviceMemory *place, DeviceOptions options) {
    const Precision named = precision_named(options.precision);
    m->planned = (Device){.is_gpu = true,
                          .precision = named == PRECISION_AUTO ? PRECISION_BF16 : named,
                          .cpu_setting = options.cpu_setting};
    m->planned.element_size = precision_size(m->planned.precision);
    snprintf(m->planned.name, sizeof m->planned.name, "a GPU of %g GB", m->checks->gpu_bytes / 1e9);
    *place = (DeviceMemory){.device = &m->planned,
                            .free = fmax(0, m->checks->gpu_bytes - context_bytes)};
}

static void close_place(const Host *m, const DeviceMemory *place) {
    if (place->device != &m->planned) device_close(place->device);
}

static bool open_place(Host *m, DeviceMemory *place, DeviceOptions device_options, Error *error) {
    if (m->checks->gpu_bytes > 0 && strcmp(device_options.device, "cpu") != 0) {
        plan_for_gpu(m, place, device_options);
        return true;
    }
    device_options.threads = 1;
    device_options.unchecked = true;
    place->device = device_from_options(device_options, error);
    Device *device = place->device;
    /* An integrated GPU counts the page cache as taken. */
    if (device && device->is_gpu)
        place->free =
            (double)(device->integrated ? memory_available() : device->ops->free_memory(device));
    return device != NULL;
}

static double arena_bytes(const Checks *c, Device *device, Workload workload, Layout *sizes) {
    SCOPED(model_destroy) Model model = {0};
    Error ignored;
    double bytes = model_measure(&model, device, &c->model, &workload, &ignored)
                       ? (double)model.arena.used
                       : INFINITY;
    *sizes = model.layout;
    sizes->first = sizes->last = NULL;
    return bytes;
}

static void require(Needs *needs, const char *what, const Device *gpu, double needed,
                    double available) {
    if (needs->short_of || needed <= available) return;
    needs->short_of = what;
    needs->gpu = gpu;
    needs->needed = needed;
    needs->available = available;
}

/* Validation with no store of its own is taken to be like the training data. */
static BatchSize batch_size_of(const Checks *c, int split, int64_t samples) {
    const DataSummary *data = &c->splits[split].summary;
    if (data->holdout.samples == 0) data = &c->splits[TRAIN].summary;
    BatchSize size = batch_size_for(&c->config, data, samples, split == TRAIN);
    if (split == VAL) size.most_tokens = size.usual_tokens;
    return size;
}

static Workload scoring_workload(const Checks *c, int64_t batch) {
    Workload workload = evaluator_workload(&c->config, batch_size_of(c, VAL, batch));
    workload.longest_choice = c->longest_choice;
    if (tasks_with_work(&c->config) & TASK_SAMPLE) {
        /* A token has at least a byte. */
        workload.prompt = (int64_t)strlen(c->config.eval.prompt) + 1;
        workload.continuation = c->config.eval.tokens;
        if (workload.conversations) workload.prompt += c->splits[TRAIN].summary.chat.longest;
    }
    return workload;
}

/* What a role takes of the host's memory. An integrated GPU has no other. */
static double host_share(const Device *device, double on_cpu, double on_gpu) {
    if (!device || !device->is_gpu) return on_cpu;
    return device->integrated ? on_gpu : 0;
}

static Needs needs_at(const Host *m, int64_t batch) {
    const Config *config = &m->checks->config;
    Device *trains = m->trainer.device, *scores = m->evaluator.device;
    const Workload workload = trainer_workload(config, batch_size_of(m->checks, TRAIN, batch));
    Layout sizes = {0};
    /* Measured even with nothing left to train, for the model's size. */
    const double measured = arena_bytes(m->checks, trains, workload, &sizes),
                 trainer = m->ranks > 0 ? measured : 0;
    const int64_t trainable = sizes.parameters, parameters = trainable + sizes.frozen;
    const double ranks = (double)m->ranks, evaluators = (double)config->run.evaluators;
    double evaluator = scores ? evaluators * arena_bytes(m->checks, scores,
                                                         scoring_workload(m->checks, batch), &sizes)
                              : 0;
    const double weights = (double)layout_saved_end(&sizes) * sizeof(float);
    const int64_t ids = (sample_arrays(config) - ARRAY_TOKENS) * workload.batch.usual_tokens;
    const bool scores_on_gpu = scores && scores->is_gpu;
    /* Batches that wait, and weights on their way to an evaluator's GPU. */
    double buffers = (double)prefetch_window(config) * (double)ids * sizeof(int32_t) +
                     (scores_on_gpu ? evaluators * weights : 0);

    const bool shared =
        scores_on_gpu &&
        (scores == &m->planned || trainers_take(config, m->ranks, device_gpu(config->eval.device)));
    const double rank_on_gpu = trainer + kernel_bytes + (config->run.ranks > 1 ? nccl_bytes : 0),
                 evaluators_on_gpu = evaluator + evaluators * context_bytes;
    const double host = buffers +
                        host_share(trains, ranks * trainer, ranks * (rank_on_gpu + context_bytes)) +
                        host_share(scores, evaluator, evaluators_on_gpu + kernel_bytes);
    const double copy = m->ranks > 0 ? 3 * weights : 0;
    Needs needs = {.parts = {.parameters = parameters,
                             .trainable = trainable,
                             .trainers = ranks * trainer,
                             .evaluators = evaluator,
                             .buffers = buffers,
                             .copy = copy,
                             .rank = trainer,
                             .host = host,
                             .host_free = m->host_free,
                             .gpu_free = m->trainer.free}};
    if (trains->is_gpu && !trains->integrated)
        require(&needs, "the GPU's memory", trains, rank_on_gpu + (shared ? evaluators_on_gpu : 0),
                m->trainer.free);
    /* What is free was measured with one context there. */
    if (scores_on_gpu && !shared && !scores->integrated)
        require(&needs, "the evaluator's GPU", scores,
                evaluators_on_gpu - context_bytes + kernel_bytes, m->evaluator.free);
    if (trains != &m->planned)
        require(&needs, "memory", NULL, host + (config->checkpoint.async == true ? copy : 0),
                m->host_free);
    return needs;
}

static bool refuse(const Host *m, const Needs *needs, Error *error) {
    int64_t fits = 0;
    for (int64_t too_many = m->checks->config.train.batch; too_many - fits > 1;) {
        int64_t middle = (fits + too_many) / 2;
        *(needs_at(m, middle).short_of ? &too_many : &fits) = middle;
    }
    const Label advice =
        fits > 0
            ? label_format("train.batch=%lld would fit, and train.accumulate can make up the rest",
                           (long long)fits)
            : label_format("no batch size would fit, so shrink the model or data.seq_len%s",
                           m->evaluator.device && m->checks->config.lora.rank > 0
                               ? ", or set run.evaluators=0"
                               : "");
    const Config *config = &m->checks->config;
    const bool may_freeze = m->checks->base.json && config->lora.rank <= 0;
    const Label without = needs->gpu
                              ? label_format("; %s does without the GPU", needs->gpu->cpu_setting)
                              : (Label){0};
    return FAIL(error, BAD_INPUT,
                "the model is too large for %s: the run needs %s, and %s is available; %s%s%s%s",
                needs->short_of, label_bytes((uint64_t)fmin(needs->needed, 1e19)).text,
                label_bytes((uint64_t)needs->available).text, advice.text,
                config->train.recompute ? "" : "; train.recompute=true needs less",
                may_freeze ? "; LoRA, with lora.rank=16, needs far less" : "", without.text);
}

static void adopt(Checks *c, const Device *device, MemoryPlan parts) {
    const int64_t async = c->config.checkpoint.async;
    c->plan.on_gpu = device->is_gpu;
    c->plan.async = async == AUTO ? parts.host + parts.copy < 0.8 * parts.host_free : async != 0;
    if (!c->plan.async) parts.copy = 0;
    parts.host += parts.copy;
    c->plan.planned_bytes =
        (int64_t)(parts.trainers + parts.evaluators + parts.buffers + parts.copy);
    snprintf(parts.device, sizeof parts.device, "%s, %s", device->name,
             precision_name(device->precision));
    c->memory = parts;
}

/* The evaluator has weights of its own. Where a GPU cannot hold them twice, auto is the CPU. */
static bool move_evaluator(Host *m, Checks *c, Error *error) {
    const DeviceMemory on_gpu = m->evaluator;
    if (!on_gpu.device || !on_gpu.device->is_gpu || strcmp(c->config.eval.device, "auto") != 0 ||
        !needs_at(m, 1).gpu)
        return true;
    const bool ok =
        open_place(m, &m->evaluator, (DeviceOptions){.device = "cpu", .precision = "auto"}, error);
    const bool helps = ok && !needs_at(m, 1).gpu;
    close_place(m, helps ? &on_gpu : &m->evaluator);
    if (!helps) {
        m->evaluator = on_gpu;
        return ok;
    }
    buffer_printf(&c->notes,
                  "note: eval.device is cpu, since the GPU cannot hold the model twice; "
                  "another GPU would be far faster, and run.evaluators=0 scores nothing\n");
    return config_set_text(&c->config.eval.device, "cpu", error);
}

bool check_memory(Checks *c, Error *error) {
    const Config *config = &c->config;
    Host m = {.checks = c, .host_free = (double)memory_available(), .ranks = ranks_here(c)};
    /* A run that only awaits its scores can do so on any machine. */
    const DeviceOptions trainer = is_trained(c)
                                      ? (DeviceOptions){.device = "cpu", .precision = "auto"}
                                      : trainer_device(config);
    bool ok = open_place(&m, &m.trainer, trainer, error) &&
              (config->run.evaluators == 0 ||
               open_place(&m, &m.evaluator, evaluator_device(config), error)) &&
              move_evaluator(&m, c, error);
    if (ok) {
        Needs needs = needs_at(&m, config->train.batch);
        ok = !needs.short_of || refuse(&m, &needs, error);
        if (ok) adopt(c, m.trainer.device, needs.parts);
    }
    close_place(&m, &m.evaluator);
    close_place(&m, &m.trainer);

    const int64_t batch_tokens =
        config->train.batch * config->data.seq_len * sample_sequences(config);
    return ok && (batch_tokens <= MAX_BATCH_TOKENS ||
                  FAIL(error, BAD_INPUT,
                       "train.batch x data.seq_len is %s tokens, and may be at most %s; use "
                       "train.accumulate",
                       label_count(batch_tokens).text, label_count(MAX_BATCH_TOKENS).text));
}
