#include "common/checkpoint/model_files.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/checkpoint/config_json.h"

#define MODULE_FILES(folder) folder "/config.json", folder "/model.safetensors"
#define MODULES_AT(place) MODULE_FILES(place "_Dense"), MODULE_FILES(place "_LayerNorm")

const char *const model_file_names[MODEL_FILES] = {
    "model.safetensors",
    "head.safetensors",
    "config.json",
    "generation_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
    MODULES_AT("2"),
    MODULES_AT("3"),
    MODULES_AT("4"),
    MODULES_AT("5"),
    TOKENIZER_FILE_NAMES,
};

/* Where config.json does not describe the head, its file must. */
static bool infer_head(ModelFiles *model, Error *error) {
    SCOPED(tensor_set_free) TensorSet set = {0};
    const Path name = model_file_name(model, MODEL_HEAD);
    ModelConfig *config = &model->config;
    const ObjectiveHead *head = config->objective->head;
    config->head = head->defaults(&config->transformer);
    const bool ok = tensor_set_add(&set, &model->files[MODEL_HEAD], name.text, error) &&
                    (head->infer(&config->head, tensor_set_rows, &set, error) ||
                     FAIL_WITHIN(error, "%s", name.text));
    model->head_guessed = true;
    return ok;
}

bool model_files_parse(ModelFiles *model, Error *error) {
    if (!model->files[MODEL_CONFIG].bytes.data)
        return FAIL(error, BAD_INPUT,
                    "%s holds no config.json, so it is not a model folder; a run's models are its "
                    "'final' and 'best'",
                    model->name.text);
    Path name = model_file_name(model, MODEL_CONFIG);
    model->json = json_parse_object(model->files[MODEL_CONFIG].bytes, name.text, error);
    return model->json &&
           (config_json_read(model->json, &model->config, error) ||
            FAIL_WITHIN(error, "%s", name.text)) &&
           (model_has_loss(&model->config) || !model_has_head(model) || infer_head(model, error));
}

bool model_files_open(ModelFiles *model, const char *folder, Error *error) {
    *model = (ModelFiles){.name = path_format("%s", path_short(folder)),
                          .folder = path_format("%s", folder)};
    if (!path_is_folder(folder))
        return FAIL(error, BAD_INPUT,
                    "%s: %s; a model is a folder with config.json and model.safetensors",
                    model->name.text, path_exists(folder) ? "not a folder" : "no such folder");
    for (int i = 0; i < MODEL_FILES; i++) {
        Path path = path_join(folder, model_file_names[i]);
        if (path_exists(path.text) && !mapping_open(&model->files[i], path.text, error))
            return false;
    }
    return model_files_parse(model, error);
}

void model_files_close(ModelFiles *model) {
    for (int i = 0; i < MODEL_FILES; i++) mapping_close(&model->files[i]);
    json_decref(model->json);
    tokenizer_destroy(model->tokenizer);
    *model = (ModelFiles){0};
}

bool model_refuse_weightless(const char *name, bool pickled, Error *error) {
    return FAIL(error, BAD_INPUT,
                "%s holds no model.safetensors%s; transformers' save_pretrained writes one", name,
                pickled ? ", only a pickle, which is a program and is never opened here" : "");
}

bool model_shard_names(const char *folder, Buffer *names, Error *error) {
    const Path path = path_join(folder, SHARD_INDEX_FILE);
    json_auto_t *index = json_read_object(path.text, error);
    json_t *map = json_object_get(index, "weight_map");
    bool ok = index && (json_object_size(map) > 0 ||
                        FAIL(error, BAD_INPUT, "%s has no weight_map", path_short(path.text)));
    for (void *at = json_object_iter(map); ok && at; at = json_object_iter_next(map, at)) {
        const char *name = json_get_text(map, json_object_iter_key(at));
        ok = (path_ends_with(name, ".safetensors") && !strpbrk(name, "/\n?#%")) ||
             FAIL(error, BAD_INPUT, "%s names '%s', which is not a safetensors file beside it",
                  path_short(path.text), name);
        if (ok && !list_has(buffer_text(names), name)) list_append(names, name);
    }
    return ok && buffer_check(names, error);
}

