#include "loader/prepare.h"

#include "common/base/number.h"
#include "common/base/options.h"
#include "common/checkpoint/locate.h"
#include "common/store/corpus.h"
#include "common/store/pair_corpus.h"

#include <math.h>
#include <unistd.h>

enum { UNSET = -1, MOST_HELD_PAIRS = 2000 };

typedef struct {
    const char *tokenizer, *out, *format, *field;
    Path expanded_out;
    double val_fraction;
    int64_t seed, threads;
    Inputs inputs;
    PairFiles pairs;
    Documents documents;
} Settings;

/* floor((1 - F) n), for the decimal F that the user wrote rather than the double nearest to it. */
static int64_t training_share(int64_t count, double val_fraction) {
    double held = val_fraction * (double)count, nearest = round(held);
    return count - (int64_t)(fabs(held - nearest) <= 4e-16 * held ? nearest : ceil(held));
}

static Path store_path(const Settings *s, const char *split) {
    return path_format("%s/%s.%s", s->out, split, s->format);
}

static bool check_split(const Settings *s, int64_t count, int64_t split, const char *unit,
                        Error *error) {
    return split > 0 || FAIL(error, BAD_INPUT, "%s %s leave none to train on at --val-fraction %g",
                             label_count(count).text, unit, s->val_fraction);
}

static bool finish(const Settings *s, const Tokenizer *tokenizer, int64_t count, int64_t split,
                   const char *unit, Error *error) {
    const Path train = store_path(s, "train"), val = store_path(s, "val");
    if (!tokenizer_save(tokenizer, s->out, error)) return false;
    /* It would hold another tokenizer's ids, or text that is now trained on. */
    if (split == count && (unlink(val.text) == 0 || records_remove(val.text)))
        say("Removed the earlier %s", val.text);
    say("%s: %s %s, with a vocabulary of %s", train.text, label_count(split).text, unit,
        label_count(tokenizer->size).text);
    if (split < count) say("%s: %s %s", val.text, label_count(count - split).text, unit);
    return true;
}

/* The store of the other format stays, and must not lose its tokenizer. */
static bool check_neighbour(const Settings *s, const Tokenizer *tokenizer, Error *error) {
    const Path other =
        path_join(s->out, strcmp(s->format, "bin") == 0 ? "train.lmdb" : "train.bin");
    Tokenizer *earlier = NULL;
    Error ignored;
    const bool differs = path_exists(other.text) &&
                         tokenizer_beside(&earlier, other.text, &ignored) && earlier &&
                         earlier->fingerprint != tokenizer->fingerprint;
    tokenizer_destroy(earlier);
    return !differs ||
           FAIL(error, BAD_INPUT,
                "%s has another tokenizer, which would be overwritten; choose another --out",
                other.text);
}

static bool prepare_text(Settings *s, const Tokenizer *tokenizer, Error *error) {
    if (!s->format) s->format = "bin";
    if (s->val_fraction == UNSET) s->val_fraction = 0.1;
    if (strcmp(s->format, "bin") == 0 && !fits_bin(tokenizer->size))
        return FAIL(error, BAD_INPUT,
                    "%s %s need more ids than the 65,536 of a .bin file; use --format lmdb",
                    label_count(tokenizer->size).text,
                    strcmp(s->tokenizer, "char") == 0 ? "characters" : "tokens");
    if (!check_neighbour(s, tokenizer, error)) return false;
    Corpus corpus;
    bool ok = corpus_read(&corpus, &s->documents, tokenizer, (int)s->threads, s->out, error);
    const int64_t count = corpus.count, split = training_share(count, s->val_fraction);
    if (ok && count == 0)
        ok = FAIL(error, BAD_INPUT, "%s is empty",
                  inputs_count(&s->inputs) == 1 ? inputs_at(&s->inputs, 0)->path : "every input");
    ok = ok && check_split(s, count, split, "tokens", error) && folder_create(s->out, error) &&
         corpus_write(&corpus, split, store_path(s, "train").text,
                      split < count ? store_path(s, "val").text : NULL, error) &&
         finish(s, tokenizer, count, split, "tokens", error);
    if (ok) corpus_remark(&corpus);
    corpus_close(&corpus);
    return ok;
}

static bool prepare_pairs(Settings *s, const Tokenizer *tokenizer, Error *error) {
    if (!s->format) s->format = "lmdb";
    if (strcmp(s->format, "lmdb") != 0)
        return FAIL(error, BAD_INPUT,
                    "this tokenizer is for sentence pairs, which a .bin file cannot hold; use "
                    "--format lmdb");
    if (!check_neighbour(s, tokenizer, error)) return false;
    PairCorpus corpus;
    bool ok = pair_corpus_read(&corpus, &s->pairs, tokenizer, USUAL_SENTENCE, (int)s->threads,
                               s->out, error);
    const int64_t count = corpus.summary.count;
    const int64_t split = s->val_fraction != UNSET       ? training_share(count, s->val_fraction)
                          : count / 10 < MOST_HELD_PAIRS ? count - count / 10
                                                         : count - MOST_HELD_PAIRS;
    const Holdout holdout = holdout_of(count, (double)(count - split), s->seed);
    ok = ok && check_split(s, count, split, "pairs", error) &&
         pair_corpus_write(&corpus, &holdout, store_path(s, "train").text,
                           store_path(s, "val").text, error) &&
         finish(s, tokenizer, count, split, "pairs", error);
    if (ok)
        pair_corpus_remark(&corpus, inputs_count(&s->inputs) == 1 ? inputs_at(&s->inputs, 0)->path
                                                                  : "the input");
    pair_corpus_close(&corpus);
    return ok;
}

