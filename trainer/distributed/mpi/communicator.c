#include "trainer/distributed/mpi/communicator.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* MPI counts in ints, so no message has more bytes than the first. The second is the floats that
 * an owner takes from all ranks at once, unless that would be less than the third from each. */
enum { MOST = 1 << 26, SCRATCH = 1 << 20, LEAST_BLOCK = 1024 };

/* A wait polls this often before it starts to sleep, for this many nanoseconds at a time. After
 * some seconds it sleeps ten times as long. */
enum { EAGER_POLLS = 2000, NAP = 100000, LONG_WAIT = 20000 };

/* How far a rank has come through its own slices. */
typedef struct {
    int64_t slice, done;
} Cursor;

static Communicator self;
static MPI_Comm comms[COMMS];

/* No call to MPI blocks, so threads take turns at it and need no MPI_THREAD_MULTIPLE. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
#define LOCKED(call) (pthread_mutex_lock(&mutex), (void)(call), pthread_mutex_unlock(&mutex))

/* For COMM_TENSORS. */
static struct {
    int64_t block;
    float *scratch;        /* [ranks, block] */
    double *addends;       /* [ranks, STEP_SUMS] */
    Cursor *cursors;       /* [ranks] */
    MPI_Request *requests; /* [2, ranks] */
} tensors;

static struct {
    MPI_Comm comm;
    Heartbeat *posted;     /* [ranks] */
    MPI_Request *requests; /* [ranks] */
} heartbeats;

static _Atomic uint64_t wait_counts[COMMS];

static void await_all(Comm comm, MPI_Request *requests, int count) {
    wait_counts[comm]++;
    for (int polls = 0;; polls += polls < LONG_WAIT) {
        int done;
        LOCKED(MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE));
        if (done) break;
        if (polls < EAGER_POLLS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = polls < LONG_WAIT ? NAP : 10 * NAP}, NULL);
    }
    wait_counts[comm]++;
}

static uint64_t wait_count(Comm comm) {
    return wait_counts[comm];
}

static bool post_heartbeat(int to, const Heartbeat *heartbeat) {
    int gone;
    LOCKED(MPI_Test(&heartbeats.requests[to], &gone, MPI_STATUS_IGNORE));
    if (!gone) return false;
    heartbeats.posted[to] = *heartbeat;
    LOCKED(MPI_Isend(&heartbeats.posted[to], sizeof *heartbeat, MPI_BYTE, to, 0, heartbeats.comm,
                     &heartbeats.requests[to]));
    return true;
}

/* A message this small has arrived whole once it can be seen. */
static bool take_heartbeat(int *from, Heartbeat *heartbeat) {
    MPI_Status status;
    int waiting;
    LOCKED(MPI_Iprobe(MPI_ANY_SOURCE, 0, heartbeats.comm, &waiting, &status));
    if (!waiting) return false;
    *from = status.MPI_SOURCE;
    LOCKED(MPI_Recv(heartbeat, sizeof *heartbeat, MPI_BYTE, *from, 0, heartbeats.comm, &status));
    return true;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know that a test ends a request */
static void send(Comm comm, int to, const void *data, size_t bytes) {
    MPI_Request request;
    LOCKED(MPI_Isend(data, (int)bytes, MPI_BYTE, to, 0, comms[comm], &request));
    await_all(comm, &request, 1);
}

static void receive(Comm comm, int from, void *data, size_t bytes) {
    MPI_Request request;
    LOCKED(MPI_Irecv(data, (int)bytes, MPI_BYTE, from, 0, comms[comm], &request));
    await_all(comm, &request, 1);
}

static void broadcast(Comm comm, int from, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOST) {
        const int part = bytes - done < MOST ? (int)(bytes - done) : MOST;
        MPI_Request request;
        LOCKED(MPI_Ibcast((char *)data + done, part, MPI_BYTE, from, comms[comm], &request));
        await_all(comm, &request, 1);
    }
}

static void all_gather(Comm comm, void *data, size_t bytes_per_rank) {
    if (bytes_per_rank > (size_t)(MOST / self.ranks)) {
        for (int from = 0; from < self.ranks; from++)
            broadcast(comm, from, (char *)data + (size_t)from * bytes_per_rank, bytes_per_rank);
        return;
    }
    MPI_Request request;
    LOCKED(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, (int)bytes_per_rank, MPI_BYTE,
                          comms[comm], &request));
    await_all(comm, &request, 1);
}

static int allreduce_min(Comm comm, int value) {
    MPI_Request request;
    LOCKED(MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, comms[comm], &request));
    await_all(comm, &request, 1);
    return value;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void sum(double *values, int64_t count) {
    const size_t bytes = (size_t)count * sizeof *values;
    double *all = tensors.addends;
    memcpy(all + self.rank * count, values, bytes);
    all_gather(COMM_TENSORS, all, bytes);
    memcpy(values, all, bytes);
    for (int64_t i = count; i < self.ranks * count; i++) values[i % count] += all[i];
}

/* A rank's next block of up to `most` elements, which has none once its slices are done. */
static Slice next_block(const Slice *slices, int64_t count, int rank, int64_t most) {
    Cursor *c = &tensors.cursors[rank];
    while (c->slice < count && (slices[c->slice].rank != rank || c->done == slices[c->slice].count))
        *c = (Cursor){.slice = c->slice + 1};
    if (c->slice == count) return (Slice){0};
    const int64_t left = slices[c->slice].count - c->done;
    const Slice block = {.first = slices[c->slice].first + c->done,
                         .count = left < most ? left : most,
                         .rank = rank};
    c->done += block.count;
    return block;
}

