/* `millrace start` for a loader, an evaluator or a logger. It asks the trainer
 * (trainer/join_server.h) for the run's settings, has join_setup.h make a folder with them, and
 * runs the role there as a child until the trainer says that the run is over. It starts the role
 * again if the settings change, and fails with BAD_INPUT if the local data is not the run's. */
#pragma once

#include "common/run/routes.h"
#include "pipelines/cli/request.h"

bool join_run(RoleKind kind, const Request *request, Error *error);
