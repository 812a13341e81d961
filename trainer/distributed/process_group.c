#include "trainer/distributed/process_group.h"

#include "common/base/path.h"
#include "common/base/process.h"
#include "common/run/plan.h"
#include "common/run/rank_environment.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Seconds: for which a rank expects its next order at any moment, and for which the first waits
 * for the others to end. */
static const double eagerness = 0.005;
enum { PARTING = 8 };

bool team_open(Team *team, Error *error) {
    *team = (Team){0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!environment_unpack(error)) return false;
    /* Sums that the NVLink switch makes do not repeat their bits. */
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    /* Open MPI's plug-ins need its symbols. */
    void *library = dlopen(path_beside_program(MPI_LIBRARY).text, RTLD_NOW | RTLD_GLOBAL);
    void *symbol = library ? dlsym(library, "millrace_world_open") : NULL;
    if (!symbol) return FAIL(error, BAD_INPUT, "cannot load MPI: %s", dlerror());
    WorldOpen *open_world;
    memcpy(&open_world, &symbol, sizeof symbol);
    team->world = open_world(MILLRACE_VERSION);
    return team->world || FAIL(error, BAD_INPUT,
                               MPI_LIBRARY " is from another release, or its MPI has no threads");
}

void team_close(Team *team) {
    if (team_rank(team) == 0) alarm(PARTING);
    team->world->close();
}

bool team_agree(Team *team, bool ok, Error *error) {
    const World *w = team->world;
    if (!w) return ok;
    team->mustered = true;
    const int first = w->least(ok ? w->ranks : w->rank);
    if (first == w->ranks) return true;
    if (first == w->rank && first > 0) error_prefix(error, "rank %d", first);
    w->broadcast(first, error, sizeof *error);
    team->disbanded = true;
    return false;
}

void team_send_order(Team *team, int rank, const Order *order) {
    team->world->send(rank, order, sizeof *order);
}

void team_send_batch(Team *team, int rank, const SampleBuffers *samples) {
    for (int i = 0; i < SAMPLE_ARRAYS; i++)
        team->world->send(rank, samples->arrays[i].data, samples->arrays[i].size);
}

void team_listen(Team *team) {
    for (int from; team->world && team->world->peek(&from) >= 0; raise(SIGTERM))
        team->world->receive(from, NULL, 0);
}

void team_disband(Team *team) {
    if (!team->mustered) team_agree(team, false, &(Error){FAILURE, "it did not start"});
    for (int rank = 1; team->world && !team->disbanded && rank < team->world->ranks; rank++)
        team_send_order(team, rank, &(Order){0});
    team->disbanded = true;
}

/* MPI's own wait would keep a core busy for as long as the first rank waits for data. */
static size_t await_message(Team *team) {
    const World *w = team->world;
    int from;
    int64_t bytes;
    for (const double since = clock_now(); (bytes = w->peek(&from)) < 0;) {
        if (stop_requested() && !team->stopping) {
            team->stopping = true;
            w->send(0, NULL, 0);
        }
        if (clock_now() < since + eagerness)
            sched_yield();
        else
            clock_sleep(0.0002);
    }
    return (size_t)bytes;
}

bool team_await_order(Team *team, Order *order) {
    await_message(team);
    team->world->receive(0, order, sizeof *order);
    team->disbanded = order->step == 0;
    return !team->disbanded;
}

bool team_receive_batch(Team *team, SampleBuffers *samples, Error *error) {
    samples_clear(samples);
    for (int i = 0; i < SAMPLE_ARRAYS; i++) {
        const size_t bytes = await_message(team);
        void *room = buffer_extend(&samples->arrays[i], bytes);
        if (!room) return FAIL_MEMORY(error);
        team->world->receive(0, room, bytes);
    }
    return true;
}
