#include "evaluator/commands/loaded_model.h"

#include "common/checkpoint/pooling.h"

bool loaded_model_find(LoadedModel *l, const char *name, Error *error) {
    if (!model_open_named(&l->stored, name, error)) return false;
    l->stored.pooling_name = l->pooling_name;
    l->stored.prompt_name = l->prompt_name;
    return l->stored.config.objective->is_encoder || !(l->pooling_name || l->prompt_name) ||
           FAIL(error, BAD_INPUT,
                "%s is a language model, and --pooling and --prompt-name are for sentence encoders",
                l->stored.name.text);
}

bool loaded_model_open(LoadedModel *l, const char *name, bool encoder, Error *error) {
    if (!loaded_model_find(l, name, error)) return false;
    if (l->stored.config.objective->is_encoder == encoder)
        return model_require_tokenizer(&l->stored, error);
    return FAIL(error, BAD_INPUT, "%s is %s", l->stored.name.text,
                !encoder ? "a sentence encoder, which writes no text; see 'millrace embed'"
                         : "a language model, not a sentence encoder; see 'millrace sample'");
}

bool loaded_model_start(LoadedModel *l, const Workload *workload, Error *error) {
    if (l->stored.config.objective->is_encoder) pooling_print_note(&l->stored);
    if (!l->device_options.precision) l->device_options.precision = "fp32";
    l->device = device_from_options(l->device_options, error);
    if (l->device && *l->device->warning) say("warning: %s", l->device->warning);
    return l->device && model_create(&l->model, l->device, &l->stored.config, workload, error) &&
           model_read_weights(&l->stored, &l->model, error);
}

void loaded_model_close(LoadedModel *l) {
    model_destroy(&l->model);
    device_close(l->device);
    model_files_close(&l->stored);
}
