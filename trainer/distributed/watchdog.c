#include "trainer/distributed/watchdog.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/base/thread.h"
#include "common/run/rank_report.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* Seconds. The rank's monitor and the launcher know more about a fault, so they have a head start.
 * Then the launcher has some time to end the ranks. */
static const double tick = 0.02, head_start = 3, exit_patience = 10;

/* NCCL connects the GPUs as they join and in their first collective, which are its first two waits.
 * On a large cluster that takes minutes, so it gets this many times `hang_timeout`. */
enum { CONNECTING_WAITS = 2, CONNECTING_TIMEOUTS = 5 };

typedef struct {
    Heartbeat heartbeat; /* its latest */
    double heard_at, posted_at;
    bool told_last;
} Peer;

static struct {
    double hang_timeout, wait_timeout;
    _Atomic(const Communicator *) comm;
    _Atomic(const Collectives *) nccl;
    atomic_bool leaving, left, failed;

    /* The rest is the thread's. */
    AwakeClock clock;
    Peer *peers; /* [ranks], itself among them */
    double interval;
    uint64_t wait_counts[WAITS];
    double changed_at[WAITS];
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
    const Collectives *nccl = watchdog.nccl;
    Heartbeat own = {.gpu_late = nccl && nccl->is_late(), .last = watchdog.leaving};
    for (int i = 0; i < WAITS; i++) {
        const uint64_t count = i < COMMS ? comm->wait_count((Comm)i)
                               : nccl    ? nccl->wait_count()
                                         : 0;
        if (count != watchdog.wait_counts[i]) watchdog.changed_at[i] = now;
        watchdog.wait_counts[i] = count;
        own.waited[i] = count % 2 ? (float)(now - watchdog.changed_at[i]) : 0;
    }
    own.connecting =
        own.waited[WAIT_NCCL] > 0 && watchdog.wait_counts[WAIT_NCCL] / 2 < CONNECTING_WAITS;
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
    if (own.waited[WAIT_NCCL] > HEARTBEAT / 2) kill(getppid(), RANK_AWAITS_NCCL);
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

/* NCCL fails on every rank that loses another, and most of those call the error remote. */
static bool report_nccl_failure(void) {
    const Collectives *nccl = watchdog.nccl;
    const char *why = nccl ? nccl->failure() : NULL;
    if (why) rank_report(RANK_SYMPTOM, !strstr(why, "remote"), "failed: %s", why);
    return why != NULL;
}

/* For how long every rank has stood in one of the waits that have a bit. One that has left counts
 * as waiting. */
static double all_waited(int ranks, unsigned waits, double now) {
    double least = INFINITY;
    for (const Peer *peer = watchdog.peers; peer < watchdog.peers + ranks; peer++) {
        if (peer->heartbeat.last) continue;
        if (now > peer->heard_at + watchdog.interval + 1) return 0;
        double longest = 0;
        for (int i = 0; i < WAITS; i++)
            if (waits >> i & 1) longest = fmax(longest, peer->heartbeat.waited[i]);
        least = fmin(least, longest);
    }
    return isinf(least) ? 0 : least;
}

static void report_late_rank(int ranks, double waited) {
    int on_gpu = -1, on_disk = -1;
    bool saving = false;
    for (int rank = ranks - 1; rank >= 0; rank--) {
        const Heartbeat *heartbeat = &watchdog.peers[rank].heartbeat;
        if (heartbeat->gpu_late && heartbeat->waited[WAIT_NCCL] > watchdog.hang_timeout)
            on_gpu = rank;
        if (heartbeat->waited[COMM_CHECKPOINT] == 0) on_disk = rank;
        saving |= heartbeat->waited[COMM_CHECKPOINT] > watchdog.wait_timeout;
    }
    if (on_gpu >= 0)
        rank_report(RANK_PEER_FAULT, on_gpu, "has been stuck on its GPU for %.0f s", waited);
    else if (saving && on_disk >= 0)
        rank_report(RANK_PEER_FAULT, on_disk, "has not written its part of a checkpoint in %g s",
                    watchdog.wait_timeout);
    else
        rank_report(RANK_FAULT, FAILURE,
                    "has waited for %.0f s in a collective, as have all the others", waited);
}

static double collective_timeout(int ranks) {
    for (const Peer *peer = watchdog.peers; peer < watchdog.peers + ranks; peer++)
        if (peer->heartbeat.connecting) return CONNECTING_TIMEOUTS * watchdog.hang_timeout;
    return watchdog.hang_timeout;
}

/* While any rank is not waiting, the others may wait for it: its monitor sees that it moves on, and
 * its own waits have deadlines. Once all are waiting, that must end in good time. */
static bool report_stall(int ranks, double now) {
    const unsigned saving = 1U << COMM_CHECKPOINT;
    double waited = fmax(all_waited(ranks, saving, now), all_waited(ranks, ~saving, now));
    const double timeout = collective_timeout(ranks);
    if (waited < timeout + 2 * head_start) {
        /* Where only some wait in a checkpoint's, the rest may still be writing. */
        waited = all_waited(ranks, ~0U, now);
        if (waited < timeout + watchdog.wait_timeout) return false;
    }
    report_late_rank(ranks, waited);
    return true;
}

static bool report_fault(const Communicator *comm, double now) {
    return watchdog.failed || report_nccl_failure() ||
           (watchdog.hang_timeout > 0 &&
            (report_silence(comm, now) || report_stall(comm->ranks, now)));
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
        rank_report_error(&error);
        end_process_after(exit_patience);
    }
    /* Each rank writes to all the others. */
    watchdog.interval = rank_heartbeat_interval(4 * (int64_t)comm->ranks);
    double now = next_tick();
    for (int rank = 0; rank < comm->ranks; rank++) watchdog.peers[rank].heard_at = now;
    for (;; now = next_tick()) {
        const bool all_left = exchange_heartbeats(comm, now);
        if (report_fault(comm, now)) break;
        if (!all_left) continue;
        watchdog.left = true;
        end_process_after(exit_patience);
    }
    const Collectives *nccl = watchdog.nccl;
    if (nccl) nccl->abort("a rank is at fault");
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

void watchdog_watch_gpu(const Collectives *nccl) {
    watchdog.nccl = nccl;
}

_Noreturn void watchdog_fail(const Error *error) {
    if (!report_nccl_failure()) rank_report_error(error);
    watchdog.failed = true;
    for (;;) clock_sleep(HEARTBEAT);
}

void watchdog_leave(void) {
    watchdog.leaving = true;
    while (!watchdog.left) clock_sleep(tick / 2);
}
