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
    launch_kernel("planted", kernel, dim3(1), N, shared, stream, arguments...);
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

enum class Mistake {
    NONE,
    PROXY_FENCE,
    REGISTER_FENCE,
    WAIT,
    EARLY_WRITE,
    OVERWRITE,
    SWIZZLE,
    STRIDE,
    HALF_GROUP
};

/* One wgmma of A [64, 16], all ones, by a B whose column n holds n at depth 8 and zeros elsewhere.
 * B lies with a swizzle of `span` bytes, along its depth or `across` it, by the manual's figures.
 */
__global__ void warpgroup_product(float *values, Mistake mistake, int span, bool across) {
    using T = __nv_bfloat16;
    const int row_elements = span / 2, eight_rows = 8 * span;
    /* In bytes, from one group of eight rows to the next: along the depth, and along the columns.
     */
    const int depth_step = across || span == 16 ? eight_rows : 0,
              column_step = across || span == 16 ? 2 * eight_rows : eight_rows;
    for (int i = thread_index(); i < 64 * 16; i += N) {
        const int n = i / 16, k = i % 16;
        int at =
            across ? n % row_elements * 2 + k % 8 * span + n / row_elements * column_step +
                         k / 8 * depth_step
                   : k % row_elements * 2 + n % 8 * span + n / 8 * column_step + k / 8 * depth_step;
        at ^= at / 128 % (span / 16) * 16;
        shared_memory<T>()[at / 2] = static_cast<T>(static_cast<float>(k == 8 ? n : 0));
    }
    if (mistake != Mistake::PROXY_FENCE) async_proxy_fence();
    __syncthreads();

    const bool depth_leads = !across || span == 16;
    const auto leading = static_cast<uint64_t>(depth_leads ? depth_step : column_step) / 16;
    const auto stride = static_cast<uint64_t>(depth_leads ? column_step : depth_step) /
                        (mistake == Mistake::STRIDE ? 32 : 16);
    const uint64_t swizzle = mistake == Mistake::SWIZZLE || span == 64 ? 2
                             : span == 128                             ? 1
                             : span == 32                              ? 3
                                                                       : 0;
    const uint64_t b =
        shared_address(shared_memory<T>()) / 16 | leading << 16 | stride << 32 | swizzle << 62;
    const uint32_t ones[4] = {0x3f803f80, 0x3f803f80, 0x3f803f80, 0x3f803f80};
    float d[32] = {};
    if (mistake != Mistake::REGISTER_FENCE) wgmma_fence();
    if (mistake != Mistake::HALF_GROUP || warp_index() < 2)
        across ? wgmma<T, true>(d, ones, b, false) : wgmma<T, false>(d, ones, b, false);
    wgmma_commit();
    if (mistake == Mistake::EARLY_WRITE) d[0] = 0;
    if (mistake == Mistake::OVERWRITE) *shared_memory<T>() = static_cast<T>(1.0F);
    if (mistake != Mistake::WAIT) wgmma_wait<0>();
    float right = 0;
    for (int i = 0; i < 32; i++) {
        const int column = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
        right += d[i] == static_cast<float>(column) ? 1 : 0;
    }
    wgmma_wait<0>();
    values[thread_index()] = right;
}

bool multiplies(Mistake mistake, int span = 128, bool across = false) {
    run(warpgroup_product, size_t{64} * 128, device, bug ? mistake : Mistake::NONE, span, across);
    return holds([](int) { return 32; });
}

bool multiplies_in_every_layout() {
    bool right = true;
    for (int span = 16; span <= 128; span *= 2)
        right &= multiplies(Mistake::NONE, span, false) && multiplies(Mistake::NONE, span, true);
    return right;
}

/* Nothing runs during a capture, and each launch of the graph runs all of it. */
bool wait_in_capture() {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    run(shift, 0, device, 0);
    if (bug) cudaStreamSynchronize(stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphDestroy(graph);
    for (int i = 0; i < 3; i++) cudaGraphLaunch(executable, stream);
    cudaGraphExecDestroy(executable);
    return holds([](int i) { return i + 3; });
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
        precision_from_float(precision, &ours, &x, 1);
        precision_to_float(precision, &wide, &ours, 1);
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
    if (name == "missing-proxy-fence") return multiplies(Mistake::PROXY_FENCE);
    if (name == "missing-wgmma-fence") return multiplies(Mistake::REGISTER_FENCE);
    if (name == "missing-wgmma-wait") return multiplies(Mistake::WAIT);
    if (name == "accumulator-in-flight") return multiplies(Mistake::EARLY_WRITE);
    if (name == "operand-in-flight") return multiplies(Mistake::OVERWRITE);
    if (name == "wrong-swizzle") return multiplies(Mistake::SWIZZLE);
    if (name == "wrong-stride") return multiplies(Mistake::STRIDE);
    if (name == "half-a-warpgroup") return multiplies(Mistake::HALF_GROUP);
    if (name == "layouts") return multiplies_in_every_layout();
    if (name == "wait-in-capture") return wait_in_capture();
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
