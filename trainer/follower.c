#include "trainer/follower.h"

#include "trainer/distributed/step_agreement.h"
#include "trainer/distributed/watchdog.h"

typedef struct {
    Worker worker;
    Progress progress; /* at the start */
    StepAgreement *agreement;
    int64_t unread; /* the step whose result would show a failed device */
} Follower;

static bool follow_step(Follower *f, StepCommand *command, Error *error) {
    Worker *w = &f->worker;
    const StepOutcome outcome = agreement_reach(f->agreement, command, error);
    if (outcome != STEP_AGREED) return outcome == STEP_CALLED_OFF;
    if (!worker_compute_gradient(w, command, error)) return false;
    prefetcher_advance(w->prefetcher);
    worker_update(w, command);
    StepState result;
    if (f->unread > 0 && !stepper_result(&w->stepper, f->unread, &result, error)) return false;
    f->unread = command->step;
    return true;
}

static bool follow_commands(Follower *f, Error *error) {
    for (StepCommand command; process_group_await_command(f->worker.group, &command);) {
        if (command.kind == COMMAND_CONNECT)
            f->agreement = agreement_open(&f->worker, &f->progress, error);
        else if (command.kind == COMMAND_SAVE)
            worker_follow_save(&f->worker);
        else if (!follow_step(f, &command, error))
            return false;
    }
    return true;
}

bool follower_run(const Role *role, ProcessGroup *group, Error *error) {
    Follower f = {0};
    const bool ready = worker_open(&f.worker, role, group, error);
    /* The first rank reports what goes wrong at the start. */
    const bool ok =
        !worker_sync_ranks(&f.worker, ready, &f.progress, error) || follow_commands(&f, error);
    if (!ok) watchdog_fail(error);
    agreement_close(f.agreement);
    worker_close(&f.worker);
    return ok;
}
