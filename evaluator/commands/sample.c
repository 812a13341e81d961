/* `millrace sample`. */
#include "evaluator/commands/commands.h"
#include "evaluator/commands/loaded_model.h"
#include "evaluator/generation.h"

static bool sample(Loaded *l, const char *name, const Generation *settings, Error *error) {
    Buffer text = {0};
    bool ok = loaded_open(l, name, FAMILY_GPT, error) &&
              loaded_start(l, &(Purpose){.generate = true}, error) &&
              generate(&l->instance, l->model.tokenizer, settings, &text, error);
    if (ok) putchar('\n');
    buffer_free(&text);
    return ok && output_finish(error);
}

/* The temperature and the seed are AUTO where they were not given. */
static bool settle_draws(Generation *settings, int64_t seed, Error *error) {
    const char *drawing = settings->top_k > 0 ? "--top-k" : seed != AUTO ? "--seed" : NULL;
    if (drawing && settings->temperature == 0)
        return FAIL(error, BAD_INPUT,
                    "--temperature 0 is greedy, so %s would do nothing; leave one of them out",
                    drawing);
    if (settings->temperature == AUTO) settings->temperature = drawing ? 1 : 0;
    settings->seed = seed == AUTO ? 1337 : (uint64_t)seed;
    return true;
}

bool sample_command(int argc, char **argv, Error *error) {
    Loaded loaded = LOADED;
    Generation settings = {.tokens = 200, .temperature = AUTO, .stream = stdout};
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
        DEVICE_OPTIONS(loaded.compute),
        {0},
    };
    Command command = {"sample",
                       "MODEL [--prompt TEXT] [OPTION...]",
                       "Prints the prompt and its continuation, up to the model's end token.\n"
                       "MODEL is a folder or a Hugging Face hub id.",
                       options,
                       1,
                       1};
    bool ok = command_parse(&command, argc, argv, error);
    settings.prompt = bytes_of(prompt);
    settings.ends_from = endless ? NULL : &loaded.model;
    ok = ok && (command.helped || (settle_draws(&settings, seed, error) &&
                                   sample(&loaded, command.operands[0], &settings, error)));
    loaded_close(&loaded);
    return ok;
}
