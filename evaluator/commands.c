#include "evaluator/commands.h"

#include "common/base/options.h"
#include "common/checkpoint/model.h"
#include "common/run/compute.h"
#include "common/run/plan.h"
#include "common/store/corpus.h"
#include "evaluator/generation.h"
#include "evaluator/validation.h"

#include <math.h>
#include <unistd.h>

typedef struct {
    Compute compute;
    Model model;
    Device *device;
    Instance instance;
} Loaded;

/* fp32 unless asked, so that a model scores the same on any device. */
static const Compute default_compute = {"auto", "fp32", AUTO};

// clang-format off
#define DEVICE_OPTIONS(c) \
    {"device", "NAME", "auto, cpu, cuda or cuda:N (auto)", .text = &(c).device}, \
    {"precision", "NAME", "fp32, or on a GPU tf32, bf16 or fp16 (fp32)", .text = &(c).precision}, \
    {"threads", "N", "CPU threads (one per core)", .integer = &(c).threads, .min = 1, .max = 1024}
// clang-format on

static bool load(Loaded *l, const Purpose *purpose, Error *error) {
    l->device = compute_open(l->compute, error);
    if (l->device && *l->device->warning) say("warning: %s", l->device->warning);
    return l->device && instance_create(&l->instance, l->device, &l->model.shape, purpose, error) &&
           model_read_weights(&l->model, &l->instance.gpt, error);
}

static void unload(Loaded *l) {
    instance_destroy(&l->instance);
    device_close(l->device);
    model_close(&l->model);
}

static bool require_tokenizer(const Model *model, Error *error) {
    return model->tokenizer ||
           FAIL(error, BAD_INPUT,
                "%s has no character tokenizer, so it can only be given .bin token files",
                model->name.text);
}

/* The data.val of the run that made the model. */
static bool default_data(const char *folder, Path *data, Error *error) {
    Path pipeline = path_join(folder, PIPELINE_FILE);
    Config config;
    bool ok = config_load(&config, path_exists(pipeline.text) ? pipeline.text : NULL, error);
    if (ok) *data = path_format("%s", config.data.val);
    config_free(&config);
    return ok && (*data->text || FAIL(error, BAD_INPUT,
                                      "%s was not trained with a data.val; give --data", folder));
}

static bool open_text(TokenStore *store, const Model *model, const char *path, int64_t seq_len,
                      Error *error) {
    Path folder = path_join(path_temporary(), "millrace-XXXXXX");
    if (!mkdtemp(folder.text)) return FAIL_ERRNO(error, FAILURE, "%s", folder.text);
    Path tokens = path_join(folder.text, "tokens.bin");
    Corpus corpus = {0};
    int64_t count = 0;
    bool ok = corpus_open(&corpus, &path, 1, error) && require_tokenizer(model, error) &&
              corpus_count(&corpus, model->tokenizer, &count, error) &&
              store_check_length(path, count, seq_len, error) &&
              corpus_write(&corpus, model->tokenizer, count, tokens.text, NULL, error) &&
              store_open(store, tokens.text, seq_len, model->shape.vocab, error);
    corpus_close(&corpus);
    tree_remove(folder.text);
    return ok;
}

static bool open_data(TokenStore *store, const Model *model, const char *path, int64_t seq_len,
                      Error *error) {
    if (!store_is_tokens(path)) return open_text(store, model, path, seq_len, error);
    Tokenizer *beside = NULL;
    bool ok = store_open(store, path, seq_len, model->shape.vocab, error) &&
              tokenizer_beside(&beside, path, error) &&
              model_check_tokenizer(model, beside, path, error);
    tokenizer_destroy(beside);
    return ok;
}

static json_t *finite_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static bool print_scores(const Validation *v, Error *error) {
    json_t *scores = json_pack("{so so sI}", "val/loss", finite_or_null(v->loss), "val/perplexity",
                               finite_or_null(exp(v->loss)), "val/tokens", (json_int_t)v->tokens);
    Buffer line = {0};
    json_append(&line, scores, 0);
    fputs(buffer_text(&line), stdout);
    bool ok = line.failed ? FAIL_MEMORY(error) : output_finish(error);
    buffer_free(&line);
    json_decref(scores);
    return ok;
}

