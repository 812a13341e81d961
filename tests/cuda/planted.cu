/* Small programs with one bug each, for the emulator to catch. `planted NAME fixed` runs the same
 * without the bug. Exit 1 is a wrong result. */
#include "kernels/cuda/values.cuh"
#include "kernels/precision.h"

#include <cublasLt.h>

#include <cstdio>
#include <string_view>

namespace {

constexpr int N = 128;
constexpr size_t BYTES = N * sizeof(float);
bool bug;
cudaStream_t stream, other;
float *device, host[N];

template <typename... Parameters, typename... Arguments>
void run(void (*kernel)(Parameters...), size_t shared, Arguments... arguments) {
    launch_kernel(kernel, dim3(1), N, shared, stream, arguments...);
}

/* Brings `device` back, which must now hold expected(i). */
template <typename Expected> bool holds(Expected expected) {
    cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    for (int i = 0; i < N; i++)
        if (host[i] != static_cast<float>(expected(i))) return false;
    return true;
}

__global__ void shift(float *values, int offset) {
    values[thread_index() + offset] += 1;
}

__global__ void reverse(float *values, bool barrier) {
    shared_memory<float>()[thread_index()] = values[thread_index()];
    if (barrier) __syncthreads();
    values[thread_index()] = shared_memory<float>()[N - 1 - thread_index()];
}

__global__ void reverse_async(float *values, bool wait_first) {
    const int64_t at = int64_t{4} * thread_index();
    if (at < N) copy_async(shared_memory<float>() + at, values + at, true);
    if (wait_first) copy_wait();
    __syncthreads();
    const float value = shared_memory<float>()[N - 1 - thread_index()];
    copy_wait();
    __syncthreads();
    values[thread_index()] = value;
}

__global__ void copy_wide(float *values, int offset) {
    if (thread_index() == 0) store(values + offset, load<4>(values + offset));
}

__global__ void diverge(float *values, int lanes) {
    if (lane_index() < lanes) values[thread_index()] = warp_max(values[thread_index()]);
}

int same(int i) {
    return i;
}

int next(int i) {
    return i + 1;
}

int reversed(int i) {
    return N - 1 - i;
}

bool missing_stream_wait() {
    cudaEvent_t uploaded;
    static float ones[N];
    for (float &one : ones) one = 1;
    cudaEventCreateWithFlags(&uploaded, 0);
    cudaMemcpyAsync(device, ones, BYTES, cudaMemcpyHostToDevice, other);
    cudaEventRecord(uploaded, other);
    if (!bug) cudaStreamWaitEvent(stream, uploaded, 0);
    cudaEventDestroy(uploaded);
    run(shift, 0, device, 0);
    return holds([](int) { return 2; });
}

/* The square of the 2 x 2 matrix (0 2; 1 3), into elements 64 to 67. */
bool bad_leading_dimension() {
    static cublasLtMatmulDesc_t operation;
    static cublasLtMatrixLayout_t layout;
    static cublasLtMatmulPreference_t wishes;
    cublasLtMatmulHeuristicResult_t choice;
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_NONE;
    const float alpha = 1, beta = 0;
    int count;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, bug ? 1 : 2);
    cublasLtMatmulPreferenceCreate(&wishes);
    cublasLtMatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                         &reductions, sizeof reductions);
    cublasLtMatmulAlgoGetHeuristic(nullptr, operation, layout, layout, layout, layout, wishes, 1,
                                   &choice, &count);
    cublasLtMatmul(nullptr, operation, &alpha, device, layout, device, layout, &beta, device + 64,
                   layout, device + 64, layout, &choice.algo, device, 0, stream);
    cublasLtMatmulDescDestroy(operation);
    cublasLtMatrixLayoutDestroy(layout);
    cublasLtMatmulPreferenceDestroy(wishes);
    static const int square[] = {2, 3, 6, 11};
    return holds([](int i) { return i >= 64 && i < 68 ? square[i - 64] : i; });
}

/* Our conversions, which the emulator and the harness rely on, against the toolkit's. */
template <typename T> bool converts_alike(Precision precision) {
    for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += bits % 4096 ? 4095 : 1) {
        float x, wide;
        uint16_t ours;
        memcpy(&x, &bits, sizeof x);
        precision_narrow(precision, &ours, &x, 1);
        precision_widen(precision, &wide, &ours, 1);
        const auto theirs = static_cast<float>(static_cast<T>(x));
        if (std::isnan(x) ? !std::isnan(wide) : wide != theirs) return false;
    }
    return true;
}

bool run_named(std::string_view name) {
    if (name == "overrun") return run(shift, 0, device, int{bug}), holds(next);
    if (name == "shared-overrun")
        return run(reverse, BYTES - (bug ? 4 : 0), device, true), holds(reversed);
    if (name == "missing-barrier") return run(reverse, BYTES, device, !bug), holds(reversed);
    if (name == "missing-copy-wait")
        return run(reverse_async, BYTES, device, !bug), holds(reversed);
    if (name == "misaligned-load") return run(copy_wide, 0, device, bug ? 1 : 4), holds(same);
    if (name == "divergent-shuffle")
        return run(diverge, 0, device, bug ? 16 : 32), holds([](int i) { return i | 31; });
    if (name == "too-much-shared")
        return run(reverse, bug ? 49 << 10 : 48 << 10, device, true), holds(reversed);
    if (name == "host-pointer") return run(shift, 0, bug ? host : device, 0), holds(next);
    if (name == "host-read") return holds(same) && (bug ? device : host)[5] == 5;
    if (name == "missing-stream-wait") return missing_stream_wait();
    if (name == "bad-leading-dimension") return bad_leading_dimension();
    return name == "conversions" && converts_alike<__half>(PRECISION_FP16) &&
           converts_alike<__nv_bfloat16>(PRECISION_BF16);
}

} // namespace

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    bug = argc == 2;
    cudaStreamCreateWithFlags(&stream, 0);
    cudaStreamCreateWithFlags(&other, 0);
    cudaMalloc(reinterpret_cast<void **>(&device), BYTES);
    for (int i = 0; i < N; i++) host[i] = static_cast<float>(i);
    cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, stream);
    cudaStreamSynchronize(stream);
    const bool right = run_named(argv[1]);
    if (!right) fputs("wrong result\n", stderr);
    cudaStreamDestroy(stream);
    cudaStreamDestroy(other);
    return right ? 0 : 1;
}
