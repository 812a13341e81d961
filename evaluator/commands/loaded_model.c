#include "evaluator/commands/loaded_model.h"

bool loaded_open(Loaded *l, const char *name, Family family, Error *error) {
    if (!model_open_named(&l->model, name, error)) return false;
    if (l->model.shape.family == family) return model_require_tokenizer(&l->model, error);
    return FAIL(error, BAD_INPUT, "%s is %s", l->model.name.text,
                family == FAMILY_GPT
                    ? "a sentence encoder, which writes no text; see 'millrace embed'"
                    : "a language model, not a sentence encoder; see 'millrace sample'");
}

bool loaded_start(Loaded *l, const Purpose *purpose, Error *error) {
    l->device = compute_open(l->compute, error);
    if (l->device && *l->device->warning) say("warning: %s", l->device->warning);
    return l->device && instance_create(&l->instance, l->device, &l->model.shape, purpose, error) &&
           model_read_weights(&l->model, &l->instance, error);
}

void loaded_close(Loaded *l) {
    instance_destroy(&l->instance);
    device_close(l->device);
    model_close(&l->model);
}
