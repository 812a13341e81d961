/* The loader: serves batches to a trainer, and makes the token files that it serves them from. */
#include "common/base/subcommand.h"
#include "loader/prepare.h"
#include "loader/server.h"

int main(int argc, char **argv) {
    static const Subcommand subcommands[] = {{"prepare", prepare_command}, {0}};
    int status;
    if (subcommand_run(subcommands, argc, argv, &status)) return status;
    return role_main(ROLE_LOADER, loader_serve, argc, argv);
}
