/* A loader, evaluator or logger that joins a run. It asks the trainer for the run's settings, makes
 * itself a folder with them, and runs the role there until the trainer says that the run is over.
 */
#pragma once

#include "common/run/routes.h"
#include "pipelines/cli/request.h"

bool guest_serve(RoleKind kind, const Request *request, Error *error);
