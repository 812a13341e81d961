/* The trainer: pulls batches, steps, saves, and ends once its last weights have been scored. */
#include "common/base/process.h"
#include "common/run/rank_report.h"
#include "trainer/distributed/platform.h"
#include "trainer/distributed/watchdog.h"
#include "trainer/follower.h"
#include "trainer/join_server.h"
#include "trainer/trainer.h"

#include <stdlib.h>

static ProcessGroup group;

static bool finish(Trainer *t, Error *error) {
    const Role *role = t->role;
    const int64_t step = t->progress.step;
    trainer_release(t);
    const bool scored = publisher_drain(t->publisher, step, error);
    if (!scored && error->kind == STOPPED) {
        trainer_say_stopped(t);
        return false;
    }
    if (!publisher_check(t->publisher, error) || !manager_finish(t->manager, step, error))
        return false;
    if (scored)
        metrics_say(role->metrics, step, "Done: the model is in %s",
                    path_short(path_join(role->folder, "final").text));
    return scored;
}

/* A logger that has yet to join can do so only while the join server is open. */
static bool await_logger(const Trainer *t, Error *error) {
    for (const double deadline = clock_now() + LOGGER_PATIENCE;
         !(metrics_delivered(t->role->metrics) && publisher_all_logged(t->publisher)) &&
         !stop_requested();) {
        if (clock_now() > deadline) return metrics_refuse_silence(LOGGER_PATIENCE, error);

        clock_sleep(0.002);
    }
    return publisher_check(t->publisher, error);
}

static bool train(Role *role, Error *error) {
    if (role->instance > 0) return follower_run(role, &group, error);
    DataHasher *hasher = hasher_open(role, error);
    JoinServer *server = hasher ? join_server_open(role, hasher_digests(hasher), error) : NULL;
    bool ok = server != NULL;
    if (ok) {
        Trainer trainer;
        ok = trainer_open(&trainer, role, &group, hasher, error) && trainer_loop(&trainer, error) &&
             finish(&trainer, error) && await_logger(&trainer, error);
        trainer_close(&trainer);
    }
    join_server_close(server, ok);
    hasher_close(hasher);
    return ok;
}

/* `millrace-trainer rank RUN_FOLDER HANG_TIMEOUT WAIT_TIMEOUT`, under a rank's monitor. MPI's
 * launcher takes any failure for a crash, so the first rank reports its status, and all end well
 * together. */
static int serve_as_rank(char **argv) {
    Error error;
    Path run;
    if (!path_pin(argv[2], &run, &error) || !platform_prepare(&error) ||
        !watchdog_start(strtoll(argv[3], NULL, 10), strtoll(argv[4], NULL, 10), &error) ||
        !process_group_open(&group, &error)) {
        rank_report_error(&error);
        return (int)error.kind;
    }
    const int rank = process_group_rank(&group);
    rank_report_as(rank);
    rank_report(RANK_JOINED, 0, "%s", "");
    watchdog_watch(group.comm);
    platform_agree_on_isa(group.comm);

    char serve[] = "serve";
    Label instance = label_real(rank);
    const int status =
        role_main(ROLE_TRAINER, train, 4, (char *[]){argv[0], serve, run.text, instance.text});
    if (rank > 0 && status != 0) return status;
    if (rank == 0) {
        rank_report(RANK_ENDED, status, "%s", "");
        process_group_shut_down(&group);
    }
    watchdog_leave();
    process_group_close(&group);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 5 && strcmp(argv[1], "rank") == 0) return serve_as_rank(argv);
    return role_main(ROLE_TRAINER, train, argc, argv);
}