static void post_send(const void *data, size_t bytes, int to, int *posted) {
    LOCKED(MPI_Isend(data, (int)bytes, MPI_BYTE, to, 0, comms[COMM_TENSORS],
                     &tensors.requests[(*posted)++]));
}

static void post_receive(void *data, size_t bytes, int from, int *posted) {
    LOCKED(MPI_Irecv(data, (int)bytes, MPI_BYTE, from, 0, comms[COMM_TENSORS],
                     &tensors.requests[(*posted)++]));
}

static void add_floats(float *restrict total, const float *restrict addend, int64_t count) {
    for (int64_t i = 0; i < count; i++) total[i] += addend[i];
}

/* In each round every rank sums one block of its own. Each starts with the rank after itself, so
 * that they do not all send to the same one at once. */
static void reduce_slices(float *values, const Slice *slices, int64_t count) {
    const int64_t most = tensors.block;
    memset(tensors.cursors, 0, (size_t)self.ranks * sizeof *tensors.cursors);
    for (int posted = 1; posted > 0;) {
        const Slice own = next_block(slices, count, self.rank, most);
        const size_t bytes = (size_t)own.count * sizeof *values;
        posted = 0;
        for (int i = 1; i < self.ranks; i++) {
            const int peer = (self.rank + i) % self.ranks;
            const Slice other = next_block(slices, count, peer, most);
            if (own.count > 0) post_receive(tensors.scratch + peer * most, bytes, peer, &posted);
            if (other.count > 0)
                post_send(values + other.first, (size_t)other.count * sizeof *values, peer,
                          &posted);
        }
        memcpy(tensors.scratch + self.rank * most, values + own.first, bytes);
        await_all(COMM_TENSORS, tensors.requests, posted);
        memcpy(values + own.first, tensors.scratch, bytes);
        for (int rank = 1; rank < self.ranks; rank++)
            add_floats(values + own.first, tensors.scratch + rank * most, own.count);
    }
}

static void gather_slices(void *values, size_t element_size, const Slice *slices, int64_t count) {
    const int64_t size = (int64_t)element_size;
    memset(tensors.cursors, 0, (size_t)self.ranks * sizeof *tensors.cursors);
    for (int posted = 1; posted > 0;) {
        const Slice own = next_block(slices, count, self.rank, SCRATCH);
        posted = 0;
        for (int i = 1; i < self.ranks; i++) {
            const int peer = (self.rank + i) % self.ranks;
            const Slice other = next_block(slices, count, peer, SCRATCH);
            if (other.count > 0)
                post_receive((char *)values + other.first * size, (size_t)(other.count * size),
                             peer, &posted);
            if (own.count > 0)
                post_send((char *)values + own.first * size, (size_t)(own.count * size), peer,
                          &posted);
        }
        await_all(COMM_TENSORS, tensors.requests, posted);
    }
}

static void leave(void) {
    MPI_Waitall(self.ranks, heartbeats.requests, MPI_STATUSES_IGNORE);
    MPI_Finalize();
    free(heartbeats.posted);
    free(heartbeats.requests);
    free(tensors.scratch);
    free(tensors.addends);
    free(tensors.cursors);
    free(tensors.requests);
}

static void find_place(void) {
    MPI_Comm machine;
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &self.local_rank);
    MPI_Comm_size(machine, &self.local_ranks);
    MPI_Comm_free(&machine);
    self.nodes = self.local_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &self.nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static bool allocate_buffers(void) {
    const size_t ranks = (size_t)self.ranks;
    tensors.block = SCRATCH / self.ranks > LEAST_BLOCK ? SCRATCH / self.ranks : LEAST_BLOCK;
    tensors.scratch = calloc(ranks * (size_t)tensors.block, sizeof *tensors.scratch);
    tensors.addends = calloc(ranks * STEP_SUMS, sizeof *tensors.addends);
    tensors.cursors = calloc(ranks, sizeof *tensors.cursors);
    tensors.requests = calloc(2 * ranks, sizeof(MPI_Request));
    heartbeats.posted = calloc(ranks, sizeof *heartbeats.posted);
    heartbeats.requests = calloc(ranks, sizeof(MPI_Request));
    for (size_t i = 0; heartbeats.requests && i < ranks; i++)
        heartbeats.requests[i] = MPI_REQUEST_NULL;
    return tensors.scratch && tensors.addends && tensors.cursors && tensors.requests &&
           heartbeats.posted && heartbeats.requests;
}

const Communicator *millrace_communicator_open(const char *build) {
    if (strcmp(build, MILLRACE_VERSION) != 0) return NULL;
    self = (Communicator){.send = send,
                          .receive = receive,
                          .broadcast = broadcast,
                          .all_gather = all_gather,
                          .allreduce_min = allreduce_min,
                          .sum = sum,
                          .reduce_slices = reduce_slices,
                          .gather_slices = gather_slices,
                          .post_heartbeat = post_heartbeat,
                          .take_heartbeat = take_heartbeat,
                          .wait_count = wait_count,
                          .close = leave};
    int threads;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads);
    find_place();
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    MPI_Comm_dup(MPI_COMM_WORLD, &heartbeats.comm);
    return threads >= MPI_THREAD_SERIALIZED && allocate_buffers() ? &self : NULL;
}
