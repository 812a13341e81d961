/* `millrace eval`: the exam of a run, under the settings that the model was trained with. */
#include "common/checkpoint/gpt_config.h"
#include "common/data/formats/raw_data.h"
#include "common/data/readers/flores.h"
#include "common/run/data_files.h"
#include "common/run/plan.h"
#include "common/run/relocate.h"
#include "evaluator/commands/commands.h"
#include "evaluator/commands/data_check.h"
#include "evaluator/commands/loaded_model.h"
#include "evaluator/eval_suite.h"
#include "evaluator/results.h"

#include <inttypes.h>
#include <unistd.h>

/* The options that stand for a key. */
enum {
    FLORES,
    LANGUAGES,
    SPLIT,
    MARGIN,
    K,
    DIRECTION,
    COMPARE,
    AUGMENTED,
    BATCH,
    DTYPE,
    FIELD,
    SRC,
    TRG,
    KEYED
};
static const struct {
    const char *option, *key;
} keyed[KEYED] = {{"flores", "eval.flores"},
                  {"languages", "eval.languages"},
                  {"split", "eval.split"},
                  {"margin", "eval.margin"},
                  {"k", "eval.k"},
                  {"direction", "eval.direction"},
                  {"compare", "eval.compare"},
                  {"augmented", "eval.augmented"},
                  {"batch", "train.batch"},
                  {"dtype", "data.dtype"},
                  {"field", "data.field"},
                  {"src-column", "data.src_column"},
                  {"trg-column", "data.trg_column"}};

typedef struct {
    Loaded loaded;
    const char *data, *given[KEYED];
    int64_t seq_len;
    Config config;
    Path scratch;          /* a folder for the store that is made from text; or empty */
    uint64_t text_hash;    /* of that text, where it is not pairs */
    const char *no_losses; /* why, where an encoder has a head */
    Exam exam;
} Evaluation;

/* Data that is named replaces all of the run's, which may lie on another machine. */
static bool choose_data(Evaluation *e, Error *error) {
    Config *c = &e->config;
    if (e->data || e->given[FLORES]) {
        c->data.holdout = 0;
        for (int i = FLORES; i <= AUGMENTED; i++)
            if (!config_set(c, keyed[i].key, NULL, error)) return false;
        if (!config_set_text(&c->data.val, e->data ? e->data : "", error) ||
            !config_set(c, "data.split", "content", error))
            return false;
    }
    for (int i = 0; i < KEYED; i++)
        if (e->given[i] && !config_set(c, keyed[i].key, e->given[i], error)) return false;
    if (!*c->eval.flores && (e->given[LANGUAGES] || e->given[SPLIT] || e->given[AUGMENTED]))
        return FAIL(error, BAD_INPUT, "--languages, --split and --augmented need --flores");
    for (int i = MARGIN; !config_is_mexma(c) && i < KEYED; i++)
        if (e->given[i] && i != DTYPE && i != FIELD)
            return FAIL(error, BAD_INPUT,
                        "%s is a language model, and --%s is for sentence encoders",
                        e->loaded.model.name.text, keyed[i].option);
    if (*c->eval.flores && !config_is_mexma(c))
        return FAIL(error, BAD_INPUT,
                    "%s is a language model, and --flores scores sentence encoders",
                    e->loaded.model.name.text);
    return has_score(c) ||
           FAIL(error, BAD_INPUT, "%s was not trained with a data.val; give --data%s",
                e->loaded.model.name.text, config_is_mexma(c) ? " or --flores" : "");
}

