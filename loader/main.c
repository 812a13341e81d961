/* The loader: serves batches to a trainer, and makes the token files that it serves them from. */
#include "loader/prepare.h"
#include "loader/server.h"

int main(int argc, char **argv) {
    Error error;
    if (argc > 1 && strcmp(argv[1], "prepare") == 0)
        return prepare_command(argc - 1, argv + 1, &error) ? 0 : error_report(&error);
    return role_main(ROLE_LOADER, loader_serve, argc, argv);
}