static bool open_part(const ModelFiles *model, Part part, TensorSet *set, Error *error) {
    const char *folder = model->folder.text;
    if (model->files[part].bytes.data)
        return tensor_set_add(set, &model->files[part], model_file_name(model, (int)part).text,
                              error);
    if (part == PART_HEAD) return true;
    if (!path_exists(path_join(folder, SHARD_INDEX_FILE).text))
        return model_refuse_weightless(
            model->name.text,
            path_exists(path_join(folder, PICKLED_WEIGHTS_FILE).text) ||
                path_exists(path_join(folder, PICKLED_WEIGHTS_FILE ".index.json").text),
            error);
    SCOPED(buffer_free) Buffer names = {0};
    bool ok = model_shard_names(folder, &names, error);
    Path name;
    for (const char *rest = buffer_text(&names); ok && list_next(&rest, &name);)
        ok = tensor_set_open(set, path_join(folder, name.text).text, error);
    return ok;
}

bool model_resolve_tying(ModelFiles *model, Error *error) {
    TransformerConfig *t = &model->config.transformer;
    if (!t->names->lm_head || t->untied) return true;
    SCOPED(tensor_set_free) TensorSet set = {0};
    Tensor tables[2] = {0};
    for (int i = 0; i < 2; i++) {
        tables[i] = (Tensor){.rows = t->vocab, .columns = t->width, .count = t->vocab * t->width};
        snprintf(tables[i].name, sizeof tables[i].name, "%s.weight",
                 i == 0 ? t->names->tokens : t->names->lm_head);
    }
    return open_part(model, PART_MODEL, &set, error) &&
           tensor_set_differ(&set, &tables[0], &tables[1], &t->untied, error);
}

bool model_read_weights(const ModelFiles *stored, const Model *model, Error *error) {
    const Parameters *p = &model->parameters;
    const TensorArray weights = {.prefix = "",
                                 .values = p->weights,
                                 .device = p->device,
                                 .rounded_end = p->rounded_end,
                                 .rounded = p->compute_weights};
    bool ok = true;
    for (Part part = 0; ok && part < PARTS; part++) {
        SCOPED(tensor_set_free) TensorSet set = {0};
        ok = open_part(stored, part, &set, error) &&
             (tensor_set_count(&set) == 0 ||
              safetensors_read(&set, &model->layout, part, &weights, error));
    }
    if (ok) parameters_cast(p, &model->layout);
    return ok;
}

bool model_convert_weights(const ModelFiles *stored, const Layout *layout, Precision type,
                           const char *folder, Error *error) {
    bool ok = true;
    for (Part part = 0; ok && part < PARTS; part++) {
        SCOPED(tensor_set_free) TensorSet set = {0};
        const Path path = path_join(folder, model_file_names[part]);
        ok = open_part(stored, part, &set, error) &&
             (tensor_set_count(&set) == 0 ||
              safetensors_convert(path.text, &set, layout, part, type, error));
    }
    return ok;
}

bool model_fingerprint(const ModelFiles *model, uint64_t *fingerprint, Error *error) {
    SCOPED(tensor_set_free) TensorSet set = {0};
    const bool ok =
        open_part(model, PART_MODEL, &set, error) && open_part(model, PART_HEAD, &set, error);
    for (size_t i = 0; ok && i < tensor_set_count(&set); i++) {
        const uint64_t own = hash_fingerprint(&tensor_set_at(&set, i)->file);
        *fingerprint = i == 0 ? own : random_at(*fingerprint, own);
    }
    return ok;
}

bool model_copy_files(const ModelFiles *model, int first, int end, const char *folder,
                      Error *error) {
    for (int i = first; i < end; i++) {
        const Bytes content = model->files[i].bytes;
        const Path path = path_join(folder, model_file_names[i]);
        if (content.data && !(folder_create(path_parent(path.text).text, error) &&
                              file_replace(path.text, content, error)))
            return false;
    }
    return true;
}
