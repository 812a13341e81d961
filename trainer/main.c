/* The trainer: pulls batches, steps, saves, and ends once its last weights have been scored. */
#include "trainer/loop.h"

static bool finish(Trainer *t, Error *error) {
    const Role *role = t->role;
    const int64_t step = t->progress.step;
    Path final = path_join(role->folder, "final");
    bool scored = publisher_drain(t->publisher, INT64_MAX, error);
    if (!scored && error->kind == STOPPED) {
        link_remove(final.text);
        trainer_say_stopped(t);
        return false;
    }
    if (!link_replace(final.text, checkpoint_name((CheckpointId){step, true}).text, error))
        return false;
    if (scored)
        metrics_say(role->metrics, step, "Done: the model is in %s", path_short(final.text));
    return scored;
}

static bool train(Role *role, Error *error) {
    Trainer trainer;
    bool ok = trainer_open(&trainer, role, error) && trainer_loop(&trainer, error) &&
              finish(&trainer, error);
    trainer_close(&trainer);
    return ok;
}

int main(int argc, char **argv) {
    return role_main("trainer", train, argc, argv);
}
