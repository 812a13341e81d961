/* The head's configuration and tensors, under the original code's names. */
#include "common/models/bert/bert.h"
#include "common/models/model.h"
#include "common/objectives/mexma/mexma.h"

static const TensorNames names = {.blocks = "unmasking_head.layer", .block = &bert_block_names};

static const ConfigField fields[] = {
    {"layers", FIELD(SIZE, head.transformer.layers), 6, MAX_LAYERS},
    {"attention_heads", FIELD(SIZE, head.transformer.heads), 8, MAX_WIDTH},
    {"intermediate_size", FIELD(SIZE, head.transformer.ffn), 3072, MAX_FFN},
    {"dense_layers", FIELD(COUNT, head.dense), 0, MAX_DENSE},
    {"pooler", FIELD(SWITCH, head.pooler), false},
    {"dropout", FIELD(FRACTION, head.transformer.residual_dropout), UNCHANGED},
    {0},
};

static HeadConfig defaults(const TransformerConfig *encoder) {
    const TransformerConfig head = {
        .names = &names,
        .norm = POST_NORM,
        .layers = 6,
        .heads = encoder->width % 8 == 0 ? 8 : encoder->heads,
        .width = encoder->width,
        .ffn = 3072,
        .activation = ACTIVATION_GELU_EXACT,
        .bias = true,
        .norm_epsilon = 1e-12,
        .residual_dropout = encoder->residual_dropout,
        .attention_dropout = encoder->attention_dropout,
        .init = INIT_TORCH,
        .init_std = encoder->init_std,
    };
    return (HeadConfig){.transformer = head};
}

/* The numbers count the GELUs between the layers too. */
static Label dense_name(int64_t index, const char *suffix) {
    return label_format("mlp_head.%d%s", (int)(2 * index), suffix);
}

static Label up_name(int64_t layer) {
    return label_format("%s.%d.%s.weight", names.blocks, (int)layer, names.block->up);
}

/* The tensors show all but the number of attention heads. */
static bool infer(HeadConfig *head, TensorRows *rows, const void *file, Error *error) {
    TransformerConfig *t = &head->transformer;
    t->ffn = rows(file, up_name(0).text);
    if (t->ffn < 1 || t->ffn > MAX_FFN)
        return FAIL(error, BAD_INPUT, "it holds no %s.0", names.blocks);
    for (t->layers = 1; t->layers < MAX_LAYERS && rows(file, up_name(t->layers).text) > 0;)
        t->layers++;
    while (head->dense < MAX_DENSE && rows(file, dense_name(head->dense + 1, ".bias").text) > 0)
        head->dense++;
    head->pooler = rows(file, "pooler.dense.weight") > 0;
    return true;
}

const ObjectiveHead mexma_head = {
    .key = "mexma_head", .fields = fields, .defaults = defaults, .infer = infer};

/* loss.input=first_token and model.pooler both take the place of the model's modules. */
static Pooler pooler_of_losses(const Model *model) {
    const ModelConfig *c = &model->config;
    if (!c->first_token_loss && !c->head.pooler) return model->pooler;
    const PoolingConfig plain = {.modes = {c->first_token_loss ? POOL_FIRST : c->pooling.modes[0]},
                                 .mode_count = 1,
                                 .skips_prompt = c->pooling.skips_prompt && !c->first_token_loss};
    return pooler_create(&plain, c->transformer.width, NULL);
}

bool mexma_create(Model *model, Error *error) {
    const HeadConfig *c = &model->config.head;
    Mexma *m = model->objective_state = arena_host(&model->arena, sizeof *m, NULL, error);
    if (!m || c->transformer.layers == 0) return m != NULL;
    if (!transformer_create(&m->head, &c->transformer, PART_HEAD, &model->layout, &model->arena,
                            error))
        return false;

    m->pooler = pooler_of_losses(model);
    m->in_place = pooling_is_plain(&m->pooler.config) && pools_one_row(&m->pooler) &&
                  m->pooler.config.modes[0] == POOL_FIRST;
    const int64_t C = c->transformer.width;
    LayerOptions o = {.layout = &model->layout,
                      .part = PART_HEAD,
                      .prefix = "",
                      .weights = WEIGHT_OUT_IN,
                      .init = c->transformer.init,
                      .std = (float)c->transformer.init_std};
    for (int64_t i = 0; i < c->dense; i++)
        m->dense[i] = linear_create(&o, dense_name(i, "").text, C, C);
    /* The projection onto the vocabulary is tied to the embeddings, and has a bias of its own. */
    m->vocabulary = model->transformer.lm_head;
    Tensor bias = linear_bias(&o, C, model->config.transformer.vocab);
    bias.padded = m->vocabulary.out_width;
    m->vocabulary.bias = layout_add(o.layout, bias, "%s", dense_name(c->dense, ".bias").text);
    o.init = INIT_TORCH;
    if (c->pooler) m->tanh_layer = linear_create(&o, "pooler.dense", C, C);
    return true;
}
