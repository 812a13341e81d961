#include "trainer/distributed/watchdog.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/base/thread.h"
#include "common/run/rank_report.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>

/* Seconds. The rank's monitor and the launcher know more about a fault, so they have a head start.
 * Then the launcher has some time to end the ranks. */
static const double tick = 0.02, head_start = 3, exit_patience = 10;

typedef struct {
    Heartbeat heartbeat; /* its latest */
    double heard_at, posted_at;
    bool told_last;
} Peer;

static struct {
    double hang_timeout, wait_timeout;
    _Atomic(const Communicator *) comm;
    atomic_bool leaving, left;

    /* The rest is the thread's. */
    AwakeClock clock;
    Peer *peers; /* [ranks], itself among them */
    double interval;
    uint64_t wait_counts[COMMS];
    double changed_at[COMMS];
} watchdog;

static double next_tick(void) {
    clock_sleep(tick);
    return awake_clock_read(&watchdog.clock);
}

_Noreturn static void end_process_after(double seconds) {
    for (const double deadline = next_tick() + seconds; next_tick() < deadline;) continue;
    for (;;) raise(SIGKILL);
}

static Heartbeat own_heartbeat(const Communicator *comm, double now) {
    Heartbeat own = {.last = watchdog.leaving};
    for (Comm c = 0; c < COMMS; c++) {
        const uint64_t count = comm->wait_count(c);
        if (count != watchdog.wait_counts[c]) watchdog.changed_at[c] = now;
        watchdog.wait_counts[c] = count;
        own.waited[c] = count % 2 ? (float)(now - watchdog.changed_at[c]) : 0;
    }
    return own;
}

/* Returns whether all have sent their last. */
static bool exchange_heartbeats(const Communicator *comm, double now) {
    Heartbeat heard;
    for (int from; comm->take_heartbeat(&from, &heard);) {
        watchdog.peers[from].heartbeat = heard;
        watchdog.peers[from].heard_at = now;
    }
    const Heartbeat own = own_heartbeat(comm, now);
    watchdog.peers[comm->rank] = (Peer){.heartbeat = own, .heard_at = now, .told_last = true};
    bool all_left = true;
    for (int rank = 0; rank < comm->ranks; rank++) {
        Peer *peer = &watchdog.peers[rank];
        const bool due = own.last || now >= peer->posted_at + watchdog.interval;
        if (due && !peer->told_last && comm->post_heartbeat(rank, &own)) {
            peer->posted_at = now;
            peer->told_last = own.last;
        }
        all_left &= peer->told_last && peer->heartbeat.last;
    }
    return all_left;
}

static bool report_silence(const Communicator *comm, double now) {
    const double patience = watchdog.hang_timeout + watchdog.interval + head_start;
    for (int rank = 0; rank < comm->ranks; rank++) {
        const Peer *peer = &watchdog.peers[rank];
        if (peer->heartbeat.last || now < peer->heard_at + patience) continue;
        rank_report(RANK_PEER_FAULT, rank,
                    "has not answered rank %d on %s for %g s, so the link between them may be down",
                    comm->rank, host_name().text, watchdog.hang_timeout);
        return true;
    }
    return false;
}

/* For how long every rank has stood in one of these Comms. One that has left counts as waiting. */
static double all_waited(int ranks, Comm first, Comm end, double now) {
    double least = INFINITY;
    for (const Peer *peer = watchdog.peers; peer < watchdog.peers + ranks; peer++) {
        if (peer->heartbeat.last) continue;
        if (now > peer->heard_at + watchdog.interval + 1) return 0;
        double longest = 0;
        for (Comm c = first; c < end; c++) longest = fmax(longest, peer->heartbeat.waited[c]);
        least = fmin(least, longest);
    }
    return isinf(least) ? 0 : least;
}

/* While any rank is not waiting, the others may wait for it: its monitor sees that it moves on, and
 * its own waits have deadlines. A collective that all have entered must end in good time. */
static bool report_stall(int ranks, double now) {
    double waited = 0;
    for (Comm c = 0; c < COMMS; c++) waited = fmax(waited, all_waited(ranks, c, c + 1, now));
    if (waited < watchdog.hang_timeout + 2 * head_start) {
        /* Ranks that stand in different ones may be waiting for a disk. */
        waited = all_waited(ranks, 0, COMMS, now);
        if (waited < watchdog.hang_timeout + watchdog.wait_timeout) return false;
    }
    int late = -1;
    bool awaited = false;
    for (int rank = ranks - 1; rank >= 0; rank--) {
        const float seconds = watchdog.peers[rank].heartbeat.waited[COMM_CHECKPOINT];
        if (seconds == 0) late = rank;
        awaited |= seconds > watchdog.wait_timeout;
    }
    if (awaited && late >= 0)
        rank_report(RANK_PEER_FAULT, late, "has not written its part of a checkpoint in %g s",
                    watchdog.wait_timeout);
    else
        rank_report(RANK_FAULT, FAILURE,
                    "has waited for %.0f s in a collective, as have all the others", waited);
    return true;
}

/* The launcher's deadline for this is shorter, so this one is for a rank that it cannot reach. */
static const Communicator *await_mpi(void) {
    const double deadline = watchdog.hang_timeout + fmax(watchdog.wait_timeout, 60);
    while (!watchdog.comm)
        if (next_tick() > deadline && watchdog.hang_timeout > 0) end_process_after(0);
    return watchdog.comm;
}

static void *watch(void *unused) {
    (void)unused;
    const Communicator *comm = await_mpi();
    Error error;
    watchdog.peers = allocate((size_t)comm->ranks, sizeof *watchdog.peers, &error);
    if (!watchdog.peers) {
        rank_report_error(RANK_FAULT, &error);
        end_process_after(head_start);
    }
    /* Each rank writes to all the others. */
    watchdog.interval = rank_heartbeat_interval(4 * (int64_t)comm->ranks);
    double now = next_tick();
    for (int rank = 0; rank < comm->ranks; rank++) watchdog.peers[rank].heard_at = now;
    for (; !exchange_heartbeats(comm, now); now = next_tick())
        if (watchdog.hang_timeout > 0 &&
            (report_silence(comm, now) || report_stall(comm->ranks, now)))
            end_process_after(head_start);
    watchdog.left = true;
    end_process_after(exit_patience);
}

bool watchdog_start(int64_t hang_timeout, int64_t wait_timeout, Error *error) {
    watchdog.hang_timeout = (double)hang_timeout;
    watchdog.wait_timeout = (double)wait_timeout;
    Thread thread;
    return thread_start(&thread, watch, NULL, "watches the other ranks", error) &&
           pthread_detach(thread.id) == 0;
}

void watchdog_watch(const Communicator *comm) {
    watchdog.comm = comm;
}

void watchdog_leave(void) {
    watchdog.leaving = true;
    while (!watchdog.left) clock_sleep(tick / 2);
}