static bool configure(Evaluation *e, Error *error) {
    Model *model = &e->loaded.model;
    Config *c = &e->config;
    const bool gpt = model->shape.family == FAMILY_GPT;
    const int64_t context = shape_context(&model->shape);
    const Path pipeline = path_join(model->folder.text, PIPELINE_FILE);
    Path run;
    if (!config_load(c, path_exists(pipeline.text) ? pipeline.text : NULL, error) ||
        (run_around(model->folder.text, &run) && !config_relocate(c, run.text, error)) ||
        !config_set(c, "model.kind", gpt ? "gpt" : "mexma", error) || !choose_data(e, error))
        return false;
    c->model.vocab = shape_vocab(&model->shape);
    c->run.threads = e->loaded.compute.threads;
    c->eval.batches = AUTO;
    c->eval.train_batches = c->eval.tokens = 0;
    if (c->data.holdout > 0 && e->seq_len != AUTO && e->seq_len != c->data.seq_len)
        return FAIL(error, BAD_INPUT,
                    "the run held out samples of %" PRId64
                    " tokens, so another --seq-len needs --data",
                    c->data.seq_len);
    if (e->seq_len != AUTO)
        c->data.seq_len = e->seq_len;
    else if (gpt)
        c->data.seq_len = gpt_config_seq_len(model->config, &model->shape.gpt);
    else if (c->data.seq_len == AUTO)
        c->data.seq_len = context < USUAL_SENTENCE ? context : USUAL_SENTENCE;
    if (c->data.seq_len > context)
        return FAIL(error, BAD_INPUT,
                    "--seq-len %" PRId64 " is longer than the model's context of %" PRId64,
                    c->data.seq_len, context);
    if (gpt) return true;

    const bool has_pairs = *c->data.val || c->data.holdout > 0 || flores_has(c->eval.flores, "dev");
    e->no_losses = model->head_guessed
                       ? "the model does not say how many attention heads its head has"
                   : model_has_head(model) && !has_pairs
                       ? "they are taken on FLORES's dev split, which is not there"
                       : NULL;
    if (e->no_losses || !model_has_head(model)) model->shape.mexma.head = (HeadShape){0};
    return c->data.seq_len >= 3 ||
           FAIL(error, BAD_INPUT, "--seq-len must be at least 3 for a sentence");
}

static bool make_store(Evaluation *e, char **list, Error *error) {
    const Model *model = &e->loaded.model;
    Path folder = path_join(path_temporary(), "millrace-XXXXXX");
    RawData raw;
    bool ok = raw_open(&raw, *list, &e->config, error) && model_require_tokenizer(model, error) &&
              (e->data || raw.of_pairs || raw_hash(&raw, model->tokenizer, &e->text_hash, error)) &&
              raw_read(&raw, model->tokenizer, &e->config, path_temporary(), error) &&
              (mkdtemp(folder.text) || FAIL_ERRNO(error, FAILURE, "%s", folder.text));
    if (ok) {
        e->scratch = folder;
        const Path store = path_format("%s/data%s", folder.text, raw_extension(&raw));
        pair_corpus_remark(&raw.pairs, raw_name(&raw));
        ok = raw_write(&raw, store.text, error) && config_set_text(list, store.text, error);
    }
    raw_close(&raw);
    return ok;
}

static bool check_beside(const Model *model, const char *list, Error *error) {
    Tokenizer *beside = NULL;
    const bool ok =
        tokenizer_beside(&beside, list, error) && model_check_tokenizer(model, beside, list, error);
    tokenizer_destroy(beside);
    return ok;
}

static bool check_runs_data(const Evaluation *e, const char *list, Error *error) {
    const Config *c = &e->config;
    const char *model = e->loaded.model.folder.text;
    return e->data || e->given[FLORES] ||
           ((!*list ||
             run_data_check(model, c, c->data.holdout > 0 ? DATA_TRAIN : DATA_VAL, list,
                            e->text_hash ? e->text_hash : e->exam.train.fingerprint, error)) &&
            (!*c->eval.flores || run_data_check(model, c, DATA_FLORES, "", 0, error)));
}

/* As the run chose them. */
static bool choose_files(Config *c, char **list, Error *error) {
    Buffer files = {0};
    const bool ok = (list == &c->data.train ? training_files(c, &files, NULL, error)
                                            : validation_files(c, &files, error)) &&
                    config_set_text(list, buffer_text(&files), error);
    buffer_free(&files);
    return ok;
}

