/* cuBLASLt is column-major, and a row-major matrix is its own transpose there. So C = A B is asked
 * for as C' = B' A', which also puts the bias along the rows of C', as the library wants it. */
#include "kernels/cuda/blas.cuh"

#include <cublasLt.h>

#include <array>
#include <map>
#include <new>

namespace {

constexpr size_t WORKSPACE_BYTES = 32 << 20; /* what NVIDIA recommends for Hopper */

/* The descriptors and the algorithm of one kind of product, found once. */
struct Plan {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t first = nullptr, second = nullptr, result = nullptr;
    cublasLtMatmulHeuristicResult_t choice = {};
    bool found = false;
};

} // namespace

struct Blas {
    cublasLtHandle_t handle = nullptr;
    void *workspace = nullptr;
    std::map<std::array<int64_t, 11>, Plan> plans;
};

namespace {

bool check(Gpu &gpu, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) gpu.fail("cuBLASLt", cublasLtGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

/* The heuristic assumes 256 bytes unless it is told less. */
uint32_t alignment(const void *pointer) {
    uintptr_t bits = reinterpret_cast<uintptr_t>(pointer) | 256;
    return static_cast<uint32_t>(bits & -bits);
}

template <typename T>
bool set(Gpu &gpu, cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
         T value) {
    return check(gpu, cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
}

template <typename T>
bool set(Gpu &gpu, cublasLtMatmulPreference_t preference,
         cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    return check(gpu,
                 cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
}

/* Of a matrix that is [rows, columns] once it has been transposed or not. */
bool describe(Gpu &gpu, cublasLtMatrixLayout_t *layout, cudaDataType_t type, int64_t rows,
              int64_t columns, bool transposed) {
    int64_t inner = transposed ? rows : columns, outer = transposed ? columns : rows;
    return check(gpu, cublasLtMatrixLayoutCreate(layout, type, static_cast<uint64_t>(inner),
                                                 static_cast<uint64_t>(outer), inner));
}

bool describe(Gpu &gpu, const Product &p, Plan &plan) {
    cudaDataType_t type = gpu.precision == PRECISION_BF16   ? CUDA_R_16BF
                          : gpu.precision == PRECISION_FP16 ? CUDA_R_16F
                                                            : CUDA_R_32F;
    cublasComputeType_t compute =
        gpu.precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    return check(gpu, cublasLtMatmulDescCreate(&plan.operation, compute, CUDA_R_32F)) &&
           set<int32_t>(gpu, plan.operation, CUBLASLT_MATMUL_DESC_TRANSA,
                        p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set<int32_t>(gpu, plan.operation, CUBLASLT_MATMUL_DESC_TRANSB,
                        p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set<uint32_t>(gpu, plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                         p.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT) &&
           (!p.bias || set(gpu, plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias)) &&
           describe(gpu, &plan.first, type, p.depth, p.columns, p.b.transposed) &&
           describe(gpu, &plan.second, type, p.rows, p.depth, p.a.transposed) &&
           describe(gpu, &plan.result, p.gradient ? CUDA_R_32F : type, p.rows, p.columns, false);
}

/* The heuristic's first choice, never a timed one, so that every run makes the same. A split sum
 * must be joined in float32, in a pass of its own. */
void choose(Gpu &gpu, const Product &p, Plan &plan) {
    cublasLtMatmulPreference_t wishes = nullptr;
    int count = 0;
    plan.found =
        check(gpu, cublasLtMatmulPreferenceCreate(&wishes)) &&
        set<uint64_t>(gpu, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES) &&
        set<uint32_t>(gpu, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
        set(gpu, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(p.b.data)) &&
        set(gpu, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(p.a.data)) &&
        set(gpu, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(p.c)) &&
        set(gpu, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(p.c)) &&
        cublasLtMatmulAlgoGetHeuristic(gpu.blas->handle, plan.operation, plan.first, plan.second,
                                       plan.result, plan.result, wishes, 1, &plan.choice,
                                       &count) == CUBLAS_STATUS_SUCCESS &&
        count > 0 && plan.choice.state == CUBLAS_STATUS_SUCCESS;
    if (wishes) cublasLtMatmulPreferenceDestroy(wishes);
}

} // namespace

void blas_open(Gpu &gpu) {
    gpu.blas = new (std::nothrow) Blas();
    if (!gpu.blas) return gpu.fail("cuBLASLt", "out of memory");
    if (check(gpu, cublasLtCreate(&gpu.blas->handle)))
        gpu.check(cudaMalloc(&gpu.blas->workspace, WORKSPACE_BYTES),
                  "allocating cuBLASLt's workspace");
}

void blas_close(Gpu &gpu) {
    if (!gpu.blas) return;
    for (auto &entry : gpu.blas->plans) {
        const Plan &plan = entry.second;
        if (plan.operation) cublasLtMatmulDescDestroy(plan.operation);
        for (cublasLtMatrixLayout_t layout : {plan.first, plan.second, plan.result})
            if (layout) cublasLtMatrixLayoutDestroy(layout);
    }
    if (gpu.blas->handle) cublasLtDestroy(gpu.blas->handle);
    cudaFree(gpu.blas->workspace);
    delete gpu.blas;
}

bool blas_multiply(Gpu &gpu, const Product &p) {
    auto [entry, fresh] = gpu.blas->plans.try_emplace(
        {p.rows, p.columns, p.depth, p.a.transposed, p.b.transposed, p.gradient, p.bias != nullptr,
         alignment(p.a.data), alignment(p.b.data), alignment(p.c), alignment(p.bias)});
    Plan &plan = entry->second;
    if (fresh && describe(gpu, p, plan)) choose(gpu, p, plan);
    if (!plan.found) return false;

    const float alpha = 1, beta = p.gradient ? 1 : 0;
    if (p.bias) set(gpu, plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
    check(gpu,
          cublasLtMatmul(gpu.blas->handle, plan.operation, &alpha, p.b.data, plan.first, p.a.data,
                         plan.second, &beta, p.c, plan.result, p.c, plan.result, &plan.choice.algo,
                         gpu.blas->workspace, WORKSPACE_BYTES, gpu.compute()));
    return true;
}
