/* What kernels share: wide loads and stores that convert to and from float, and reductions. */
#pragma once

#include "kernels/cuda/hardware.cuh"
#include "kernels/dropout.h"

#include <cfloat>
#include <cmath>

#define DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#else
#define UNROLL
#define NO_UNROLL
#endif

constexpr int WARP = 32;
/* As a launch bound, it keeps ptxas from spilling registers to fit one more block on an SM. */
constexpr int ANY_OCCUPANCY = 1;
constexpr float LOG2_E = 1.44269504089F;

__host__ DEVICE constexpr int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

template <typename T> __host__ DEVICE constexpr T smaller(T a, T b) {
    return a < b ? a : b;
}

DEVICE int thread_index() {
    return static_cast<int>(threadIdx.x);
}

DEVICE int thread_count() {
    return static_cast<int>(blockDim.x);
}

DEVICE int lane_index() {
    return thread_index() % WARP;
}

DEVICE int warp_index() {
    return thread_index() / WARP;
}

/* 64 bits, so that whatever is computed from it is too. */
DEVICE int64_t block_index() {
    return blockIdx.x;
}

DEVICE int64_t global_thread() {
    return block_index() * thread_count() + thread_index();
}

DEVICE int64_t global_warp() {
    return global_thread() / WARP;
}

DEVICE float fast_exp(float x) {
    return fast_exp2(x * LOG2_E);
}

DEVICE float logistic(float x) {
    return fast_reciprocal(1 + fast_exp(-x));
}

template <int V> struct Values {
    float at[V];
    DEVICE float &operator[](int i) {
        return at[i];
    }
    DEVICE float operator[](int i) const {
        return at[i];
    }
    DEVICE void operator+=(const Values &more) {
        UNROLL for (int i = 0; i < V; i++) at[i] += more[i];
    }
};

/* One memory access. */
template <typename T, int V> struct Access {
    static constexpr int count = smaller<int>(V, 16 / sizeof(T));
    struct alignas(count * sizeof(T)) Elements {
        T at[count];
    };
};

template <int V, typename T> DEVICE Values<V> load(const T *from) {
    using A = Access<T, V>;
    Values<V> values;
    UNROLL for (int first = 0; first < V; first += A::count) {
        const typename A::Elements elements =
            *reinterpret_cast<const typename A::Elements *>(from + first);
        UNROLL for (int i = 0; i < A::count; i++) values[first + i] =
            static_cast<float>(elements.at[i]);
    }
    return values;
}

template <int V, typename T> DEVICE void store(T *to, const Values<V> &values) {
    using A = Access<T, V>;
    UNROLL for (int first = 0; first < V; first += A::count) {
        typename A::Elements elements;
        UNROLL for (int i = 0; i < A::count; i++) elements.at[i] =
            static_cast<T>(values[first + i]);
        *reinterpret_cast<typename A::Elements *>(to + first) = elements;
    }
}

/* A tensor of the operation table, as what it holds. */
template <typename T> DEVICE const T *as(const void *tensor) {
    return static_cast<const T *>(tensor);
}

template <typename T> DEVICE T *as(void *tensor) {
    return static_cast<T *>(tensor);
}

/* Over each aligned group of `lanes` lanes. All of them get the result, with the same bits. */
template <int lanes = WARP, typename T> DEVICE T warp_sum(T x) {
    UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) x +=
        __shfl_xor_sync(~0U, x, distance);
    return x;
}

template <int lanes = WARP> DEVICE float warp_max(float x) {
    UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) x =
        fmaxf(x, __shfl_xor_sync(~0U, x, distance));
    return x;
}

/* Of two rows, by a whole warp. */
template <typename T> DEVICE float warp_dot(const T *a, const T *b, int64_t count) {
    float sum = 0;
    for (int64_t i = lane_index(); i < count; i += WARP)
        sum += static_cast<float>(a[i]) * static_cast<float>(b[i]);
    return warp_sum(sum);
}

/* Hands every warp the other warps' values, one a lane. `slots` is WARP of shared memory that no
 * other reduction of the kernel uses. */
template <typename T> DEVICE T across_warps(T x, T *slots, T absent) {
    if (lane_index() == 0) slots[warp_index()] = x;
    __syncthreads();
    return lane_index() < thread_count() / WARP ? slots[lane_index()] : absent;
}

template <typename T> DEVICE T block_sum(T x, T *slots) {
    return warp_sum(across_warps(warp_sum(x), slots, T{0}));
}

/* Adds up, in one block, what the blocks of an earlier kernel left. */
template <typename T, typename Partial>
DEVICE T sum_of_partials(const Partial *partials, int64_t count, T *slots) {
    T sum = 0;
    for (int64_t i = thread_index(); i < count; i += thread_count()) sum += partials[i];
    return block_sum(sum, slots);
}

DEVICE float block_max(float x, float *slots) {
    return warp_max(across_warps(warp_max(x), slots, -FLT_MAX));
}

/* Adds up the warps' values lane by lane, in order, for warp 0. `slots` holds V floats a thread. */
template <int V> DEVICE Values<V> sum_of_warps(Values<V> values, float *slots) {
    UNROLL for (int i = 0; i < V; i++) slots[i * thread_count() + thread_index()] = values[i];
    __syncthreads();
    for (int other = WARP; warp_index() == 0 && other < thread_count(); other += WARP) {
        UNROLL for (int i = 0; i < V; i++) values[i] +=
            slots[i * thread_count() + other + lane_index()];
    }
    return values;
}

/* One dropout site, with what is the same for all its elements worked out. */
struct DropoutMask {
    uint32_t threshold;
    float scale;
    bool on;

    DEVICE explicit DropoutMask(const Dropout &dropout)
        : threshold(dropout_threshold(dropout.probability)), scale(1 / (1 - dropout.probability)),
          on(dropout.probability > 0) {
    }

    DEVICE uint64_t key(const Dropout &dropout, int64_t row, int64_t head) const {
        return on ? dropout_key(&dropout, row, head) : 0;
    }

    DEVICE bool keeps(uint64_t row_key, int column) const {
        return !on || dropout_bits(row_key, static_cast<uint32_t>(column)) >= threshold;
    }

    DEVICE float factor(uint64_t row_key, int column) const {
        return keeps(row_key, column) ? scale : 0;
    }
};
