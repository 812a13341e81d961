/* From the keys under net to where a process finds each channel's peers. */
#pragma once

#include "common/config/config.h"
#include "common/net/network.h"

typedef enum { ROLE_TRAINER, ROLE_LOADER, ROLE_EVALUATOR, ROLE_LOGGER, ROLE_KINDS } RoleKind;
extern const char *const role_names[ROLE_KINDS];

/* Checks the addresses, loads the keys and sets the routes, which point into `config`. A remote
 * role is a process that `millrace start` has joined to the run. Stop the network either way. */
bool network_route(Network *net, const Config *config, RoleKind kind, bool remote, Error *error);
