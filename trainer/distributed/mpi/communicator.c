#include "trainer/distributed/mpi/communicator.h"

#include <mpi.h>
#include <string.h>

/* MPI counts in ints. */
enum { MOST = 1 << 26 };

static int part_of(int64_t left) {
    return left < MOST ? (int)left : MOST;
}

static void send(int to, const void *data, size_t bytes) {
    MPI_Send(data, (int)bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD);
}

static int64_t peek(int *from) {
    MPI_Status status;
    int waiting, bytes;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &waiting, &status);
    if (!waiting) return -1;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    *from = status.MPI_SOURCE;
    return bytes;
}

static void receive(int from, void *data, size_t bytes) {
    MPI_Recv(data, (int)bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void broadcast(int from, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOST)
        MPI_Bcast((char *)data + done, part_of((int64_t)(bytes - done)), MPI_BYTE, from,
                  MPI_COMM_WORLD);
}

static void sum(void *values, int64_t count, bool doubles) {
    const int64_t size = doubles ? sizeof(double) : sizeof(float);
    for (int64_t done = 0; done < count; done += MOST)
        MPI_Allreduce(MPI_IN_PLACE, (char *)values + done * size, part_of(count - done),
                      doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(void *data, size_t bytes_per_rank) {
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (bytes_per_rank <= (size_t)(MOST / ranks))
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, (int)bytes_per_rank, MPI_BYTE,
                      MPI_COMM_WORLD);
    else
        for (int from = 0; from < ranks; from++)
            broadcast(from, (char *)data + (size_t)from * bytes_per_rank, bytes_per_rank);
}

static int allreduce_min(int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return value;
}

static void leave(void) {
    MPI_Finalize();
}

const Communicator *millrace_communicator_open(const char *build) {
    static Communicator comm = {.send = send,
                                .peek = peek,
                                .receive = receive,
                                .broadcast = broadcast,
                                .sum = sum,
                                .all_gather = all_gather,
                                .allreduce_min = allreduce_min,
                                .close = leave};
    int threads;
    MPI_Comm machine;
    if (strcmp(build, MILLRACE_VERSION) != 0) return NULL;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &comm.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &comm.ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &comm.local_rank);
    MPI_Comm_size(machine, &comm.local_ranks);
    MPI_Comm_free(&machine);
    comm.nodes = comm.local_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &comm.nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return threads >= MPI_THREAD_SERIALIZED ? &comm : NULL;
}
