/* The evaluator: scores and samples the models that a trainer publishes, or one that a user names.
 */
#include "common/base/process.h"
#include "common/base/subcommand.h"
#include "common/checkpoint/model_load.h"
#include "common/run/data_hashes.h"
#include "common/run/role.h"
#include "common/run/role_device.h"
#include "evaluator/commands/commands.h"
#include "evaluator/eval_suite.h"
#include "evaluator/generation.h"
#include "evaluator/results.h"
#include "evaluator/subscriber.h"
#include <inttypes.h>

typedef struct {
    const Role *role;
    Device *device;
    Exam exam;
    Subscription subscription;
    double finished; /* the last evaluation; 0 before the first */
} Evaluator;

static bool measure(Evaluator *e, const Delivery *delivery, Instance *instance, Error *error) {
    const Config *config = &e->role->config;
    const Tokenizer *tokenizer = delivery->model.tokenizer;
    const bool sampling = (delivery->tasks & TASK_SAMPLE) && !config_is_mexma(config) &&
                          tokenizer && !tokenizer_is_for_sentences(tokenizer) &&
                          config->eval.tokens > 0;
    const Generation settings = {bytes_of(config->eval.prompt),
                                 true,
                                 config->eval.tokens,
                                 config->eval.temperature,
                                 config->eval.top_k,
                                 (uint64_t)config->run.seed,
                                 .ends_from = &delivery->model};
    const double start = clock_now();
    json_t *results = json_object();
    Buffer sample = {0};
    const bool ok = exam_take(&e->exam, delivery->tasks, &delivery->model, instance,
                              &(Pacer){e->role->metrics, delivery->step}, results, error) &&
                    (!sampling || generate(instance, tokenizer, &settings, &sample, error));
    e->subscription.last.value = exam_score(results);
    if (ok && delivery->again) {
        metrics_say(e->role->metrics, delivery->step,
                    "The evaluation has changed, and the former best, of step %s, now scores %.4f",
                    label_count(delivery->step).text, exam_score(results));
    } else if (ok) {
        const double now = clock_now();
        Message record = metrics_record(e->role->metrics, delivery->step);
        results_to_record(results, &record);
        if (sampling) message_put_text(&record, "sample", buffer_bytes(&sample));
        message_put_real(&record, "eval/seconds", now - start);
        message_put_real(&record, "eval/lag_s", now - delivery->written);
        if (e->finished > 0) message_put_real(&record, "eval/interval_s", now - e->finished);
        message_put_integer(&record, "memory/rss_bytes", memory_resident());
        metrics_send(e->role->metrics, &record);
        e->finished = now;
    }
    buffer_free(&sample);
    json_decref(results);
    /* Once the trainer has the score, these weights are not offered again. */
    return ok && metrics_secure(e->role->metrics, error);
}

static bool check_fit(const Shape *shape, const Config *config, Error *error) {
    return ((shape->family == FAMILY_MEXMA) == config_is_mexma(config) &&
            shape_vocab(shape) == config->model.vocab &&
            shape_context(shape) >= config->data.seq_len) ||
           FAIL(error, BAD_INPUT,
                "the trainer's model does not fit this evaluator's model.vocab and data.seq_len");
}

/* The model's memory is held only while it is being scored. */
static bool evaluate_next(Evaluator *e, Error *error) {
    Delivery delivery;
    Purpose purpose;
    Instance instance = {0};
    Model *model = &delivery.model;
    bool ok = subscription_next(&e->subscription, &delivery, error) &&
              check_fit(&model->shape, &e->role->config, error);
    ok = ok && model_parse_tokenizer(model, error) &&
         exam_purpose(&e->exam, model, &purpose, error) &&
         instance_create(&instance, e->device, &model->shape, &purpose, error) &&
         model_read_weights(model, &instance, error);
    for (int part = 0; part < PARTS; part++) buffer_free(&delivery.files[part]);
    ok = ok && measure(e, &delivery, &instance, error);
    e->subscription.last.step = delivery.step;
    e->subscription.last.weights = delivery.weights;
    e->subscription.last.tasks = delivery.tasks;
    instance_destroy(&instance);
    delivery_free(&delivery);
    return ok;
}

/* An evaluator that is restarted must score what the one before it did. */
static bool check_val_unchanged(const Role *role, Error *error) {
    Digests *then = digests_read(role->folder, error),
            *now = then ? digests_read(NULL, error) : NULL;
    DataMatch match = DATA_SAME;
    const bool ok =
        now && (!digests_lists(then, DATA_VAL) ||
                digests_compare(now, then, DATA_VAL, buffer_text(&role->plan.val), &match, error));
    digests_close(then);
    digests_close(now);
    return ok && (match == DATA_SAME ||
                  FAIL(error, BAD_INPUT, "data.val has changed while it was in use; run again"));
}

static bool serve(Role *role, Error *error) {
    const Config *config = &role->config;
    Evaluator e = {role, compute_open(evaluator_compute(config), error)};
    Subscription *s = &e.subscription;
    s->tasks =
        role->plan.guest ? tasks_of_guest(config) : tasks_of_evaluator(config, role->instance);
    snprintf(s->name.text, sizeof s->name.text, "evaluator-%" PRId64, role->instance);
    bool ok = e.device && check_val_unchanged(role, error) &&
              exam_open(&e.exam, config, s->tasks, buffer_text(&role->plan.train),
                        buffer_text(&role->plan.val), error) &&
              link_use(&s->link, &role->network, CHANNEL_WEIGHTS, 4, error);
    s->last = (Score){-1, .basis = e.exam.basis};
    s->metrics = role->plan.guest ? role->metrics : NULL;
    if (ok && *e.device->warning)
        metrics_say(role->metrics, 0, "warning: in the evaluator, %s", e.device->warning);
    while (ok) ok = evaluate_next(&e, error);
    link_close(&s->link);
    exam_close(&e.exam);
    device_close(e.device);
    return error->kind == STOPPED;
}

int main(int argc, char **argv) {
    static const Verb verbs[] = {{"eval", eval_command},
                                 {"sample", sample_command},
                                 {"embed", embed_command},
                                 {"xsim", xsim_command},
                                 {0}};
    int status;
    if (verb_run(verbs, argc, argv, &status)) return status;
    return role_main(ROLE_EVALUATOR, serve, argc, argv);
}
