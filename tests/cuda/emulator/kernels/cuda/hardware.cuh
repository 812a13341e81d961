/* Stands in for the product's header of the same name, so that g++ can compile the .cu files. */
#pragma once

#include "tests/cuda/emulator/emulator.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <tuple>
#include <type_traits>

#undef __launch_bounds__
#define __launch_bounds__(threads)

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

template <typename T> void check_argument(T argument) {
#ifndef __clang__
    __builtin_clear_padding(&argument);
    emulator::check_pointers(&argument, sizeof argument);
#endif
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 grid, unsigned threads, size_t shared,
                          cudaStream_t stream, Arguments... arguments) {
    (check_argument<Parameters>(arguments), ...);
    return emulator::launch({reinterpret_cast<const void *>(kernel), grid, threads, shared,
                             [=] { kernel(arguments...); }},
                            stream);
}

template <typename T> T *shared_memory() {
    return static_cast<T *>(emulator::shared_memory());
}

inline void __syncthreads() {
    emulator::meet({emulator::BLOCK_BARRIER});
}

inline void __syncwarp() {
    emulator::meet({emulator::WARP_BARRIER});
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    if (mask != ~0U) emulator::fail("only whole warps may shuffle");
    T result;
    emulator::meet({emulator::SHUFFLE, distance, &value, &result, sizeof value});
    return result;
}

/* Both flush subnormal results, as the instructions do. */
inline float fast_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

inline float fast_reciprocal(float x) {
    return fabsf(x) > 0x1p126F ? 0 : 1 / x;
}

using emulator::copy_async;
using emulator::copy_wait;

template <bool transposed> void load_matrices(uint32_t (&to)[4], const void *row) {
    emulator::meet({emulator::LOAD_MATRICES, transposed, row, to});
}

template <typename T> void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const uint32_t operands[6] = {a[0], a[1], a[2], a[3], b0, b1};
    emulator::meet({emulator::MMA, std::is_same_v<T, __half>, operands, c});
}
