#include "common/base/subcommand.h"

#include <string.h>

bool subcommand_run(const Subcommand *subcommands, int argc, char **argv, int *status) {
    for (const Subcommand *subcommand = subcommands; argc > 1 && subcommand->name; subcommand++) {
        if (strcmp(argv[1], subcommand->name) != 0) continue;
        Error error;
        *status = subcommand->run(argc - 1, argv + 1, &error) ? 0 : error_report(&error);
        return true;
    }
    return false;
}
