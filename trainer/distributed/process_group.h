/* Data parallelism. The first rank is the trainer as ever: it alone talks to loaders, evaluators
 * and the logger, saves, and decides when to stop. It deals each step's micro-batches out to the
 * other ranks, which only compute. */
#pragma once

#include "common/data/formats/masking.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct {
    const World *world; /* NULL for a lone trainer, for which all of this does nothing */
    bool mustered, disbanded;
    bool stopping; /* this rank has asked the first to stop */
} Team;

/* Starts MPI. */
bool team_open(Team *team, Error *error);

/* Waits for the other ranks, so it is reached only if none has crashed. */
void team_close(Team *team);

static inline int team_rank(const Team *team) {
    return team->world ? team->world->rank : 0;
}

/* Every rank says whether it is well. If any is not, all get its error, and the team disbands. */
bool team_agree(Team *team, bool ok, Error *error);

/* What a rank needs for a step, besides its micro-batches. */
typedef struct {
    int64_t step, first_draw; /* the rank's own */
    double lr;
    PairCounts counts; /* of all ranks together */
} Order;

/* From the first rank: the order, then each of its micro-batches. */
void team_send_order(Team *team, int rank, const Order *order);
void team_send_batch(Team *team, int rank, const SampleBuffers *samples);

/* Passes on to this process any other rank's request to stop. */
void team_listen(Team *team);
/* Lets the others go, also where they still wait to agree. */
void team_disband(Team *team);

/* For the others. False once the team has disbanded. */
bool team_await_order(Team *team, Order *order);
bool team_receive_batch(Team *team, SampleBuffers *samples, Error *error);
