/* `millrace sample`. */
#include "common/base/text.h"
#include "evaluator/commands/commands.h"
#include "evaluator/commands/loaded_model.h"
#include "evaluator/generation.h"

#include <unistd.h>

/* A terminal must not act on control codes that a model writes. */
static bool print_text(void *stream, Bytes text, Error *error) {
    SCOPED(buffer_free) Buffer visible = {0};
    if (isatty(fileno(stream))) {
        text_append_visible(&visible, text, true);
        text = buffer_bytes(&visible);
    }
    fwrite(text.data, 1, text.size, stream);
    return output_finish(error);
}

static bool sample(LoadedModel *l, const char *name, const Generation *settings, Error *error) {
    return loaded_model_open(l, name, false, error) &&
           loaded_model_start(l, &(Workload){.generate = true}, error) &&
           generate(&l->model, l->stored.tokenizer, settings, error) &&
           print_text(stdout, bytes_of("\n"), error);
}

/* The temperature and the seed are AUTO where they were not given. */
static bool resolve_sampling(Generation *settings, int64_t seed, Error *error) {
    const char *option = settings->top_k > 0 ? "--top-k" : seed != AUTO ? "--seed" : NULL;
    if (option && settings->temperature == 0)
        return FAIL(error, BAD_INPUT,
                    "--temperature 0 is greedy, so %s would do nothing; leave one of them out",
                    option);
    if (settings->temperature == AUTO) settings->temperature = option ? 1 : 0;
    settings->seed = seed == AUTO ? 1337 : (uint64_t)seed;
    return true;
}

bool sample_command(int argc, char **argv, Error *error) {
    LoadedModel loaded = LOADED;
    Generation settings = {
        .tokens = 200, .temperature = AUTO, .on_text = print_text, .listener = stdout};
    const char *prompt = "";
    int64_t seed = AUTO;
    bool endless = false;
    const Option options[] = {
        {"prompt", "TEXT", "What to continue (a new line)", .text = &prompt},
        {"tokens", "N", "The most to add (200)", .integer = &settings.tokens, .min = 0, .max = 1e8},
        {"temperature", "T", "0 is greedy (0, or 1 with --top-k or --seed)",
         .real = &settings.temperature, .min = 0, .max = 1e6},
        {"top-k", "K", "Draw among the K likeliest tokens only", .integer = &settings.top_k,
         .min = 1, .max = 1e9},
        {"seed", "N", "Decides the draws (1337)", .integer = &seed, .min = 0, .max = 1e15},
        {"ignore-eos", .help = "Go on past the model's end token, and print it", .flag = &endless},
        DEVICE_OPTIONS(loaded.device_options),
        {0},
    };
    Command command = {.name = "sample",
                       .usage = "MODEL [--prompt TEXT] [OPTION...]",
                       .description =
                           "Prints the prompt and its continuation, up to the model's end token.\n"
                           "MODEL is a folder or a Hugging Face hub id.",
                       .options = options,
                       .operand_range = {1, 1}};
    bool ok = command_parse(&command, argc, argv, error);
    settings.prompt = bytes_of(prompt);
    settings.ends_from = endless ? NULL : &loaded.stored;
    ok = ok && (command.helped || (resolve_sampling(&settings, seed, error) &&
                                   sample(&loaded, command.operands[0], &settings, error)));
    loaded_model_close(&loaded);
    return ok;
}
