#include "common/checkpoint/pooling.h"

#include "common/checkpoint/config_json.h"
#include "common/checkpoint/vector_modules.h"
#include "common/tokenizer/settings.h"

#define MODULE(name) "sentence_transformers.models." name

/* Older files have a switch for each mode, and newer ones name them. */
static const struct {
    const char *name, *key;
} modes[POOLING_MODES] = {
    [POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
    [POOL_MAX] = {"max", "pooling_mode_max_tokens"},
    [POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [POOL_MEAN_SQRT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [POOL_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
};

static bool add_mode(Pooling *p, const char *name, Error *error) {
    for (PoolingMode mode = 0; name && mode < POOLING_MODES && p->mode_count < POOLING_MODES;
         mode++) {
        if (strcmp(name, modes[mode].name) != 0) continue;
        p->modes[p->mode_count++] = mode;
        return true;
    }
    return FAIL(error, BAD_INPUT,
                "the pooling is '%s', but must be cls, max, mean, mean_sqrt_len_tokens, "
                "weightedmean or lasttoken",
                name ? name : "");
}

static bool read_modes(Pooling *p, const json_t *config, Error *error) {
    const json_t *named = json_given(config, "pooling_mode");
    bool ok = !named || json_is_array(named) || add_mode(p, json_string_value(named), error), on;
    for (size_t i = 0; ok && i < json_array_size(named); i++)
        ok = add_mode(p, json_string_value(json_array_get(named, i)), error);
    for (PoolingMode mode = 0; ok && !named && mode < POOLING_MODES; mode++)
        if ((ok = json_read_boolean(config, modes[mode].key, false, &on, error)) && on)
            p->modes[p->mode_count++] = mode;
    if (p->mode_count == 0) p->modes[p->mode_count++] = POOL_MEAN;
    if (!ok || !json_read_boolean(config, "include_prompt", true, &on, error)) return false;
    p->skips_prompt = !on;
    return true;
}

static bool read_declared_modes(Pooling *p, const ModelFiles *model, const json_t *modules,
                                Error *error) {
    const json_t *encoder = json_array_get(modules, 0), *pooling = json_array_get(modules, 1);
    if (!module_is(encoder, "Transformer") || *json_get_text(encoder, "path") ||
        !module_is(pooling, "Pooling") || strcmp(json_get_text(pooling, "path"), "1_Pooling") != 0)
        return FAIL(error, BAD_INPUT,
                    "%s: the first two modules must be a Transformer in the folder itself and a "
                    "Pooling in 1_Pooling, not '%s' and '%s'",
                    model_file_name(model, MODEL_MODULES).text, json_get_text(encoder, "type"),
                    json_get_text(pooling, "type"));
    json_auto_t *config = module_file_parse(model, MODEL_POOLING, error);
    return config && (read_modes(p, config, error) ||
                      FAIL_WITHIN(error, "%s", model_file_name(model, MODEL_POOLING).text));
}

typedef bool ConfigReader(Pooling *p, const ModelFiles *model, const json_t *config, Error *error);

/* An absent file is read as an empty one. */
static bool read_config(Pooling *p, const ModelFiles *model, int file, ConfigReader *read,
                        Error *error) {
    const Path name = model_file_name(model, file);
    json_auto_t *config =
        settings_parse(model->files[file].bytes.data ? model->files[file].bytes : bytes_of("{}"),
                       name.text, error);
    return config && (read(p, model, config, error) || FAIL_WITHIN(error, "%s", name.text));
}

/* Leaves `longest` alone where no limit is stated. */
static bool read_limit(Pooling *p, const ModelFiles *model, const json_t *config, const char *key,
                       Error *error) {
    const json_t *stated = json_given(config, key);
    const double limit = json_get_real(config, key);
    const int64_t context = model->config.transformer.context;
    if (limit >= 3) p->longest = limit < (double)context ? (int64_t)limit : context;
    return !stated || json_is_number(stated) || json_refuse(stated, key, "a number", error);
}

static bool read_tokenizer_config(Pooling *p, const ModelFiles *model, const json_t *config,
                                  Error *error) {
    return read_limit(p, model, config, "model_max_length", error);
}

static bool read_encoder_config(Pooling *p, const ModelFiles *model, const json_t *config,
                                Error *error) {
    const json_t *task = json_given(config, "transformer_task");
    if (task && strcmp(json_get_text(config, "transformer_task"), "feature-extraction") != 0)
        return json_refuse(task, "transformer_task", "feature-extraction", error);
    if (json_object_size(json_object_get(config, "processing_kwargs")) > 0)
        return FAIL(error, BAD_INPUT, "its processing_kwargs are not supported");
    return read_limit(p, model, config, "max_seq_length", error);
}

static bool read_model_config(Pooling *p, const ModelFiles *model, const json_t *config,
                              Error *error) {
    const char *name =
        model->prompt_name ? model->prompt_name : json_get_text(config, "default_prompt_name");
    const json_t *prompts = json_object_get(config, "prompts");
    int64_t width = p->width;
    if (*name && !json_is_string(json_object_get(prompts, name)))
        return FAIL(error, BAD_INPUT, "it has no prompt named '%s'", name);
    if (*name) buffer_printf(&p->prompt, "%s", json_get_text(prompts, name));
    p->skips_prompt &= p->prompt.size > 0;
    if (!config_json_integer(config, "truncate_dim", 1, INT32_MAX, &width, error)) return false;
    if (width < p->width) p->width = width;
    return buffer_check(&p->prompt, error);
}

/* A head was trained on the first token, whatever the architecture. */
static PoolingMode own_mode(const ModelFiles *model) {
    return model_has_head(model) ? POOL_FIRST : model->config.architecture->pooling;
}

bool pooling_read(Pooling *p, const ModelFiles *model, Error *error) {
    const TransformerConfig *encoder = &model->config.transformer;
    *p = (Pooling){.longest = encoder->context};
    json_auto_t *modules = NULL;
    if (!model_declares_modules(model))
        p->modes[p->mode_count++] = own_mode(model);
    else if (!(modules = json_parse(model->files[MODEL_MODULES].bytes, 0,
                                    model_file_name(model, MODEL_MODULES).text, error)) ||
             !read_declared_modes(p, model, modules, error))
        return false;
    if (model->pooling_name) p->mode_count = 0;
    if (model->pooling_name && !add_mode(p, model->pooling_name, error)) return false;
    p->widest = p->width = p->mode_count * encoder->width;
    for (size_t i = 2; i < json_array_size(modules); i++)
        if (!vector_module_read(p, model, json_array_get(modules, i), error)) return false;
    if (!modules && model->prompt_name)
        return FAIL(error, BAD_INPUT, "%s has no modules.json, and so no prompts",
                    model->name.text);
    return read_config(p, model, MODEL_TOKENIZER + TOKENIZER_CONFIG, read_tokenizer_config,
                       error) &&
           (!modules ||
            (read_config(p, model, MODEL_SENTENCE_CONFIG, read_encoder_config, error) &&
             read_config(p, model, MODEL_SENTENCE_MODEL_CONFIG, read_model_config, error)));
}

bool pooling_prompt(const ModelFiles *model, const char *name, Buffer *text, Error *error) {
    if (strcmp(name, "none") == 0) return true;
    ModelFiles named = *model;
    if (strcmp(name, "auto") != 0) named.prompt_name = name;
    SCOPED(pooling_free) Pooling pooling = {0};
    if (!pooling_read(&pooling, &named, error)) return false;
    buffer_append(text, pooling.prompt.data, pooling.prompt.size);
    return buffer_check(text, error);
}

void pooling_free(Pooling *p) {
    for (int i = 0; i < p->module_count; i++) free(p->modules[i].values);
    buffer_free(&p->prompt);
    *p = (Pooling){0};
}

void pooling_print_note(const ModelFiles *model) {
    if (!model_declares_modules(model) && !model_has_head(model) && !model->pooling_name)
        say("note: %s declares no pooling, so it is %s; --pooling chooses another",
            model->name.text,
            own_mode(model) == POOL_FIRST ? "the first token (cls), as MEXMA's is, where "
                                            "sentence-transformers would take the mean"
                                          : "the mean, as in sentence-transformers");
}

bool declares_lower_case(Bytes text, const char *name, bool *lower, Error *error) {
    *lower = false;
    json_auto_t *config = text.data ? settings_parse(text, name, error) : NULL;
    return !text.data ||
           (config && (json_read_boolean(config, "do_lower_case", false, lower, error) ||
                       FAIL_WITHIN(error, "%s", name)));
}

bool pooling_write(const ModelFiles *base, const TransformerConfig *encoder, const char *folder,
                   Error *error) {
    if (model_declares_modules(base))
        return model_copy_files(base, MODEL_MODULES, MODEL_TOKENIZER, folder, error);
    const Path mode = path_join(folder, model_file_names[MODEL_POOLING]);
    return folder_create(path_parent(mode.text).text, error) &&
           json_write_new(mode.text,
                          json_pack("{sI sb sb}", "word_embedding_dimension",
                                    (json_int_t)encoder->width, "pooling_mode_cls_token", true,
                                    "pooling_mode_mean_tokens", false),
                          error) &&
           json_write_new(path_join(folder, model_file_names[MODEL_SENTENCE_CONFIG]).text,
                          json_pack("{sI sb}", "max_seq_length", (json_int_t)encoder->context,
                                    "do_lower_case", false),
                          error) &&
           json_write_new(path_join(folder, model_file_names[MODEL_MODULES]).text,
                          json_pack("[{si ss ss ss} {si ss ss ss}]", "idx", 0, "name", "0", "path",
                                    "", "type", MODULE("Transformer"), "idx", 1, "name", "1",
                                    "path", "1_Pooling", "type", MODULE("Pooling")),
                          error);
}
