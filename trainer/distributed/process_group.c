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

/* Seconds: for which a rank expects its next command at any moment, and for which the first waits
 * for the others to end. */
static const double spin_time = 0.005;
enum { EXIT_TIMEOUT = 8 };

bool process_group_open(ProcessGroup *group, Error *error) {
    *group = (ProcessGroup){0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!environment_unpack(error)) return false;
    /* Sums that the NVLink switch makes do not repeat their bits. */
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    /* Open MPI's plug-ins need its symbols. */
    void *library = dlopen(path_beside_program(MPI_LIBRARY).text, RTLD_NOW | RTLD_GLOBAL);
    void *symbol = library ? dlsym(library, "millrace_communicator_open") : NULL;
    if (!symbol) return FAIL(error, BAD_INPUT, "cannot load MPI: %s", dlerror());
    CommunicatorOpen *open_comm;
    memcpy(&open_comm, &symbol, sizeof symbol);
    group->comm = open_comm(MILLRACE_VERSION);
    return group->comm || FAIL(error, BAD_INPUT,
                               MPI_LIBRARY " is from another release, or its MPI has no threads");
}

void process_group_close(ProcessGroup *group) {
    if (process_group_rank(group) == 0) alarm(EXIT_TIMEOUT);
    group->comm->close();
}

bool process_group_all_ok(ProcessGroup *group, bool ok, Error *error) {
    const Communicator *w = group->comm;
    if (!w) return ok;
    group->synced = true;
    const int first = w->allreduce_min(COMM_CONTROL, ok ? w->ranks : w->rank);
    if (first == w->ranks) return true;
    if (first == w->rank && first > 0) error_prefix(error, "rank %d", first);
    w->broadcast(COMM_CONTROL, first, error, sizeof *error);
    group->shut_down = true;
    return false;
}

void process_group_send_command(ProcessGroup *group, int rank, const StepCommand *command) {
    group->comm->send(COMM_CONTROL, rank, command, sizeof *command);
}

void process_group_command_save(ProcessGroup *group) {
    for (int rank = 1; group->comm && rank < group->comm->ranks; rank++)
        process_group_send_command(group, rank, &(StepCommand){.kind = COMMAND_SAVE});
}

void process_group_send_batch(ProcessGroup *group, int rank, const SampleBuffers *samples) {
    for (int i = 0; i < SAMPLE_ARRAYS; i++)
        group->comm->send(COMM_CONTROL, rank, samples->arrays[i].data, samples->arrays[i].size);
}

void process_group_listen(ProcessGroup *group) {
    for (int from; group->comm && group->comm->peek(COMM_CONTROL, &from) >= 0; raise(SIGTERM))
        group->comm->receive(COMM_CONTROL, from, NULL, 0);
}

void process_group_shut_down(ProcessGroup *group) {
    if (!group->synced)
        process_group_all_ok(group, false,
                             &(Error){.kind = FAILURE, .message = "it did not start"});
    for (int rank = 1; group->comm && !group->shut_down && rank < group->comm->ranks; rank++)
        process_group_send_command(group, rank, &(StepCommand){0});
    group->shut_down = true;
}

/* MPI's own wait would keep a core busy for as long as the first rank waits for data. */
static size_t await_message(ProcessGroup *group) {
    const Communicator *w = group->comm;
    int from;
    int64_t bytes;
    for (const double since = clock_now(); (bytes = w->peek(COMM_CONTROL, &from)) < 0;) {
        if (stop_requested() && !group->stopping) {
            group->stopping = true;
            w->send(COMM_CONTROL, 0, NULL, 0);
        }
        if (clock_now() < since + spin_time)
            sched_yield();
        else
            clock_sleep(0.0002);
    }
    return (size_t)bytes;
}

bool process_group_await_command(ProcessGroup *group, StepCommand *command) {
    await_message(group);
    group->comm->receive(COMM_CONTROL, 0, command, sizeof *command);
    group->shut_down = command->kind == COMMAND_END;
    return !group->shut_down;
}

bool process_group_receive_batch(ProcessGroup *group, SampleBuffers *samples, Error *error) {
    samples_clear(samples);
    for (int i = 0; i < SAMPLE_ARRAYS; i++) {
        const size_t bytes = await_message(group);
        void *room = buffer_extend(&samples->arrays[i], bytes);
        if (!room) return FAIL_MEMORY(error);
        group->comm->receive(COMM_CONTROL, 0, room, bytes);
    }
    return true;
}