static Tokenizer *choose_tokenizer(Settings *s, Error *error) {
    int64_t pieces;
    if (names_unigram(s->tokenizer, &pieces))
        return inputs_hold(&s->inputs, error) ? tokenizer_train_unigram(&s->pairs, pieces, error)
                                              : NULL;
    if (strcmp(s->tokenizer, "char") != 0) return tokenizer_named(s->tokenizer, error);
    static bool present[CODE_POINTS];
    return inputs_hold(&s->inputs, error) && corpus_characters(&s->documents, present, error)
               ? tokenizer_of_characters(present, error)
               : NULL;
}

static bool prepare(Settings *s, const Command *command, Error *error) {
    if (!s->tokenizer || !s->out || !*s->out)
        return FAIL(error, BAD_INPUT, "prepare needs %s",
                    s->tokenizer ? "--out DIR" : "--tokenizer char, or a tokenizer's path");
    /* The shell leaves the ~ of --out=~/data alone. */
    s->expanded_out = path_absolute(s->out);
    if (*s->out == '~') s->out = s->expanded_out.text;
    if (s->format && strcmp(s->format, "bin") != 0 && strcmp(s->format, "lmdb") != 0)
        return FAIL(error, BAD_INPUT, "--format is '%s', but must be bin or lmdb", s->format);
    if (path_exists(path_join(s->out, "config.json").text))
        return FAIL(error, BAD_INPUT,
                    "%s holds a model, whose tokenizer would be overwritten; choose another --out",
                    s->out);
    for (int i = 0; i < command->operand_count; i++)
        if (!inputs_add(&s->inputs, command->operands[i], error)) return false;
    if (inputs_count(&s->inputs) == 0) return FAIL(error, BAD_INPUT, "the input holds no files");
    if (s->pairs.aligned && inputs_count(&s->inputs) % 2 != 0)
        return FAIL(error, BAD_INPUT,
                    "--pairs takes files in twos: the sources, then their translations");
    s->documents = (Documents){&s->inputs, s->field};

    Tokenizer *tokenizer = choose_tokenizer(s, error);
    if (!tokenizer) return false;
    const bool ok =
        tokenizer_is_for_sentences(tokenizer) ? prepare_pairs(s, tokenizer, error)
        : s->pairs.aligned
            ? FAIL(error, BAD_INPUT, "--pairs needs a sentence encoder's tokenizer, or unigram:N")
            : prepare_text(s, tokenizer, error);
    tokenizer_destroy(tokenizer);
    return ok;
}

bool prepare_command(int argc, char **argv, Error *error) {
    Settings s = {
        .field = "", .val_fraction = UNSET, .seed = 1337, .pairs = {&s.inputs, {"src", "trg"}}};
    const Option options[] = {
        {"tokenizer", "NAME", "char, unigram:N, or a tokenizer's path or hub id",
         .text = &s.tokenizer},
        {"out", "DIR", "Where the files go", .text = &s.out},
        {"format", "bin|lmdb", "16-bit ids with no header (for text), or LMDB (for pairs)",
         .text = &s.format},
        {"val-fraction", "F", "The share to hold out (0.1, but at most 2,000 pairs; may be 0)",
         .real = &s.val_fraction, .min = 0, .max = 1},
        {"field", "NAME", "Read text as JSON Lines with this member (text, in .jsonl files)",
         .text = &s.field},
        {"pairs", .help = "The inputs go in twos, aligned line by line", .flag = &s.pairs.aligned},
        {"src-column", "NAME", "The sources' column or member, or its number (src)",
         .text = &s.pairs.columns[0]},
        {"trg-column", "NAME", "The targets', likewise (trg)", .text = &s.pairs.columns[1]},
        {"seed", "N", "Decides which pairs are held out (1337)", .integer = &s.seed, .min = 0,
         .max = 1e15},
        {"threads", "N", "CPU threads (one per processor)", .integer = &s.threads, .min = 1,
         .max = 256},
        {0},
    };
    Command command = {
        "prepare",
        "--tokenizer char|PATH --out DIR [OPTION...] INPUT...",
        "Turns text into DIR/train.bin and DIR/val.bin, with the tokenizer beside them. With a "
        "sentence\n"
        "encoder's tokenizer, turns pairs in CSV, TSV or JSON Lines into DIR/train.lmdb and "
        "DIR/val.lmdb.\n"
        "The inputs are files or folders, perhaps compressed with gzip; - is standard input.",
        options,
        1,
        INT_MAX};
    const bool ok = command_parse(&command, argc, argv, error) &&
                    (command.helped || prepare(&s, &command, error));
    inputs_free(&s.inputs);
    return ok;
}
