#include "common/base/subcommand.h"

#include <string.h>

bool verb_run(const Verb *verbs, int argc, char **argv, int *status) {
    for (const Verb *verb = verbs; argc > 1 && verb->name; verb++) {
        if (strcmp(argv[1], verb->name) != 0) continue;
        Error error;
        *status = verb->run(argc - 1, argv + 1, &error) ? 0 : error_report(&error);
        return true;
    }
    return false;
}
