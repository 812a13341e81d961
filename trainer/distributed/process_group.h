/* Data parallelism. Rank 0 alone talks to the evaluators and the logger, and decides what comes
 * next. The other ranks follow its commands.
 *
 * A failure of MPI itself ends the process, and the supervisor then restarts all ranks. */
#pragma once

#include "common/objectives/objective.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct {
    const Communicator *comm; /* NULL for a lone trainer, which neither opens nor closes it */
    bool synced, shut_down;
    double waited; /* seconds so far, for commands and in process_group_gather */
} ProcessGroup;

/* Starts MPI. */
bool process_group_open(ProcessGroup *group, Error *error);

/* Waits for the other ranks, so it is reached only if none has crashed. */
void process_group_close(ProcessGroup *group);

static inline int process_group_rank(const ProcessGroup *group) {
    return group->comm ? group->comm->rank : 0;
}

/* Every rank says whether it is ready. If any is not, all get the error of the first such. */
bool ranks_all_ok(const Communicator *comm, Comm on, bool ok, Error *error);

/* The same, and after an error the process group shuts down. */
bool process_group_all_ok(ProcessGroup *group, bool ok, Error *error);

/* Rank r's share lies at r x bytes_per_rank. Does nothing for a lone trainer. */
void process_group_gather(ProcessGroup *group, void *shares, size_t bytes_per_rank);

/* Every rank gets that one's error, which then names it unless it is the first. */
void process_group_share_error(ProcessGroup *group, int from, Error *error);

typedef enum { COMMAND_END, COMMAND_CONNECT, COMMAND_STEP, COMMAND_SAVE } CommandKind;

/* What a rank needs for a step, besides its micro-batches. The agreement completes it. */
typedef struct {
    CommandKind kind;
    int64_t step, first_sample; /* the latter is the step's, and once agreed the rank's own */
    double lr;
    LossCounts counts; /* of all ranks together */
} StepCommand;

/* From the first rank to all others. These do nothing for a lone trainer. */
void process_group_command(ProcessGroup *group, StepCommand command);
/* Has them call worker_follow_save. */
void process_group_command_save(ProcessGroup *group);
/* Lets them go, also where they still wait to agree. */
void process_group_shut_down(ProcessGroup *group);

/* For the others. False once the process group shuts down. */
bool process_group_await_command(ProcessGroup *group, StepCommand *command);
