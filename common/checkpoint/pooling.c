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

const char *pooling_mode_name(PoolingMode mode) {
    return modes[mode].name;
}

static bool add_mode(PoolingConfig *p, const char *name, Error *error) {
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

static bool read_modes(PoolingConfig *p, const json_t *config, Error *error) {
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

static bool read_declared_modes(PoolingConfig *p, const ModelFiles *model, const json_t *modules,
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

/* An absent file is read as an empty one. */
static json_t *parse_config(const ModelFiles *model, int file, Error *error) {
    return settings_parse(model->files[file].bytes.data ? model->files[file].bytes : bytes_of("{}"),
                          model_file_name(model, file).text, error);
}

typedef bool ConfigReader(PoolingConfig *p, const ModelFiles *model, const json_t *config,
                          Error *error);

static bool read_config(PoolingConfig *p, const ModelFiles *model, int file, ConfigReader *read,
                        Error *error) {
    json_auto_t *config = parse_config(model, file, error);
    return config && (read(p, model, config, error) ||
                      FAIL_WITHIN(error, "%s", model_file_name(model, file).text));
}

/* Leaves `longest` alone where no limit is stated. */
static bool read_limit(PoolingConfig *p, const ModelFiles *model, const json_t *config,
                       const char *key, Error *error) {
    const json_t *stated = json_given(config, key);
    const double limit = json_get_real(config, key);
    const int64_t context = model->config.transformer.context;
    if (limit >= 3) p->longest = limit < (double)context ? (int64_t)limit : context;
    return !stated || json_is_number(stated) || json_refuse(stated, key, "a number", error);
}

static bool read_tokenizer_config(PoolingConfig *p, const ModelFiles *model, const json_t *config,
                                  Error *error) {
    return read_limit(p, model, config, "model_max_length", error);
}

static bool read_encoder_config(PoolingConfig *p, const ModelFiles *model, const json_t *config,
                                Error *error) {
    const json_t *task = json_given(config, "transformer_task");
    if (task && strcmp(json_get_text(config, "transformer_task"), "feature-extraction") != 0)
        return json_refuse(task, "transformer_task", "feature-extraction", error);
    if (json_object_size(json_object_get(config, "processing_kwargs")) > 0)
        return FAIL(error, BAD_INPUT, "its processing_kwargs are not supported");
    if (json_object_get(json_object_get(config, "modality_config"), "message"))
        return FAIL(error, BAD_INPUT,
                    "its modality_config has 'message', so sentence-transformers puts each text in "
                    "the chat template, which is not supported; remove that to embed bare text");
    return read_limit(p, model, config, "max_seq_length", error);
}

static bool read_model_config(PoolingConfig *p, const ModelFiles *model, const json_t *config,
                              Error *error) {
    (void)model;
    return !json_given(config, "truncate_dim") ||
           config_json_integer(config, "truncate_dim", 1, INT32_MAX, &p->truncate, error);
}

/* A head was trained on the first token, whatever the architecture. */
static PoolingMode own_mode(const ModelFiles *model) {
    return model_has_head(model) ? POOL_FIRST : model->config.architecture->pooling;
}

bool pooling_read(ModelFiles *model, Error *error) {
    PoolingConfig *p = &model->config.pooling;
    *p = (PoolingConfig){.longest = model->config.transformer.context};
    json_auto_t *modules = NULL;
    if (!model_declares_modules(model))
        p->modes[p->mode_count++] = own_mode(model);
    else if (!(modules = json_parse(model->files[MODEL_MODULES].bytes, 0,
                                    model_file_name(model, MODEL_MODULES).text, error)) ||
             !read_declared_modes(p, model, modules, error))
        return false;
    if (model->pooling_name) p->mode_count = 0;
    if (model->pooling_name && !add_mode(p, model->pooling_name, error)) return false;
    for (size_t i = 2; i < json_array_size(modules); i++)
        if (!vector_module_read(p, model, json_array_get(modules, i), error)) return false;
    const bool ok =
        read_config(p, model, MODEL_TOKENIZER + TOKENIZER_CONFIG, read_tokenizer_config, error) &&
        (!modules ||
         (read_config(p, model, MODEL_SENTENCE_CONFIG, read_encoder_config, error) &&
          read_config(p, model, MODEL_SENTENCE_MODEL_CONFIG, read_model_config, error)));
    /* Longer sentences would need attention that slides. */
    if (window_cuts(&model->config.transformer, p->longest))
        p->longest = model->config.transformer.sliding_window;
    return ok;
}

bool pooling_prompt(const ModelFiles *model, const char *name, Buffer *text, Error *error) {
    if (strcmp(name, "auto") == 0) name = model->prompt_name;
    if (name && strcmp(name, "none") == 0) return true;
    if (!model_declares_modules(model))
        return !name || FAIL(error, BAD_INPUT, "%s has no modules.json, and so no prompts",
                             model->json ? model->name.text : "a new model");
    json_auto_t *config = parse_config(model, MODEL_SENTENCE_MODEL_CONFIG, error);
    if (!config) return false;
    if (!name) name = json_get_text(config, "default_prompt_name");
    const json_t *prompts = json_object_get(config, "prompts");
    if (*name && !json_is_string(json_object_get(prompts, name)))
        return FAIL(error, BAD_INPUT, "%s: it has no prompt named '%s'",
                    model_file_name(model, MODEL_SENTENCE_MODEL_CONFIG).text, name);
    if (*name) buffer_printf(text, "%s", json_get_text(prompts, name));
    return buffer_check(text, error);
}

bool pooling_skipped_tokens(const ModelFiles *model, const char *name, int64_t *count,
                            Error *error) {
    SCOPED(buffer_free) Buffer text = {0}, ids = {0};
    const Tokenizer *tokenizer = model->tokenizer;
    *count = 0;
    if (!model->config.pooling.skips_prompt) return true;
    if (!pooling_prompt(model, name, &text, error)) return false;
    if (text.size == 0) return true;
    if (!tokenizer_encode(tokenizer, &(Passage){.text = buffer_bytes(&text)}, &ids, error))
        return false;
    *count = id_count(buffer_bytes(&tokenizer->prefix)) + id_count(buffer_bytes(&ids));
    return true;
}

bool pooling_count_prompts(ModelFiles *model, const Config *config, Error *error) {
    int64_t *counts = model->config.prompt_tokens;
    return pooling_skipped_tokens(model, config->data.src_prompt, &counts[0], error) &&
           pooling_skipped_tokens(model, config->data.trg_prompt, &counts[1], error);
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

/* With the switches that every release of sentence-transformers reads. */
static bool write_mode(const ModelConfig *config, const char *folder, Error *error) {
    const Path path = path_join(folder, model_file_names[MODEL_POOLING]);
    const PoolingConfig *p = &config->pooling;
    json_auto_t *json =
        json_pack("{sI sb}", "word_embedding_dimension", (json_int_t)config->transformer.width,
                  modes[POOL_MEAN].key, false);
    json_object_set_new(json, modes[p->modes[0]].key, json_true());
    if (p->skips_prompt) json_object_set_new(json, "include_prompt", json_false());
    return folder_create(path_parent(path.text).text, error) &&
           json_write_new(path.text, json_incref(json), error);
}

/* sentence-transformers cannot batch without a padding token, which many decoders lack. On the
 * right, the padding moves no position. */
static json_t *encoder_json(const ModelConfig *config, const Tokenizer *t) {
    json_t *json = json_pack("{sI sb}", "max_seq_length", (json_int_t)config->pooling.longest,
                             "do_lower_case", false);
    if (!t || t->specials.padding >= 0 || t->specials.end < 0) return json;
    SCOPED(buffer_free) Buffer end = {0};
    tokenizer_decode(t, t->specials.end, false, &end);
    json_object_set_new(
        json, "tokenizer_args",
        json_pack("{ss ss}", "pad_token", buffer_text(&end), "padding_side", "right"));
    return json;
}

bool pooling_write(const ModelFiles *base, const ModelConfig *config, const Tokenizer *tokenizer,
                   const char *folder, Error *error) {
    if (model_declares_modules(base))
        return model_copy_files(base, MODEL_MODULES, MODEL_TOKENIZER, folder, error) &&
               (!config->first_token_loss ||
                model_copy_files(base, PART_MODULES, PARTS, folder, error)) &&
               (!base->pooling_name || write_mode(config, folder, error));
    return write_mode(config, folder, error) &&
           json_write_new(path_join(folder, model_file_names[MODEL_SENTENCE_CONFIG]).text,
                          encoder_json(config, tokenizer), error) &&
           json_write_new(path_join(folder, model_file_names[MODEL_MODULES]).text,
                          json_pack("[{si ss ss ss} {si ss ss ss}]", "idx", 0, "name", "0", "path",
                                    "", "type", MODULE("Transformer"), "idx", 1, "name", "1",
                                    "path", "1_Pooling", "type", MODULE("Pooling")),
                          error);
}