static bool evaluate(Loaded *l, const char *folder, const char *given, int64_t seq_len,
                     Error *error) {
    Path data = path_format("%s", given ? given : "");
    if (!model_open_checked(&l->model, folder, error) ||
        (!given && !default_data(folder, &data, error)))
        return false;
    const GptShape *shape = &l->model.shape;
    if (seq_len == AUTO) seq_len = gpt_config_seq_len(l->model.config, shape);
    if (seq_len > shape->context)
        return FAIL(error, BAD_INPUT, "--seq-len %lld is longer than the model's context of %lld",
                    (long long)seq_len, (long long)shape->context);

    TokenStore store = {0};
    Validation result;
    bool ok = open_data(&store, &l->model, data.text, seq_len, error) &&
              load(l, &(Purpose){.score = true, .seq_len = seq_len}, error) &&
              validate(&l->instance, &store, seq_len, INT64_MAX, &result, error) &&
              print_scores(&result, error);
    store_close(&store);
    return ok;
}

bool eval_command(int argc, char **argv, Error *error) {
    Loaded loaded = {default_compute};
    const char *data = NULL;
    int64_t seq_len = AUTO;
    const Option options[] = {
        {"data", "PATH", "A .bin token file or UTF-8 text (the run's data.val)", .text = &data},
        {"seq-len", "N", "Targets per window (the trained length)", .integer = &seq_len, .min = 1,
         .max = 1 << 20},
        DEVICE_OPTIONS(loaded.compute),
        {0},
    };
    Command command = {"eval",
                       "MODEL [OPTION...]",
                       "Scores every whole window of the data, and prints one JSON object.",
                       options,
                       1,
                       1};
    bool ok = command_parse(&command, argc, argv, error) &&
              (command.helped || evaluate(&loaded, command.operands[0], data, seq_len, error));
    unload(&loaded);
    return ok;
}

static bool sample(Loaded *l, const char *folder, const Generation *settings, Error *error) {
    Buffer text = {0};
    bool ok = model_open_checked(&l->model, folder, error) && require_tokenizer(&l->model, error) &&
              load(l, &(Purpose){.generate = true}, error) &&
              generate(&l->instance, l->model.tokenizer, settings, &text, error);
    if (ok) putchar('\n');
    buffer_free(&text);
    return ok && output_finish(error);
}

bool sample_command(int argc, char **argv, Error *error) {
    Loaded loaded = {default_compute};
    Generation settings = {.tokens = 200, .stream = stdout};
    const char *prompt = "";
    int64_t seed = 1337;
    const Option options[] = {
        {"prompt", "TEXT", "What to continue (a new line)", .text = &prompt},
        {"tokens", "N", "How many to add (200)", .integer = &settings.tokens, .min = 0, .max = 1e8},
        {"temperature", "T", "Draw at this temperature, rather than greedily",
         .real = &settings.temperature, .min = 0, .max = 1e6},
        {"top-k", "K", "Draw among the K likeliest tokens only", .integer = &settings.top_k,
         .min = 1, .max = 1e9},
        {"seed", "N", "Decides the draws (1337)", .integer = &seed, .min = 0, .max = 1e15},
        DEVICE_OPTIONS(loaded.compute),
        {0},
    };
    Command command = {"sample",
                       "MODEL [--prompt TEXT] [OPTION...]",
                       "Prints the prompt and its continuation.",
                       options,
                       1,
                       1};
    bool ok = command_parse(&command, argc, argv, error);
    settings.prompt = bytes_of(prompt);
    settings.seed = (uint64_t)seed;
    ok = ok && (command.helped || sample(&loaded, command.operands[0], &settings, error));
    unload(&loaded);
    return ok;
}
