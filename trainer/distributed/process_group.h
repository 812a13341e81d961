/* Data parallelism. Rank 0 alone talks to loaders, evaluators and the logger, saves, and decides
 * when to stop. It sends each step's micro-batches to the other ranks, which only compute.
 *
 * A failure of MPI itself ends the process, and the supervisor then restarts all ranks. */
#pragma once

#include "common/data/formats/masking.h"
#include "common/objectives/objective.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct {
    const Communicator *comm; /* NULL for a lone trainer, which neither opens nor closes it */
    bool synced, shut_down;
    bool stopping; /* this rank has asked the first to stop */
} ProcessGroup;

/* Starts MPI. */
bool process_group_open(ProcessGroup *group, Error *error);

/* Waits for the other ranks, so it is reached only if none has crashed. */
void process_group_close(ProcessGroup *group);

static inline int process_group_rank(const ProcessGroup *group) {
    return group->comm ? group->comm->rank : 0;
}

/* Every rank says whether it is ready. If any is not, all get its error, and the process group
 * shuts down. */
bool process_group_all_ok(ProcessGroup *group, bool ok, Error *error);

typedef enum { COMMAND_END, COMMAND_STEP, COMMAND_SAVE } CommandKind;

/* Has every other rank call worker_follow_save. Does nothing for a lone trainer. */
void process_group_command_save(ProcessGroup *group);

/* What a rank needs for a step, besides its micro-batches. */
typedef struct {
    CommandKind kind;
    int64_t step, first_sample; /* the rank's own */
    double lr;
    LossCounts counts; /* of all ranks together */
} StepCommand;

/* From the first rank: the command, then each of its micro-batches. */
void process_group_send_command(ProcessGroup *group, int rank, const StepCommand *command);
void process_group_send_batch(ProcessGroup *group, int rank, const SampleBuffers *samples);

/* Passes on to this process any other rank's request to stop. */
void process_group_listen(ProcessGroup *group);
/* Lets the others go, also where they still wait to agree. */
void process_group_shut_down(ProcessGroup *group);

/* For the others. False once the process group shuts down. */
bool process_group_await_command(ProcessGroup *group, StepCommand *command);
bool process_group_receive_batch(ProcessGroup *group, SampleBuffers *samples, Error *error);
