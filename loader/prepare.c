#include "loader/prepare.h"

#include "common/base/number.h"
#include "common/base/options.h"
#include "common/store/corpus.h"

#include <math.h>
#include <unistd.h>

typedef struct {
    const char *tokenizer, *out, *format;
    double val_fraction;
} Settings;

/* floor((1 - F) n), for the decimal F that the user wrote rather than the double nearest to it. */
static int64_t training_tokens(int64_t count, double val_fraction) {
    double held = val_fraction * (double)count, nearest = round(held);
    return count - (int64_t)(fabs(held - nearest) <= 4e-16 * held ? nearest : ceil(held));
}

static bool write_files(const Settings *s, const Corpus *corpus, const Tokenizer *tokenizer,
                        Error *error) {
    int64_t count;
    if (!corpus_count(corpus, tokenizer, &count, error)) return false;
    int64_t split = training_tokens(count, s->val_fraction);
    if (count == 0)
        return FAIL(error, BAD_INPUT, "%s is empty",
                    corpus->count == 1 ? corpus->paths[0] : "every input");
    if (split == 0)
        return FAIL(error, BAD_INPUT, "%s tokens leave none to train on at --val-fraction %g",
                    label_count(count).text, s->val_fraction);
    if (path_exists(path_join(s->out, "config.json").text))
        return FAIL(error, BAD_INPUT,
                    "%s holds a model, whose tokenizer would be overwritten; choose another --out",
                    s->out);

    Path train = path_join(s->out, "train.bin"), val = path_join(s->out, "val.bin");
    if (!folder_create(s->out, error) ||
        !corpus_write(corpus, tokenizer, split, train.text, split < count ? val.text : NULL,
                      error) ||
        !tokenizer_save(tokenizer, s->out, error))
        return false;
    /* It would hold another tokenizer's ids, or text that is now trained on. */
    if (split == count && unlink(val.text) == 0) say("Removed the earlier %s", val.text);
    say("%s: %s tokens, with a vocabulary of %s", train.text, label_count(split).text,
        label_count(tokenizer_size(tokenizer)).text);
    if (split < count) say("%s: %s tokens", val.text, label_count(count - split).text);
    corpus_remark(corpus);
    return true;
}

bool prepare_command(int argc, char **argv, Error *error) {
    Settings s = {.format = "bin", .val_fraction = 0.1};
    const Option options[] = {
        {"tokenizer", "char|PATH", "One id per character of the input, or an earlier tokenizer",
         .text = &s.tokenizer},
        {"out", "DIR", "Where the files go", .text = &s.out},
        {"format", "bin", "Little-endian 16-bit ids with no header", .text = &s.format},
        {"val-fraction", "F", "The share at the end that goes to val.bin (0.1; may be 0)",
         .real = &s.val_fraction, .min = 0, .max = 1},
        {0},
    };
    Command command = {"prepare",
                       "--tokenizer char|PATH --out DIR [OPTION...] INPUT...",
                       "Turns UTF-8 text into DIR/train.bin and DIR/val.bin, with the tokenizer "
                       "beside them.\nThe inputs are joined in order; - is standard input.",
                       options,
                       1,
                       INT_MAX};
    if (!command_parse(&command, argc, argv, error)) return false;
    if (command.helped) return true;
    if (!s.tokenizer || !s.out || !*s.out)
        return FAIL(error, BAD_INPUT, "prepare needs %s",
                    s.tokenizer ? "--out DIR" : "--tokenizer char, or a tokenizer's path");
    if (strcmp(s.format, "bin") != 0)
        return FAIL(error, BAD_INPUT, "--format is '%s', but must be bin", s.format);

    Corpus corpus;
    Tokenizer *tokenizer = NULL;
    if (corpus_open(&corpus, (const char *const *)command.operands, (size_t)command.operand_count,
                    error))
        tokenizer = strcmp(s.tokenizer, "char") == 0
                        ? tokenizer_build(corpus.texts, corpus.count, error)
                        : tokenizer_load(s.tokenizer, error);
    bool ok = tokenizer && write_files(&s, &corpus, tokenizer, error);
    tokenizer_destroy(tokenizer);
    corpus_close(&corpus);
    return ok;
}
