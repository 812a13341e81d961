#include "trainer/worker.h"

#include "common/run/role_device.h"
#include "kernels/heartbeat.h"
#include "kernels/plain.h"
#include "kernels/warning.h"

static Device *open_device(const Role *role, const World *world, Error *error) {
    Compute compute = trainer_compute(&role->config);
    Path numbered;
    if (world) compute.sharers = world->local_ranks;
    const int first = device_gpu(compute.device);
    if (world && role->plan.on_gpu && first >= 0) {
        numbered = path_format("cuda:%d", first + world->local_rank);
        compute.device = numbered.text;
    }
    return compute_open(compute, error);
}

bool worker_open(Worker *w, const Role *role, Team *team, Error *error) {
    const Config *config = &role->config;
    const Purpose purpose = trainer_purpose(config, role->plan.pairs);
    const int ranks = team->world ? team->world->ranks : 1;
    *w = (Worker){team};
    if (ranks != config->run.ranks)
        return FAIL(error, BAD_INPUT,
                    "run.ranks is %d, and MPI knows of %d; is run.launcher from the MPI that "
                    "Millrace was built with?",
                    (int)config->run.ranks, ranks);
    w->device = open_device(role, team->world, error);
    if (w->device && role->plan.on_gpu && !w->device->discrete)
        return FAIL(error, FAILURE,
                    "the GPU that the run was planned for is gone; see what nvidia-smi says, or "
                    "set run.device=cpu");
    if (!w->device || !model_open(&w->setup, path_join(role->folder, SETUP_FOLDER).text, error))
        return false;
    if (w->setup.shape.family == FAMILY_MEXMA)
        w->setup.shape.mexma.head.init = init_named(config->model.head_init);
    return instance_create(&w->model, w->device, &w->setup.shape, &purpose, error);
}

void worker_close(Worker *w) {
    exchange_close(w->exchange);
    stepper_close(&w->stepper);
    instance_destroy(&w->model);
    model_close(&w->setup);
    device_close(w->device);
    memset(w, 0, sizeof *w);
}

/* Every rank updates its own copy of the weights, so all must use the same kernels. */
static void agree_on_kernels(const World *world, Device *device) {
    for (const FastKernel *k = fast_kernels; k < fast_kernels + FAST_KERNELS; k++) {
        const int without = world->least(device->plain & k->bit ? world->rank : world->ranks);
        if (without == world->ranks || device->plain & k->bit) continue;
        device->plain |= k->bit;
        warning_add(device->warning, "rank %d cannot use %s, so on every rank %s", without,
                    k->title, k->instead);
    }
}

bool worker_muster(Worker *w, bool ready, Error *error) {
    if (!team_agree(w->team, ready, error) || !ready) return false;
    if (!w->team->world) return true;
    agree_on_kernels(w->team->world, w->device);
    w->exchange = exchange_open(w->team->world, &w->model, error);
    return team_agree(w->team, w->exchange != NULL, error) &&
           team_agree(w->team, exchange_share(w->exchange, error), error);
}

void worker_accumulate(Worker *w, const Order *order, int64_t index, const Samples *samples) {
    const Config *config = w->stepper.config;
    const bool last = index == config->train.accumulate - 1;
    if (last) exchange_begin(w->exchange);
    stepper_accumulate(&w->stepper, samples, order->first_draw + index * config->train.batch,
                       &order->counts);
    if (last) exchange_end(w->exchange);
    pulse();
}

static bool take_orders(Worker *w, const Config *config, SampleBuffers *batches, Error *error) {
    int64_t unread = 0; /* the step whose result would show a failed device */
    for (Order order; team_await_order(w->team, &order); unread = order.step) {
        for (int64_t i = 0; i < config->train.accumulate; i++)
            if (!team_receive_batch(w->team, &batches[i], error)) return false;
        for (int64_t i = 0; i < config->train.accumulate; i++) {
            const Samples samples = samples_of(&batches[i], config->train.batch);
            worker_accumulate(w, &order, i, &samples);
        }
        stepper_update(&w->stepper, order.step, order.lr);
        StepState result;
        if (unread > 0 && !stepper_result(&w->stepper, unread, &result, error)) return false;
    }
    return true;
}

bool worker_follow(const Role *role, Team *team, Error *error) {
    const Config *config = &role->config;
    Worker w;
    SampleBuffers *batches = calloc((size_t)config->train.accumulate, sizeof *batches);
    const bool ready = worker_open(&w, role, team, error) && (batches || FAIL_MEMORY(error)) &&
                       stepper_open(&w.stepper, &w.model, config, (StepState){0}, error);
    /* The first rank reports what goes wrong at the start. */
    const bool ok =
        !worker_muster(&w, ready, error) || !ready || take_orders(&w, config, batches, error);
    for (int64_t i = 0; batches && i < config->train.accumulate; i++) samples_free(&batches[i]);
    free(batches);
    worker_close(&w);
    return ok;
}
