/* Everything that only nvcc understands: launches, shared memory and PTX. The emulator under
 * tests/ supplies its own version of this one header, and compiles all the rest as it is. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 grid, unsigned threads, size_t shared,
                          cudaStream_t stream, Arguments... arguments) {
    kernel<<<grid, threads, shared, stream>>>(arguments...);
    return cudaGetLastError();
}

/* The block's shared memory, of the size that its launch asked for. */
template <typename T> __device__ __forceinline__ T *shared_memory() {
    extern __shared__ __align__(16) unsigned char shared_bytes[];
    return reinterpret_cast<T *>(shared_bytes);
}

__device__ __forceinline__ float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

__device__ __forceinline__ float fast_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

/* The rest needs sm_80. Kernels that use it are never launched on less. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define AMPERE_ASM(...) __trap()
#else
#define AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#endif

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Starts to copy 16 bytes into shared memory, or to write zeros there if not `valid`. */
__device__ __forceinline__ void copy_async(void *to, const void *from, bool valid) {
    AMPERE_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}

/* Waits for this thread's copies. Other threads see them after a barrier. */
__device__ __forceinline__ void copy_wait() {
    AMPERE_ASM("cp.async.wait_all;" ::: "memory");
}

/* Four 8 x 8 matrices of 16-bit elements. Lane l names row l % 8 of matrix l / 8, and receives
 * from each the elements 2 (l % 4) and the next of row l / 4, or of that column if transposed. */
template <bool transposed>
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const void *row) {
    if constexpr (transposed)
        AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(shared_address(row))
                   : "memory");
    else
        AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(shared_address(row))
                   : "memory");
}

#define MMA(type)                                                                                  \
    AMPERE_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                      \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                    \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* C [16, 8] += A [16, 16] B [16, 8] across a warp, in the fragments of PTX's mma.m16n8k16. */
template <typename T>
__device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
    if constexpr (std::is_same_v<T, __half>)
        MMA("f16");
    else
        MMA("bf16");
}
