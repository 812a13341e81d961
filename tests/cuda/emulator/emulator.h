/* A CUDA emulator for tests: the runtime's and cuBLASLt's functions, and kernels run on fibers.
 * It is stricter than hardware wherever hardware might forgive a bug. docs/cuda.md describes it. */
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>

namespace emulator {

/* Prints the message and ends the process with status 70. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

/* MILLRACE_EMULATOR_<NAME>, as a number. */
long setting(const char *name, long fallback);

/* Held by every entry point, since a checkpoint's thread waits on the device too. */
using Lock = std::lock_guard<std::recursive_mutex>;
extern std::recursive_mutex mutex;

/* What a training step must not do. Written at exit to $MILLRACE_EMULATOR_COUNTS.PROGRAM. */
struct Counts {
    long allocations, synchronisations, pageable_copies, launches, library_products, collectives;
};
extern Counts counts;
extern int chosen_device;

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
void drain_all();
/* Without counting as a wait by the host. */
void run_now(cudaStream_t stream);

/* grid.cc */

struct Kernel {
    const void *function;
    dim3 grid;
    unsigned threads;
    size_t shared;
    std::function<void()> body;
};

cudaError_t launch(Kernel kernel, cudaStream_t stream);

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
void *shared_memory();
void copy_async(void *to, const void *from, bool valid);
void copy_wait();

enum Meeting { BLOCK_BARRIER, WARP_BARRIER, SHUFFLE, LOAD_MATRICES, MMA, EXIT };

/* One thread's part in something that its warp or block does together. */
struct Part {
    Meeting meeting;
    int variant = 0; /* a shuffle's distance; whether transposed; whether fp16 */
    const void *in = nullptr;
    void *out = nullptr;
    size_t bytes = 0;
};

void meet(const Part &part);
void check_shared(const void *pointer, size_t bytes, const char *what);

/* warp.cc */

constexpr int LANES = 32;
void perform(const Part *const (&parts)[LANES]);

} // namespace emulator
