#include "trainer/distributed/process_group.h"

#include "common/base/path.h"
#include "common/base/process.h"
#include "common/run/plan.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/prctl.h>

bool process_group_open(ProcessGroup *group, Error *error) {
    *group = (ProcessGroup){0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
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
    group->comm->close();
}

static void share_error(const Communicator *comm, Comm on, int from, Error *error) {
    if (from == comm->rank && from > 0)
        error_prefix(error, "rank %d on %s", from, host_name().text);
    comm->broadcast(on, from, error, sizeof *error);
}

bool ranks_all_ok(const Communicator *comm, Comm on, bool ok, Error *error) {
    const int first = comm->allreduce_min(on, ok ? comm->ranks : comm->rank);
    if (first < comm->ranks) share_error(comm, on, first, error);
    return first == comm->ranks;
}

bool process_group_all_ok(ProcessGroup *group, bool ok, Error *error) {
    if (!group->comm) return ok;
    group->synced = true;
    if (ranks_all_ok(group->comm, COMM_CONTROL, ok, error)) return true;
    group->shut_down = true;
    return false;
}

void process_group_gather(ProcessGroup *group, void *shares, size_t bytes_per_rank) {
    if (!group->comm) return;
    const double start = clock_now();
    group->comm->all_gather(COMM_CONTROL, shares, bytes_per_rank);
    group->waited += clock_now() - start;
}

void process_group_share_error(ProcessGroup *group, int from, Error *error) {
    if (group->comm) share_error(group->comm, COMM_CONTROL, from, error);
}

static void broadcast_command(ProcessGroup *group, StepCommand *command) {
    const double start = clock_now();
    group->comm->broadcast(COMM_CONTROL, 0, command, sizeof *command);
    group->waited += clock_now() - start;
}

void process_group_command(ProcessGroup *group, StepCommand command) {
    if (group->comm && !group->shut_down) broadcast_command(group, &command);
}

void process_group_command_save(ProcessGroup *group) {
    process_group_command(group, (StepCommand){.kind = COMMAND_SAVE});
}

void process_group_shut_down(ProcessGroup *group) {
    if (!group->synced)
        process_group_all_ok(group, false,
                             &(Error){.kind = FAILURE, .message = "it did not start"});
    process_group_command(group, (StepCommand){.kind = COMMAND_END});
    group->shut_down = true;
}

bool process_group_await_command(ProcessGroup *group, StepCommand *command) {
    if (group->shut_down) return false;
    broadcast_command(group, command);
    group->shut_down = command->kind == COMMAND_END;
    return !group->shut_down;
}
