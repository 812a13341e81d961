#include "common/checkpoint/model_files.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/checkpoint/encoder_config.h"
#include "common/checkpoint/gpt_config.h"

const char *const model_file_names[MODEL_FILES] = {
    "model.safetensors",      "head.safetensors",    "config.json",
    "generation_config.json", "modules.json",        "sentence_bert_config.json",
    "1_Pooling/config.json",  "2_Dense/config.json", "2_Dense/model.safetensors",
    TOKENIZER_FILE_NAMES,
};

static Path file_name(const Model *model, int file) {
    return path_join(model->name.text, model_file_names[file]);
}

/* Where config.json does not describe the head, its file must. */
static bool infer_head(Model *model, Error *error) {
    TensorSet set = {0};
    const Path name = file_name(model, MODEL_HEAD);
    const bool ok = tensor_set_add(&set, &model->files[MODEL_HEAD], name.text, error) &&
                    (head_from_tensors(&set, &model->shape.mexma, error) ||
                     FAIL_WITHIN(error, "%s", name.text));
    tensor_set_free(&set);
    model->head_guessed = true;
    return ok;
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

    Shape *shape = &model->shape;
    const char *type = json_get_text(model->config, "model_type");
    shape->family = is_encoder_type(type) ? FAMILY_MEXMA : FAMILY_GPT;
    if (shape->family == FAMILY_GPT && strcmp(type, "gpt2") != 0)
        return FAIL(error, BAD_INPUT,
                    "%s: model_type is '%s', and only gpt2 is supported, with xlm-roberta and bert "
                    "for sentence encoders",
                    name.text, type);
    if (!(shape->family == FAMILY_GPT ? gpt_config_read(model->config, &shape->gpt, error)
                                      : encoder_config_read(model->config, &shape->mexma, error)))
        return FAIL_WITHIN(error, "%s", name.text);
    return shape->family == FAMILY_GPT || shape->mexma.head.stack.layers > 0 ||
           !model_has_head(model) || infer_head(model, error);
}

bool model_open(Model *model, const char *folder, Error *error) {
    *model = (Model){path_format("%s", path_short(folder)), path_format("%s", folder)};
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

void model_close(Model *model) {
    for (int i = 0; i < MODEL_FILES; i++) mapping_close(&model->files[i]);
    json_decref(model->config);
    tokenizer_destroy(model->tokenizer);
    *model = (Model){0};
}

bool model_refuse_weightless(const char *name, bool pickled, Error *error) {
    return FAIL(error, BAD_INPUT,
                "%s holds no model.safetensors%s; transformers' save_pretrained writes one", name,
                pickled ? ", only a pickle, which is a program and is never opened here" : "");
}

bool model_shard_names(const char *folder, Buffer *names, Error *error) {
    const Path path = path_join(folder, SHARD_INDEX_FILE);
    json_t *index = json_read_object(path.text, error), *map = json_object_get(index, "weight_map");
    bool ok = index && (json_object_size(map) > 0 ||
                        FAIL(error, BAD_INPUT, "%s has no weight_map", path_short(path.text)));
    for (void *at = json_object_iter(map); ok && at; at = json_object_iter_next(map, at)) {
        const char *name = json_get_text(map, json_object_iter_key(at));
        ok = (path_ends_with(name, ".safetensors") && !strpbrk(name, "/\n?#%")) ||
             FAIL(error, BAD_INPUT, "%s names '%s', which is not a safetensors file beside it",
                  path_short(path.text), name);
        if (ok && !list_has(buffer_text(names), name)) list_append(names, name);
    }
    json_decref(index);
    return ok && (!names->failed || FAIL_MEMORY(error));
}

static bool open_part(const Model *model, Part part, TensorSet *set, Error *error) {
    const char *folder = model->folder.text;
    if (model->files[part].bytes.data)
        return tensor_set_add(set, &model->files[part], file_name(model, (int)part).text, error);
    if (part == PART_HEAD) return true;
    if (!path_exists(path_join(folder, SHARD_INDEX_FILE).text))
        return model_refuse_weightless(
            model->name.text,
            path_exists(path_join(folder, PICKLED_WEIGHTS_FILE).text) ||
                path_exists(path_join(folder, PICKLED_WEIGHTS_FILE ".index.json").text),
            error);
    Buffer names = {0};
    bool ok = model_shard_names(folder, &names, error);
    Path name;
    for (const char *rest = buffer_text(&names); ok && list_next(&rest, &name);)
        ok = tensor_set_open(set, path_join(folder, name.text).text, error);
    buffer_free(&names);
    return ok;
}

bool model_read_weights(const Model *model, const Instance *instance, Error *error) {
    const Parameters *p = instance->parameters;
    const TensorArray weights = {"", p->weights, p->device};
    bool ok = true;
    for (Part part = 0; ok && part < PARTS; part++) {
        TensorSet set = {0};
        ok = open_part(model, part, &set, error) &&
             (tensor_set_count(&set) == 0 ||
              safetensors_read(&set, instance->layout, part, &weights, error));
        tensor_set_free(&set);
    }
    if (ok) parameters_narrow(p, instance->layout);
    return ok;
}

bool model_fingerprint(const Model *model, uint64_t *fingerprint, Error *error) {
    TensorSet set = {0};
    const bool ok =
        open_part(model, PART_MODEL, &set, error) && open_part(model, PART_HEAD, &set, error);
    for (size_t i = 0; ok && i < tensor_set_count(&set); i++) {
        const uint64_t own = hash_fingerprint(&tensor_set_at(&set, i)->file);
        *fingerprint = i == 0 ? own : random_at(*fingerprint, own);
    }
    tensor_set_free(&set);
    return ok;
}

bool model_copy_files(const Model *model, int first, int end, const char *folder, Error *error) {
    for (int i = first; i < end; i++) {
        const Bytes content = model->files[i].bytes;
        const Path path = path_join(folder, model_file_names[i]);
        if (content.data && !(folder_create(path_parent(path.text).text, error) &&
                              file_replace(path.text, content, error)))
            return false;
    }
    return true;
}
