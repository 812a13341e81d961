/* What of the run lies on other machines. */
#include "common/base/list.h"
#include "common/run/eval_tasks.h"
#include "common/run/routes.h"
#include "pipelines/cli/live_processes.h"
#include "pipelines/plan/checks.h"
#include "pipelines/remote/mpi_launch.h"

bool check_network(Checks *c, Error *error) {
    const Config *config = &c->config;
    Network network = {0};
    const bool ok = network_route(&network, config, ROLE_TRAINER, false, error);
    network_stop(&network);

    bool raw;
    Error missing;
    c->splits[VAL].unused = config_is_networked(config) &&
                            !(tasks_here(config) & TASK_VALIDATION) &&
                            !data_is_raw(config->data.val, &raw, &missing);
    const size_t dialled = list_count(config->net.loaders) + list_count(config->net.evaluators);
    return ok && (c->gpu_bytes > 0 || mpi_check(config, error)) &&
           check_open_files(0, config->run.loaders + config->run.evaluators + 2 * (int64_t)dialled,
                            error);
}
