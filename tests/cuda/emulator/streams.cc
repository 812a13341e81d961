/* Streams run nothing until it is needed, so whatever lacks a wait sees stale data every time. */
#include "tests/cuda/emulator/emulator.h"

#include <deque>
#include <memory>
#include <unistd.h>

namespace {

struct Queue {
    std::deque<std::function<void()>> work;
    uint64_t done = 0;

    uint64_t issued() const {
        return done + work.size();
    }

    void run_to(uint64_t count) {
        while (done < count) {
            work.front()();
            work.pop_front();
            done++;
        }
    }
};

/* A place in a stream. */
struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t count = 0;

    void reach() const {
        if (queue) queue->run_to(count);
    }
};

std::deque<std::shared_ptr<Queue>> queues;

void host_waits_for(const Mark &mark) {
    if (!mark.queue || mark.queue->done >= mark.count) return;
    emulator::expose_memory(true);
    mark.reach();
    emulator::expose_memory(false);
}

} // namespace

struct CUstream_st {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();

    Mark end() const {
        return {queue, queue->issued()};
    }
};

struct CUevent_st {
    Mark mark;
};

namespace emulator {

void enqueue(cudaStream_t stream, std::function<void()> work) {
    if (!stream) fail("work was put on the default stream");
    stream->queue->work.push_back(std::move(work));
}

void run_now(cudaStream_t stream) {
    host_waits_for(stream->end());
}

void drain_all() {
    counts.synchronisations++;
    for (const auto &queue : queues) host_waits_for({queue, queue->issued()});
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned /*flags*/) {
    Lock lock(mutex);
    *pStream = new CUstream_st;
    queues.push_back((*pStream)->queue);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    Lock lock(mutex);
    counts.synchronisations++;
    if (stream) host_waits_for(stream->end());
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
    Lock lock(mutex);
    counts.allocations++;
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    Lock lock(mutex);
    event->mark = stream->end();
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    Lock lock(mutex);
    enqueue(stream, [mark = event->mark] { mark.reach(); });
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    /* Lets the main thread run ahead of a checkpoint's, as it would during a long copy. */
    if (gettid() != getpid()) usleep(static_cast<useconds_t>(setting("THREAD_DELAY_MS", 0)) * 1000);
    Lock lock(mutex);
    host_waits_for(event->mark);
    return cudaSuccess;
}
