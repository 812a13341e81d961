/* A CUDA emulator for tests: the runtime's and cuBLASLt's functions, and kernels run on fibers.
 * It is stricter than hardware wherever hardware might forgive a bug. See docs/gpu-internals.md. */
#pragma once

#include "kernels/precision.h"

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>
#include <functional>
#include <mutex>

namespace emulator {

/* Prints the message and ends the process with status 70. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

/* MILLRACE_EMULATOR_<NAME>, as a number. */
long setting(const char *name, long fallback);

/* Opens $VARIABLE.PROGRAM to be written. NULL where the variable is not set. */
FILE *open_output(const char *variable);

/* Held by every entry point, since a checkpoint's thread waits on the device too. */
using Lock = std::lock_guard<std::recursive_mutex>;
extern std::recursive_mutex mutex;

/* What a training step must not do. Written at exit to $MILLRACE_EMULATOR_COUNTS.PROGRAM. */
struct Counts {
    long allocations, synchronisations, pageable_copies, launches, library_products, collectives;
    long heuristics, graphs;
    long graph_launches; /* a launch that is captured counts only here */
};
extern Counts counts;
extern int chosen_device;
/* A kernel has faulted, and as on a card, every wait fails from now on. */
extern bool faulted;
/* A kernel never ends, so no stream gets past a wait for another. */
extern bool stuck;

/* memory.cc */

bool on_device(const void *pointer, size_t bytes);
bool is_pinned(const void *pointer, size_t bytes);
/* Device memory can be touched only between these. */
void expose_memory(bool exposed);
/* Fails if a kernel's argument holds the address of host memory. */
void check_pointers(const void *argument, size_t bytes);

/* streams.cc */

/* Work runs as late as it can: when the host waits for it, or for something that follows it. */
void enqueue(cudaStream_t stream, std::function<void()> work);
/* The same for work that is given no access to device memory, which is slow to expose. */
void enqueue_unexposed(cudaStream_t stream, std::function<void()> work);
void drain_all();
/* Fails if this thread is capturing a stream, which rules out that call. */
void forbid_in_capture(const char *call);
bool capturing();
/* Thrown by work that needs another rank first. It stays at the head of its stream. */
struct Blocked {};
/* Without counting as a wait by the host. False if the stream is blocked. */
bool run_now(cudaStream_t stream);
/* Runs once the host, another stream or a copy has waited for the stream's present end. */
void when_awaited(cudaStream_t stream, std::function<void()> work);
void await_own_stream(cudaStream_t stream);

/* grid.cc */

struct Kernel {
    const char *name;
    const void *function;
    dim3 grid;
    unsigned threads;
    size_t shared;
    std::function<void()> body;
};

cudaError_t launch(Kernel kernel, cudaStream_t stream);

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
/* A card keeps the first 1,024 bytes of shared memory to itself. */
constexpr uint32_t SHARED_BASE = 1024;
void *shared_memory();
void copy_async(void *to, const void *from, bool valid);
void copy_wait();

enum Meeting {
    BLOCK_BARRIER,
    WARP_BARRIER,
    SHUFFLE,
    LOAD_MATRICES,
    MMA,
    PROXY_FENCE,
    WGMMA_FENCE,
    WGMMA,
    WGMMA_COMMIT,
    WGMMA_WAIT,
    EXIT
};

/* One thread's part in something that its warp or block does together. */
struct Part {
    Meeting meeting;
    /* A shuffle's distance; whether transposed; a Precision; the groups left pending. */
    int variant = 0;
    const void *in = nullptr;
    void *out = nullptr;
    size_t bytes = 0;
};

void meet(const Part &part);
void check_shared(const void *pointer, size_t bytes, const char *what);

/* product.cc */

/* c [rows, columns] += a [rows, depth] b [depth, columns], each sum in the order of its terms. */
void add_product(float *c, const float *a, const float *b, size_t rows, size_t depth,
                 size_t columns);

/* warp.cc */

constexpr int LANES = 32;
using Parts = const Part *const[LANES];
void perform(const Parts &parts);
/* To the nearest, as cvt.rna does. */
float round_to_tf32(float x);
/* A lane's four registers of a 16-bit A [16, 16]. */
void read_a_fragment(float (*a)[16], int lane, Precision type, const void *registers);

/* wgmma.cc */

struct WgmmaOperands {
    const uint32_t *a_registers; /* or NULL, and then `a` describes A */
    uint64_t a, b;
    bool add, b_across, fp16;
};

void wgmma_begin_block(size_t warp_count, size_t shared_bytes);
void wgmma_perform(const Parts &parts, unsigned index);
/* When every warp has reached a barrier, or the end. */
void wgmma_check_warps(bool ended);

/* trace.cc */

struct Work {
    double loaded, stored; /* bytes of device memory */
    double flops;          /* on tensor cores */
};

void trace(const char *name, const Work &work);
/* Around a kernel, of whose blocks one in `factor` ran. */
void count_begin();
Work count_end(double factor);
/* Before each lane runs to its warp's next meeting. */
void count_lane(bool first);
void count_load(const void *address, size_t bytes);
void count_flops(int flops);
/* MILLRACE_EMULATOR_COUNT_ONLY: matmuls are not computed, and new memory is not NaN. */
bool count_only();

} // namespace emulator
