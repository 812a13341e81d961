/* `millrace sample`. */
#include "evaluator/commands.h"
#include "evaluator/generation.h"
#include "evaluator/loaded.h"

static bool sample(Loaded *l, const char *name, const Generation *settings, Error *error) {
    Buffer text = {0};
    bool ok = loaded_open(l, name, FAMILY_GPT, error) &&
              loaded_start(l, &(Purpose){.generate = true}, error) &&
              generate(&l->instance, l->model.tokenizer, settings, &text, error);
    if (ok) putchar('\n');
    buffer_free(&text);
    return ok && output_finish(error);
}

bool sample_command(int argc, char **argv, Error *error) {
    Loaded loaded = LOADED;
    Generation settings = {.tokens = 200, .stream = stdout};
    const char *prompt = "";
    int64_t seed = 1337;
    const Option options[] = {
        {"prompt", "TEXT", "What to continue (a new line)", .text = &prompt},
        {"tokens", "N", "How many to add (200)", .integer = &settings.tokens, .min = 0, .max = 1e8},
        {"temperature", "T", "Draw at this temperature, rather than greedily",
         .real = &settings.temperature, .min = 0, .max = 1e6},
        {"top-k", "K", "Draw among the K likeliest tokens only", .integer = &settings.top_k,
         .min = 1, .max = 1e9},
        {"seed", "N", "Decides the draws (1337)", .integer = &seed, .min = 0, .max = 1e15},
        DEVICE_OPTIONS(loaded.compute),
        {0},
    };
    Command command = {
        "sample",
        "MODEL [--prompt TEXT] [OPTION...]",
        "Prints the prompt and its continuation. MODEL is a folder or a Hugging Face hub id.",
        options,
        1,
        1};
    bool ok = command_parse(&command, argc, argv, error);
    settings.prompt = bytes_of(prompt);
    settings.seed = (uint64_t)seed;
    ok = ok && (command.helped || sample(&loaded, command.operands[0], &settings, error));
    loaded_close(&loaded);
    return ok;
}
