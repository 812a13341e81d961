/* The files of a model, a checkpoint and a run, but for the tokenizer's. */
#include "common/checkpoint/optimizer_files.h"
#include "common/checkpoint/pooling.h"
#include "common/data/readers/flores.h"

#include "common/run/plan.h"
#include "tests/fuzz/fuzz.h"
#include "trainer/checkpoint/scores.h"

void fuzz_model(Bytes input) {
    static const int files[] = {MODEL_CONFIG,
                                MODEL_MODULES,
                                MODEL_POOLING,
                                MODEL_SENTENCE_CONFIG,
                                MODEL_MODULE_CONFIGS,
                                PART_MODULES,
                                MODEL_SENTENCE_MODEL_CONFIG,
                                MODEL_ADAPTER_CONFIG,
                                MODEL_BASE_CONFIG};
    ModelFiles model = {0};
    Error error = {0};
    for (size_t i = 0; i < LENGTH(files); i++) model.files[files[i]].bytes = next_file(&input);
    const bool ok = checked(model_files_parse(&model, &error), &error);
    const TransformerConfig *t = &model.config.transformer;
    assert(!ok ||
           ((t->head_size > 0 || t->width % t->heads == 0) && t->heads % kv_heads_of(t) == 0));
    SCOPED(buffer_free) Buffer prompt = {0};
    if (ok && model.config.objective->is_encoder) {
        assert(model.config.pooling.longest >= 1 && model.config.pooling.longest <= t->context &&
               embedding_width(&model.config) > 0);
        checked(pooling_prompt(&model, "auto", &prompt, &error), &error);
    }
    model_files_close(&model);
}

static void read_tensors(const Mapping *file) {
    TensorSet set = {0};
    Layout layout = {0};
    Error error = {0};
    layout_add(&layout, (Tensor){.rows = 2, .columns = 2}, "weight");
    layout_add(&layout, (Tensor){.columns = 2}, "LayerNorm.bias");
    layout_finish(&layout, &error);
    float *values = calloc((size_t)layout.length, sizeof *values);
    if (checked(tensor_set_add(&set, file, "in", &error), &error)) {
        checked(safetensors_read(&set, &layout, PART_MODEL, "", values, &error), &error);
        for (const Objective *const *o = objectives; *o; o++)
            if ((*o)->head)
                checked((*o)->head->infer(&(HeadConfig){0}, tensor_set_rows, &set, &error), &error);
    }
    free(values);
    layout_destroy(&layout);
    tensor_set_free(&set);
}

/* The shares leave out part of the tensor, and have no room to spare. */
static void read_moments(Bytes file) {
    SCOPED(layout_destroy) Layout layout = {0};
    Error error = {0};
    layout_add(&layout, (Tensor){.rows = 2, .columns = 2, .trainable = true}, "weight");
    layout_finish(&layout, &error);
    float first[2], second[2];
    const Share shares[] = {{.first = 1, .count = 1, .at = 0}, {.first = 3, .count = 1, .at = 1}};
    const HeldMoments held = {
        .shares = shares, .share_count = LENGTH(shares), .moments = {first, second}};
    write_file(OPTIMIZER_FILE, file);
    checked(optimizer_files_read(&layout, &held, ".", &error), &error);
}

/* As a whole file; and as a header and data, so that a change need not keep the header's size. */
void fuzz_safetensors(Bytes input) {
    read_tensors(&(Mapping){input});
    const Bytes header = next_file(&input);
    Buffer file = {0};
    buffer_append(&file, &(uint64_t){header.size}, sizeof(uint64_t));
    buffer_append(&file, header.data, header.size);
    buffer_append(&file, input.data, input.size);
    read_tensors(&(Mapping){buffer_bytes(&file)});
    read_moments(buffer_bytes(&file));
    buffer_free(&file);
}

/* What is read must be written, and read again the same. */
static void read_scores(Bytes input) {
    Scores first, second = {0};
    Error error = {0};
    folder_create(path_parent(SCORES_FILE).text, &error);
    write_file(SCORES_FILE, input);
    if (checked(scores_read(&first, ".", &error), &error)) {
        const bool ok = scores_write(&first, ".", &error) && scores_read(&second, ".", &error);
        assert(ok && first.best.step == second.best.step &&
               first.history.size == second.history.size);
    }
    buffer_free(&first.history);
    buffer_free(&second.history);
}

/* As each of the small JSON files. */
void fuzz_progress(Bytes input) {
    Progress progress;
    Plan plan = {0};
    Buffer names = {0};
    Error error = {0};
    write_file(PROGRESS_FILE, input);
    if (checked(progress_read(".", &progress, &error), &error))
        assert(progress.step >= 0 && progress.samples_seen >= 0);
    write_file(PLAN_FILE, input);
    checked(plan_read(&plan, ".", &error), &error);
    plan_free(&plan);
    write_file(MANIFEST_FILE, input);
    checked(manifest_verify(".", PLAN_FILE, &error), &error);
    write_file(SHARD_INDEX_FILE, input);
    if (checked(model_shard_names(".", &names, &error), &error))
        assert(!strchr(buffer_text(&names), '/'));
    buffer_free(&names);
    json_decref(xsim_alterations_read(PLAN_FILE, "src_to_trg", &error));
    read_scores(input);
}
