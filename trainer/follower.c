#include "trainer/follower.h"

#include "common/base/allocate.h"
#include "trainer/worker.h"

static bool run_commands(Worker *w, const Config *config, SampleBuffers *batches, Error *error) {
    int64_t unread = 0; /* the step whose result would show a failed device */
    for (StepCommand command; process_group_await_command(w->group, &command);) {
        if (command.kind == COMMAND_SAVE) {
            worker_follow_save(w);
            continue;
        }
        for (int64_t i = 0; i < config->train.accumulate; i++) {
            if (!process_group_receive_batch(w->group, &batches[i], error)) return false;
            w->batches[i] = samples_of(&batches[i], config->train.batch);
        }
        if (!worker_compute_gradient(w, &command, error)) return false;
        worker_update(w, &command);
        StepState result;
        if (unread > 0 && !stepper_result(&w->stepper, unread, &result, error)) return false;
        unread = command.step;
    }
    return true;
}

bool follower_run(const Role *role, ProcessGroup *group, Error *error) {
    const Config *config = &role->config;
    Worker w;
    SampleBuffers *batches = calloc((size_t)config->train.accumulate, sizeof *batches);
    const bool ready = worker_open(&w, role, group, error) && (batches || FAIL_MEMORY(error));
    Progress progress;
    /* The first rank reports what goes wrong at the start. */
    const bool ok = !worker_sync_ranks(&w, ready, &progress, error) || !ready ||
                    run_commands(&w, config, batches, error);
    for (int64_t i = 0; batches && i < config->train.accumulate; i++) samples_free(&batches[i]);
    free(batches);
    worker_close(&w);
    return ok;
}
