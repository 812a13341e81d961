#include "common/checkpoint/model.h"

#include "common/checkpoint/manifest.h"

const char *const model_file_names[MODEL_FILES] = {
    "model.safetensors",
    "config.json",
    TOKENIZER_FILE,
    "vocab.json",
    "merges.txt",
    TOKENIZER_CONFIG_FILE,
    "special_tokens_map.json",
    "generation_config.json",
};

static Path file_name(const Model *model, int file) {
    return path_join(model->name.text, model_file_names[file]);
}

bool model_parse(Model *model, Error *error) {
    if (!model->files[MODEL_CONFIG].bytes.data)
        return FAIL(error, BAD_INPUT,
                    "%s holds no config.json, so it is not a model folder; a run's models are its "
                    "'final' and 'best'",
                    model->name.text);
    Path name = file_name(model, MODEL_CONFIG);
    model->config = json_parse_object(model->files[MODEL_CONFIG].bytes, name.text, error);
    if (!model->config) return false;
    if (!gpt_config_read(model->config, &model->shape, error))
        return FAIL_WITHIN(error, "%s", name.text);

    Bytes tokenizer = model->files[MODEL_TOKENIZER].bytes;
    if (tokenizer.data && !tokenizer_parse(&model->tokenizer, tokenizer,
                                           file_name(model, MODEL_TOKENIZER).text, error))
        return false;
    model->foreign_tokenizer =
        !model->tokenizer && (tokenizer.data || model->files[MODEL_VOCABULARY].bytes.data);
    if (model->tokenizer && tokenizer_size(model->tokenizer) > model->shape.vocab)
        return FAIL(error, BAD_INPUT, "%s: the tokenizer has more ids than vocab_size",
                    model->name.text);
    return true;
}

bool model_open(Model *model, const char *folder, Error *error) {
    *model = (Model){.name = path_format("%s", path_short(folder))};
    if (!path_is_folder(folder))
        return FAIL(error, BAD_INPUT,
                    "%s: %s; a model is a folder with config.json and model.safetensors",
                    model->name.text, path_exists(folder) ? "not a folder" : "no such folder");
    for (int i = 0; i < MODEL_FILES; i++) {
        Path path = path_join(folder, model_file_names[i]);
        if (path_exists(path.text) && !mapping_open(&model->files[i], path.text, error))
            return false;
    }
    return model_parse(model, error);
}

bool model_open_checked(Model *model, const char *folder, Error *error) {
    if (!model_open(model, folder, error)) return false;
    Gpt gpt;
    bool ok = gpt_create(&gpt, &model->shape, error) && model_read_weights(model, &gpt, error);
    gpt_destroy(&gpt);
    if (!ok || !path_exists(path_join(folder, MANIFEST_FILE).text)) return ok;
    return manifest_verify(folder, model_file_names[MODEL_WEIGHTS], error);
}

void model_close(Model *model) {
    for (int i = 0; i < MODEL_FILES; i++) mapping_close(&model->files[i]);
    json_decref(model->config);
    tokenizer_destroy(model->tokenizer);
    *model = (Model){0};
}

bool model_read_weights(const Model *model, const Gpt *gpt, Error *error) {
    if (!model->files[MODEL_WEIGHTS].bytes.data)
        return FAIL(error, BAD_INPUT,
                    "%s holds no model.safetensors; transformers' save_pretrained writes one",
                    model->name.text);
    TensorArray weights = {"", gpt->parameters.weights, gpt->parameters.device};
    if (!safetensors_read(&model->files[MODEL_WEIGHTS], file_name(model, MODEL_WEIGHTS).text,
                          &gpt->layout, &weights, error))
        return false;
    parameters_narrow(&gpt->parameters, &gpt->layout);
    return true;
}

bool model_copy_files(const Model *model, int first, const char *folder, Error *error) {
    for (int i = first; i < MODEL_FILES; i++) {
        Bytes content = model->files[i].bytes;
        if (content.data &&
            !file_replace(path_join(folder, model_file_names[i]).text, content, error))
            return false;
    }
    return true;
}

bool tokenizer_beside(Tokenizer **tokenizer, const char *path, Error *error) {
    Path name = path_join(path_parent(path).text, TOKENIZER_FILE);
    Mapping file = {0};
    *tokenizer = NULL;
    bool ok = !path_exists(name.text) || (mapping_open(&file, name.text, error) &&
                                          tokenizer_parse(tokenizer, file.bytes, name.text, error));
    mapping_close(&file);
    return ok;
}

bool model_check_tokenizer(const Model *model, const Tokenizer *other, const char *other_name,
                           Error *error) {
    if (!other || (!model->tokenizer && !model->foreign_tokenizer) ||
        tokenizer_fingerprint(other) == tokenizer_fingerprint(model->tokenizer))
        return true;
    return FAIL(
        error, BAD_INPUT,
        "the tokenizer of %s differs from that of %s; prepare the data with '--tokenizer %s'",
        path_short(other_name), model->name.text, model->name.text);
}
