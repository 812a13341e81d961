/* Streams run nothing until it is needed, so whatever lacks a wait sees stale data every time.
 * A captured stream's work goes into a graph instead, with its arguments as they were then. */
#include "tests/cuda/emulator/emulator.h"

#include <chrono>
#include <deque>
#include <memory>
#include <unistd.h>
#include <vector>

namespace {

struct Queue {
    std::deque<std::function<void()>> work;
    uint64_t done = 0;
    std::deque<std::pair<uint64_t, std::function<void()>>> held; /* each with its place */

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

    void release(uint64_t count) {
        for (; !held.empty() && held.front().first <= count; held.pop_front()) {
            emulator::expose_memory(true);
            held.front().second();
        }
    }
};

/* A place in a stream. */
struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t count = 0;

    void reach() const {
        if (!queue) return;
        queue->run_to(count);
        queue->release(count);
    }
};

std::deque<std::shared_ptr<Queue>> queues;

/* False if the work is blocked. */
template <typename Work> bool attempt(Work work) {
    bool done = true;
    try {
        work();
    } catch (const emulator::Blocked &) {
        done = false;
    }
    emulator::expose_memory(false);
    return done;
}

bool reached(const Mark &mark) {
    return attempt([&] { mark.reach(); });
}

void host_waits_for(const Mark &mark) {
    if (!reached(mark))
        emulator::fail("the host blocked on a collective, where it cannot see NCCL's errors");
}

cudaError_t query(const Mark &mark) {
    emulator::forbid_in_capture("a query");
    const bool done = reached(mark);
    return emulator::faulted ? cudaErrorIllegalAddress : done ? cudaSuccess : cudaErrorNotReady;
}

/* Lets the main thread run ahead of a checkpoint's, as it would during a long copy. */
void delay_other_threads() {
    if (gettid() != getpid())
        usleep(static_cast<useconds_t>(emulator::setting("THREAD_DELAY_MS", 0)) * 1000);
}

} // namespace

struct CUgraph_st {
    std::vector<std::function<void()>> work;
};

struct CUgraphExec_st {
    std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
    std::unique_ptr<CUgraph_st> capture;
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();

    Mark end() const {
        return {queue, queue->issued()};
    }
};

struct CUevent_st {
    using Clock = std::chrono::steady_clock;
    Mark mark;
    std::shared_ptr<Clock::time_point> passed; /* NULL without timing */
};

static thread_local bool thread_captures;

namespace emulator {

bool stuck;

void enqueue(cudaStream_t stream, std::function<void()> work) {
    enqueue_unexposed(stream, [work = std::move(work)] {
        expose_memory(true);
        work();
    });
}

void enqueue_unexposed(cudaStream_t stream, std::function<void()> work) {
    if (!stream) fail("work was put on the default stream");
    if (stream->capture)
        stream->capture->work.push_back(std::move(work));
    else
        stream->queue->work.push_back(std::move(work));
}

bool capturing() {
    return thread_captures;
}

void forbid_in_capture(const char *call) {
    if (capturing()) fail("%s during a stream capture", call);
}

bool run_now(cudaStream_t stream) {
    return attempt([stream] { stream->queue->run_to(stream->queue->issued()); });
}

void when_awaited(cudaStream_t stream, std::function<void()> work) {
    stream->queue->held.emplace_back(stream->queue->issued(), std::move(work));
}

void await_own_stream(cudaStream_t stream) {
    if (stream && !stream->queue->held.empty())
        enqueue_unexposed(stream, [mark = stream->end()] { mark.queue->release(mark.count); });
}

void drain_all() {
    forbid_in_capture("cudaFree");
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
    forbid_in_capture("cudaStreamSynchronize");
    counts.synchronisations++;
    if (stream) host_waits_for(stream->end());
    return faulted ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    Lock lock(mutex);
    return query(stream->end());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    Lock lock(mutex);
    counts.allocations++;
    *event = new CUevent_st;
    if (!(flags & cudaEventDisableTiming))
        (*event)->passed = std::make_shared<CUevent_st::Clock::time_point>();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    Lock lock(mutex);
    forbid_in_capture("cudaEventRecord");
    if (event->passed)
        enqueue(stream, [passed = event->passed] { *passed = CUevent_st::Clock::now(); });
    event->mark = stream->end();
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    Lock lock(mutex);
    forbid_in_capture("cudaStreamWaitEvent");
    enqueue(stream, [mark = event->mark] {
        if (stuck) throw Blocked();
        mark.reach();
    });
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    delay_other_threads();
    Lock lock(mutex);
    forbid_in_capture("cudaEventSynchronize");
    host_waits_for(event->mark);
    return faulted ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    delay_other_threads();
    Lock lock(mutex);
    return query(event->mark);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    Lock lock(mutex);
    for (cudaEvent_t event : {start, end})
        if (!event->passed || !event->mark.queue || event->mark.queue->done < event->mark.count)
            fail("cudaEventElapsedTime of an event that has no timing, or has not been passed");
    *ms = std::chrono::duration<float, std::milli>(*end->passed - *start->passed).count();
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    Lock lock(mutex);
    forbid_in_capture("cudaStreamBeginCapture");
    if (mode != cudaStreamCaptureModeThreadLocal)
        fail("a capture must leave other threads free to wait");
    stream->capture = std::make_unique<CUgraph_st>();
    thread_captures = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    Lock lock(mutex);
    if (!stream->capture || !thread_captures)
        fail("cudaStreamEndCapture without a capture by this thread");
    *pGraph = stream->capture.release();
    thread_captures = false;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
    Lock lock(mutex);
    /* Too little memory for a step's graph, while the start-up check's small ones fit. */
    if (graph->work.size() > static_cast<size_t>(setting("GRAPH_NODES", INT64_MAX)))
        return cudaErrorMemoryAllocation;
    counts.graphs++;
    *pGraphExec = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    Lock lock(mutex);
    counts.graph_launches++;
    /* A broken driver, for the test of the start-up check. */
    const size_t first = static_cast<size_t>(setting("BREAK_GRAPHS", 0));
    enqueue(stream, [graph = graphExec->graph, first] {
        for (size_t i = first; i < graph->work.size(); i++) graph->work[i]();
    });
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    delete graphExec;
    return cudaSuccess;
}
