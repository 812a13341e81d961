/* The evaluator: scores and samples the models that a trainer publishes, or one that a user names.
 */
#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/run/compute.h"
#include "common/run/role.h"
#include "evaluator/commands.h"
#include "evaluator/generation.h"
#include "evaluator/subscription.h"
#include "evaluator/validation.h"

#include <math.h>

typedef struct {
    const Role *role;
    Device *device;
    TokenStore store; /* empty without data.val */
    int64_t windows;  /* the most to score */
    Score score;
} Evaluator;

static bool measure(Evaluator *e, Instance *model, const Tokenizer *tokenizer, int64_t step,
                    Error *error) {
    const Config *config = &e->role->config;
    const bool validating = e->store.count > 0, sampling = tokenizer && config->eval.tokens > 0;
    Validation validation = {NAN, 0};
    Generation greedy = {bytes_of(config->eval.prompt), .lenient = true,
                         .tokens = config->eval.tokens};
    Buffer sample = {0};
    double start = clock_now();
    bool ok = (!validating ||
               validate(model, &e->store, config->data.seq_len, e->windows, &validation, error)) &&
              (!sampling || generate(model, tokenizer, &greedy, &sample, error));
    if (ok) {
        Message record = metrics_record(e->role->metrics, step);
        if (validating) {
            message_put_real(&record, "val/loss", validation.loss);
            message_put_real(&record, "val/perplexity", exp(validation.loss));
            message_put_integer(&record, "val/tokens", validation.tokens);
        }
        if (sampling) message_put_text(&record, "sample", buffer_bytes(&sample));
        message_put_real(&record, "eval/seconds", clock_now() - start);
        metrics_send(e->role->metrics, &record);
        e->score.value = validation.loss;
    }
    buffer_free(&sample);
    return ok;
}

/* The model's memory is held only while it is being scored. */
static bool evaluate_next(Evaluator *e, Link *link, Error *error) {
    const Config *config = &e->role->config;
    const Purpose purpose = evaluator_purpose(config);
    Delivery delivery;
    Instance model = {0};
    bool ok = subscription_next(link, &e->score, &delivery, error);
    const GptShape *shape = &delivery.model.shape;
    if (ok && (shape->vocab != config->model.vocab || shape->context < config->data.seq_len))
        ok = FAIL(error, BAD_INPUT,
                  "the trainer's model does not fit this evaluator's model.vocab and data.seq_len");
    if (ok && delivery.skipped > 0)
        metrics_say(e->role->metrics, delivery.step,
                    "The evaluator fell behind, and skipped %s to reach step %s",
                    label_count(delivery.skipped).text, label_count(delivery.step).text);
    ok = ok && instance_create(&model, e->device, shape, &purpose, error) &&
         model_read_weights(&delivery.model, &model.gpt, error);
    buffer_free(&delivery.files[MODEL_WEIGHTS]);
    ok = ok && measure(e, &model, delivery.model.tokenizer, delivery.step, error);
    e->score.step = delivery.step;
    e->score.weights = delivery.weights;
    instance_destroy(&model);
    delivery_free(&delivery);
    return ok;
}

static bool serve(Role *role, Error *error) {
    const Config *config = &role->config;
    Evaluator e = {role, compute_open(evaluator_compute(config), error), .score.step = -1};
    Link link = {0};
    bool ok =
        e.device &&
        (!*role->plan.val.text || store_open(&e.store, role->plan.val.text, config->data.seq_len,
                                             config->model.vocab, error)) &&
        link_connect(&link, &role->network, "weights", 4, error);
    if (ok && e.store.count > 0) {
        e.windows = store_windows(&e.store, config->data.seq_len);
        if (config->eval.batches != AUTO && config->eval.batches * config->train.batch < e.windows)
            e.windows = config->eval.batches * config->train.batch;
        e.score.basis = random_at(hash_fingerprint(&e.store.file), (uint64_t)e.windows);
    }
    if (ok && *e.device->warning)
        metrics_say(role->metrics, 0, "warning: in the evaluator, %s", e.device->warning);
    while (ok) ok = evaluate_next(&e, &link, error);
    link_close(&link);
    store_close(&e.store);
    device_close(e.device);
    return error->kind == STOPPED;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        bool (*run)(int argc, char **argv, Error *error);
    } commands[] = {{"eval", eval_command}, {"sample", sample_command}};

    Error error;
    for (size_t i = 0; argc > 1 && i < LENGTH(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1, &error) ? 0 : error_report(&error);
    return role_main("evaluator", serve, argc, argv);
}