static bool open_exam(Evaluation *e, Error *error) {
    Config *c = &e->config;
    char **list = c->data.holdout > 0 ? &c->data.train : &c->data.val;
    bool raw;
    const bool ok =
        (e->data || choose_files(c, list, error)) && data_is_raw(*list, &raw, error) &&
        (raw ? make_store(e, list, error)
             : config_is_mexma(c) || check_beside(&e->loaded.model, *list, error)) &&
        exam_open(&e->exam, c, ALL_TASKS, c->data.train, c->data.val, error) &&
        store_check_tokenizer(&e->exam.val.tokens, tokenizer_fingerprint(e->loaded.model.tokenizer),
                              error) &&
        check_runs_data(e, *list, error);
    /* The store stays open. */
    if (*e->scratch.text) tree_remove(e->scratch.text);
    return ok;
}

static bool evaluate(Evaluation *e, const char *name, Error *error) {
    Loaded *l = &e->loaded;
    Purpose purpose;
    json_t *results = json_object();
    bool ok = model_open_named(&l->model, name, error) && configure(e, error) &&
              open_exam(e, error) && exam_purpose(&e->exam, &l->model, &purpose, error);
    if (ok && e->no_losses) say("note: the losses are left out, since %s", e->no_losses);
    ok = ok && loaded_start(l, &purpose, error) &&
         exam_take(&e->exam, ALL_TASKS, &l->model, &l->instance, &(Pacer){0}, results, error) &&
         results_print(results, error);
    json_decref(results);
    return ok;
}

bool eval_command(int argc, char **argv, Error *error) {
    Evaluation e = {LOADED, .seq_len = AUTO};
    const Option options[] = {
        {"data", "PATH", "Tokens, text or sentence pairs (the run's data.val)", .text = &e.data},
        {"seq-len", "N", "Targets per window, or where sentences are cut (as trained)",
         .integer = &e.seq_len, .min = 1, .max = 1 << 20},
        {"dtype", "TYPE", "uint16 or uint32, for a .bin with no header (auto)",
         .text = &e.given[DTYPE]},
        {"field", "NAME", "Read text as JSON Lines with this member (text, in .jsonl files)",
         .text = &e.given[FIELD]},
        {"src-column", "NAME", "The sources' column or member (src)", .text = &e.given[SRC]},
        {"trg-column", "NAME", "The targets' (trg)", .text = &e.given[TRG]},
        {"batch", "N", "The pairs within which accuracies and KoLeo are taken (as trained)",
         .text = &e.given[BATCH]},
        {"flores", "DIR", "Score xSIM on FLORES-200, each language against English",
         .text = &e.given[FLORES]},
        {"languages", "A,B", "Such as deu_Latn,fra_Latn (all)", .text = &e.given[LANGUAGES]},
        {"split", "NAME", "dev or devtest (dev)", .text = &e.given[SPLIT]},
        {"margin", "NAME", "ratio, distance or absolute (ratio)", .text = &e.given[MARGIN]},
        {"k", "K", "The margin's neighbours (4)", .text = &e.given[K]},
        {"direction", "NAME", "src_to_trg, which is into English, or trg_to_src",
         .text = &e.given[DIRECTION]},
        {"compare", "NAME", "index, or text so that duplicates are no errors (index)",
         .text = &e.given[COMPARE]},
        {"augmented", "JSON", "xSIM++: altered English sentences to add as targets",
         .text = &e.given[AUGMENTED]},
        DEVICE_OPTIONS(e.loaded.compute),
        {0},
    };
    Command command = {
        "eval",
        "MODEL [OPTION...]",
        "Scores every whole window, or every pair, of the data, and prints one JSON object.\n"
        "MODEL is a folder or a Hugging Face hub id.",
        options,
        1,
        1};
    const bool ok = command_parse(&command, argc, argv, error) &&
                    (command.helped || evaluate(&e, command.operands[0], error));
    exam_close(&e.exam);
    config_free(&e.config);
    loaded_close(&e.loaded);
    return ok;
}
