#include "common/run/teacher.h"

#include "common/base/hash.h"
#include "common/checkpoint/model_load.h"
#include "common/checkpoint/pooling.h"

static uint64_t hash_files(const ModelFiles *model, int first, int end, uint64_t hash) {
    for (int i = first; i < end; i++)
        if (model->files[i].bytes.data) hash = hash_bytes(model->files[i].bytes, hash);
    return hash;
}

bool teacher_open(ModelFiles *teacher, const char *name, uint64_t *fingerprint, Error *error) {
    if (!model_open_named(teacher, name, NULL, error)) return false;
    if (!teacher->config.objective->is_encoder)
        return FAIL(error, BAD_INPUT, "%s is a language model, not a sentence encoder",
                    teacher->name.text);
    if (!model_require_tokenizer(teacher, error) ||
        !pooling_skipped_tokens(teacher, "auto", &teacher->config.prompt_tokens[0], error) ||
        !model_fingerprint(teacher, fingerprint, error))
        return false;
    *fingerprint = hash_files(teacher, MODEL_MODULES, MODEL_TOKENIZER,
                              hash_files(teacher, PART_MODULES, PARTS, *fingerprint));
    return true;
}

bool teacher_open_planned(ModelFiles *teacher, const Plan *plan, Error *error) {
    uint64_t found;
    return !*plan->teacher.text ||
           (teacher_open(teacher, plan->teacher.text, &found, error) &&
            (found == plan->origin.teacher ||
             FAIL(error, BAD_INPUT, "%s has changed since the run began", teacher->name.text)));
}

bool model_join_run(ModelFiles *model, const ModelFiles *teacher, const Config *config,
                    Error *error) {
    objective_apply(&model->config, config);
    model->config.teacher = teacher->json ? &teacher->config : NULL;
    return pooling_count_prompts(model, config, error);
}

bool teacher_read_weights(const ModelFiles *teacher, const Model *student, Error *error) {
    return !student->teacher || model_read_weights(teacher, student->teacher, error);
}
