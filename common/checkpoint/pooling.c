#include "common/checkpoint/pooling.h"

#include "common/base/allocate.h"
#include "common/checkpoint/config_json.h"

#define MODULE(name) "sentence_transformers.models." name

static json_t *parse_file(const ModelFiles *model, int file, Error *error) {
    if (model->files[file].bytes.data)
        return json_parse_object(model->files[file].bytes, model_file_name(model, file).text,
                                 error);
    error_set(error, BAD_INPUT, "%s is missing, and modules.json needs it",
              model_file_name(model, file).text);
    return NULL;
}

/* Older files have a switch for each mode, and newer ones name it. */
static bool read_mode(Pooling *p, const ModelFiles *model, Error *error) {
    static const struct {
        const char *name, *key;
    } modes[] = {[POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
                 [POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
                 [POOL_MAX] = {"max", "pooling_mode_max_tokens"}};
    json_auto_t *config = parse_file(model, MODEL_POOLING, error);
    if (!config) return false;
    int switches = 0, found = 0;
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
        switches += bytes_start_with(bytes_of(json_object_iter_key(at)), "pooling_mode_") &&
                    json_is_true(json_object_iter_value(at));
    for (unsigned i = 0; i < LENGTH(modes); i++) {
        if (strcmp(json_get_text(config, "pooling_mode"), modes[i].name) != 0 &&
            !json_is_true(json_object_get(config, modes[i].key)))
            continue;
        p->mode = i;
        found++;
    }
    return (found == 1 && switches <= 1) ||
           FAIL(error, BAD_INPUT,
                "%s: the pooling must be one of the first token, the mean and the maximum",
                model_file_name(model, MODEL_POOLING).text);
}

static bool read_dense_weights(Pooling *p, const ModelFiles *model, bool biased, Error *error) {
    SCOPED(layout_destroy) Layout layout = {0};
    SCOPED(tensor_set_free) TensorSet set = {0};
    const Tensor weight = {.rows = p->width, .columns = model->config.transformer.width};
    layout_add(&layout, weight, "linear.weight");
    const Tensor *bias =
        biased ? layout_add(&layout, (Tensor){.columns = p->width}, "linear.bias") : NULL;
    /* Without a bias, zeros follow the weight. */
    const bool ok =
        layout_finish(&layout, error) &&
        (p->weight = allocate((size_t)(layout.length + p->width), sizeof(float), error)) &&
        tensor_set_add(&set, &model->files[MODEL_DENSE_WEIGHTS],
                       model_file_name(model, MODEL_DENSE_WEIGHTS).text, error) &&
        safetensors_read(&set, &layout, PARTS, &(TensorArray){.prefix = "", .values = p->weight},
                         error);
    if (ok) p->bias = p->weight + (bias ? bias->offset : layout.length);
    return ok;
}

static bool read_dense(Pooling *p, const ModelFiles *model, Error *error) {
    json_auto_t *config = parse_file(model, MODEL_DENSE_CONFIG, error);
    if (!config) return false;
    const char *activation = json_get_text(config, "activation_function");
    p->tanh = path_ends_with(activation, ".Tanh");
    p->width = 0;
    bool biased;
    bool ok = (p->tanh || path_ends_with(activation, ".Identity") ||
               FAIL(error, BAD_INPUT, "the activation must be Tanh or Identity")) &&
              config_json_integer(config, "out_features", 1, MAX_WIDTH, &p->width, error) &&
              json_read_boolean(config, "bias", true, &biased, error);
    if (!ok) error_prefix(error, "%s", model_file_name(model, MODEL_DENSE_CONFIG).text);
    return ok && read_dense_weights(p, model, biased, error);
}

static bool is_module(const json_t *module, const char *ending, const char *path) {
    return path_ends_with(json_get_text(module, "type"), ending) &&
           (!path || strcmp(json_get_text(module, "path"), path) == 0);
}

static bool read_modules(Pooling *p, const ModelFiles *model, Error *error) {
    json_auto_t *modules = json_parse(model->files[MODEL_MODULES].bytes, 0,
                                      model_file_name(model, MODEL_MODULES).text, error);
    if (!modules) return false;
    const bool dense = is_module(json_array_get(modules, 2), ".Dense", "2_Dense");
    p->normalise = is_module(json_array_get(modules, 2 + (size_t)dense), ".Normalize", NULL);
    const bool known = is_module(json_array_get(modules, 0), ".Transformer", "") &&
                       is_module(json_array_get(modules, 1), ".Pooling", "1_Pooling") &&
                       json_array_size(modules) == 2 + (size_t)dense + p->normalise;
    if (!known)
        return FAIL(error, BAD_INPUT,
                    "%s: the modules must be a Transformer and a Pooling, then at most a Dense and "
                    "a Normalize",
                    model_file_name(model, MODEL_MODULES).text);
    return read_mode(p, model, error) && (!dense || read_dense(p, model, error));
}

/* Lowers the limit to what a file states, and says whether it does state one. */
static bool read_limit(Pooling *p, const ModelFiles *model, int file, const char *key, bool *found,
                       Error *error) {
    if (!model->files[file].bytes.data) return true;
    const Path name = model_file_name(model, file);
    /* transformers writes "no limit" as a whole number of 31 digits. */
    json_auto_t *config =
        json_parse(model->files[file].bytes, JSON_DECODE_INT_AS_REAL, name.text, error);
    if (!config) return false;
    const json_t *stated = json_given(config, key);
    *found = json_object_get(config, key) != NULL;
    const double limit = json_get_real(config, key);
    if (limit >= 3 && limit < (double)p->longest) p->longest = (int64_t)limit;
    const bool ok =
        (!stated || json_is_number(stated) || json_refuse(stated, key, "a number", error)) &&
        (file != MODEL_SENTENCE_CONFIG ||
         json_read_boolean(config, "do_lower_case", false, &p->lower, error));
    return ok || FAIL_WITHIN(error, "%s", name.text);
}

bool pooling_read(Pooling *p, const ModelFiles *model, Error *error) {
    const TransformerConfig *encoder = &model->config.transformer;
    *p = (Pooling){.mode = POOL_FIRST, .longest = encoder->context, .width = encoder->width};
    if (!model->files[MODEL_MODULES].bytes.data) return true;
    bool found = false;
    return read_modules(p, model, error) &&
           read_limit(p, model, MODEL_SENTENCE_CONFIG, "max_seq_length", &found, error) &&
           (found || read_limit(p, model, MODEL_TOKENIZER + TOKENIZER_CONFIG, "model_max_length",
                                &found, error));
}

void pooling_free(Pooling *p) {
    free(p->weight);
    *p = (Pooling){0};
}

bool pooling_write(const TransformerConfig *encoder, const char *folder, Error *error) {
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
