#include "evaluator/commands/eval_prompts.h"

#include "common/data/formats/pair_settings.h"

static bool add_named_prompt(PairSettings *s, const ModelFiles *model, Error *error) {
    return pair_settings_add_prompt(s, 0, model, model->prompt_name, error) &&
           pair_settings_add_prompt(s, 1, model, model->prompt_name, error);
}

static bool set_up_raw(RawData *raw, const ModelFiles *model, const ModelFiles *teacher,
                       const Config *c, bool named, Error *error) {
    const char *column = c->data.negative_column;
    PairSettings settings = {0};
    if (!(named && model->prompt_name ? add_named_prompt(&settings, model, error)
                                      : pair_settings_add_prompts(&settings, model, c, error)) ||
        (c->data.holdout > 0 && *column &&
         !pair_settings_add_negatives(&settings, column, raw->files.options.fields, error)) ||
        (teacher->json &&
         !pair_settings_add_teacher(&settings, teacher, side_named(c->train.teacher_side), error)))
        return false;
    raw_set_pairs(raw, &settings);
    return true;
}

bool eval_prompts_choose(RawData *raw, const ModelFiles *model, const ModelFiles *teacher,
                         Config *c, bool named, Error *error) {
    return (!raw->format || set_up_raw(raw, model, teacher, c, named, error)) &&
           (!model->prompt_name || (config_set(c, "data.src_prompt", NULL, error) &&
                                    config_set(c, "data.trg_prompt", NULL, error)));
}

bool eval_prompts_check(const PairSummary *store, const ModelFiles *model, const Config *c,
                        Error *error) {
    PairSettings wanted = {0};
    if (!(model->prompt_name ? has_prompts(&store->columns) : names_prompts(c))) return true;
    return (model->prompt_name ? add_named_prompt(&wanted, model, error)
                               : pair_settings_add_prompts(&wanted, model, c, error)) &&
           (pair_prompts_check(&store->columns, &wanted.columns, "the data", error) ||
            FAIL(error, BAD_INPUT, "%s with --data", error->message));
}
