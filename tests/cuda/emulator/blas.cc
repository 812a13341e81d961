/* A stand-in for cuBLASLt. It refuses what the library's documentation rules out, and offers no
 * algorithm for poorly aligned matrices, so that the fallbacks run too. */
#include "tests/cuda/emulator/emulator.h"

#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <vector>

using namespace emulator;

namespace {

struct Layout {
    cudaDataType_t type;
    int32_t batch;
    int64_t rows, columns, leading, stride;

    Precision precision() const {
        return type == CUDA_R_16BF  ? PRECISION_BF16
               : type == CUDA_R_16F ? PRECISION_FP16
                                    : PRECISION_FP32;
    }
    size_t bytes(int64_t elements) const {
        return static_cast<size_t>(elements) * precision_size(precision());
    }
    size_t extent() const {
        return bytes((batch - 1) * stride + (columns - 1) * leading + rows);
    }
};

struct Operation {
    cublasComputeType_t compute;
    int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t),
              "an algorithm records what it was promised");

template <typename T> T &as(void *handle) {
    return *static_cast<T *>(handle);
}

template <typename T> cublasStatus_t assign(T &field, const void *value, size_t bytes) {
    if (bytes != sizeof field)
        fail("cuBLASLt: an attribute of %zu bytes was given %zu", sizeof field, bytes);
    memcpy(&field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
    Operation operation;
    Layout a, b, c, d;

    bool transposed(int32_t which) const {
        if (which != CUBLAS_OP_N && which != CUBLAS_OP_T)
            fail("cuBLASLt: an unknown transposition");
        return which == CUBLAS_OP_T;
    }
    int64_t depth() const {
        return transposed(operation.transpose_a) ? a.rows : a.columns;
    }

    void check() const {
        const bool ta = transposed(operation.transpose_a), tb = transposed(operation.transpose_b);
        for (const Layout &m : {a, b, c, d})
            if (m.rows < 1 || m.columns < 1 || m.leading < m.rows)
                fail("cuBLASLt: a leading dimension of %ld for %ld rows", m.leading, m.rows);
        if ((ta ? a.columns : a.rows) != d.rows || (tb ? b.rows : b.columns) != d.columns ||
            (tb ? b.columns : b.rows) != depth() || c.rows != d.rows || c.columns != d.columns)
            fail("cuBLASLt: the shapes do not fit together");
        if (d.batch < 1 || a.batch != d.batch || b.batch != d.batch || c.batch != d.batch)
            fail("cuBLASLt: the batch counts differ");
        if (d.batch > 1 && d.stride < (d.columns - 1) * d.leading + d.rows)
            fail("cuBLASLt: the results of a batch overlap");
        const bool tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
        if (a.type != b.type || c.type != d.type || (d.type != a.type && d.type != CUDA_R_32F) ||
            (tf32 ? a.type != CUDA_R_32F : operation.compute != CUBLAS_COMPUTE_32F))
            fail("cuBLASLt: an unsupported combination of types");
        if ((tf32 || a.type == CUDA_R_16BF) && setting("SM", 80) < 80)
            fail("cuBLASLt: bf16 and TF32 need sm_80");
        if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
            (operation.epilogue != CUBLASLT_EPILOGUE_BIAS || !operation.bias))
            fail("cuBLASLt: only the default epilogue is allowed, or that of a bias with its "
                 "pointer");
    }

    /* The least that the library could do: each matrix moves once, without its gaps. */
    Work work(bool reads_c) const {
        const auto size = [](const Layout &m) {
            return static_cast<double>(m.bytes(m.batch * m.rows * m.columns));
        };
        return {size(a) + size(b) + (reads_c ? size(c) : 0), size(d),
                2 * static_cast<double>(d.batch * d.rows * d.columns * depth())};
    }

    /* As [columns, rows] if `as_it_lies`, or else as [rows, columns]. */
    std::vector<float> gather(const Layout &m, const void *data, bool as_it_lies) const {
        std::vector<float> column(static_cast<size_t>(m.rows)),
            all(static_cast<size_t>(m.rows * m.columns));
        for (int64_t j = 0; j < m.columns; j++) {
            precision_to_float(m.precision(), column.data(),
                               static_cast<const char *>(data) + m.bytes(j * m.leading),
                               column.size());
            for (int64_t i = 0; i < m.rows; i++) {
                float x = column[static_cast<size_t>(i)];
                if (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32) x = round_to_tf32(x);
                all[static_cast<size_t>(as_it_lies ? j * m.rows + i : i * m.columns + j)] = x;
            }
        }
        return all;
    }

    void run(float alpha, const void *a_data, const void *b_data, float beta, const void *c_data,
             void *d_data) const {
        const std::vector<float> left = gather(a, a_data, !transposed(operation.transpose_a));
        const std::vector<float> right = gather(b, b_data, !transposed(operation.transpose_b));
        const auto rows = static_cast<size_t>(d.rows), k = static_cast<size_t>(depth());
        std::vector<float> bias(rows), column(rows), sums;
        if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS)
            precision_to_float(d.precision(), bias.data(), operation.bias, rows);
        for (int64_t j = 0; j < d.columns; j++) {
            if (beta != 0)
                precision_to_float(c.precision(), column.data(),
                                   static_cast<const char *>(c_data) + c.bytes(j * c.leading),
                                   rows);
            sums.assign(rows, 0);
            add_product(sums.data(), &right[static_cast<size_t>(j) * k], left.data(), 1, k, rows);
            for (size_t i = 0; i < rows; i++)
                column[i] = alpha * sums[i] + (beta != 0 ? beta * column[i] : 0) + bias[i];
            precision_from_float(d.precision(),
                                 static_cast<char *>(d_data) + d.bytes(j * d.leading),
                                 column.data(), rows);
        }
    }
};

} // namespace

size_t cublasLtGetVersion() {
    return static_cast<size_t>(emulator::setting("BLAS", 130002));
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    *lightHandle = reinterpret_cast<cublasLtHandle_t>(new char);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    delete &as<char>(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t /*status*/) {
    return "the stand-in failed";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    *matLayout = reinterpret_cast<cublasLtMatrixLayout_t>(
        new Layout{type, 1, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld, 0});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    auto &layout = as<Layout>(matLayout);
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(layout.batch, buf, sizeInBytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return assign(layout.stride, buf, sizeInBytes);
    default: fail("cuBLASLt: the stand-in does not know a layout's attribute %d", attr);
    }
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    delete &as<Layout>(matLayout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    if (scaleType != CUDA_R_32F) fail("cuBLASLt: the scale type must be float32");
    *matmulDesc = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation{computeType});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    delete &as<Operation>(matmulDesc);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    auto &operation = as<Operation>(matmulDesc);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.transpose_a, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.transpose_b, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, buf, sizeInBytes);
    default: fail("cuBLASLt: the stand-in does not know attribute %d", attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    *pref = reinterpret_cast<cublasLtMatmulPreference_t>(new Preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    delete &as<Preference>(pref);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    auto &preference = as<Preference>(pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return assign(preference.workspace, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return assign(preference.reductions, buf, sizeInBytes);
    if (attr < CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES ||
        attr > CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
        fail("cuBLASLt: the stand-in does not know preference %d", attr);
    return assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
                  sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc,
    cublasLtMatrixLayout_t Ddesc, cublasLtMatmulPreference_t preference, int /*requestedAlgoCount*/,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    const Problem p = {as<Operation>(operationDesc), as<Layout>(Adesc), as<Layout>(Bdesc),
                       as<Layout>(Cdesc), as<Layout>(Ddesc)};
    const auto &wishes = as<Preference>(preference);
    Lock lock(mutex);
    forbid_in_capture("cuBLASLt's heuristic");
    counts.heuristics++;
    p.check();
    if (wishes.reductions & ~uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE})
        fail("cuBLASLt: a split sum may be joined only in the compute type");
    size_t bits = p.a.bytes(p.a.leading) | p.b.bytes(p.b.leading) | p.d.bytes(p.d.leading) |
                  reinterpret_cast<uintptr_t>(p.operation.bias);
    for (uint32_t alignment : wishes.alignments) bits |= alignment;
    *returnAlgoCount = bits % (p.operation.bias ? 16 : 4) == 0;
    heuristicResultsArray[0] = {};
    memcpy(&heuristicResultsArray[0].algo, &wishes, sizeof wishes);
    return *returnAlgoCount ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    Lock lock(mutex);
    const Problem p = {as<Operation>(computeDesc), as<Layout>(Adesc), as<Layout>(Bdesc),
                       as<Layout>(Cdesc), as<Layout>(Ddesc)};
    p.check();
    Preference promised;
    memcpy(static_cast<void *>(&promised), algo, sizeof promised);
    const void *const matrices[] = {A, B, C, D};
    const Layout layouts[] = {p.a, p.b, p.c, p.d};
    for (int i = 0; i < 4; i++) {
        if (!on_device(matrices[i], layouts[i].extent()))
            fail("cuBLASLt: matrix %c lies outside device memory", 'A' + i);
        const size_t step = layouts[i].bytes(layouts[i].stride);
        if ((reinterpret_cast<uintptr_t>(matrices[i]) | step) % promised.alignments[i] != 0)
            fail("cuBLASLt: matrix %c is less aligned than the heuristic was told", 'A' + i);
    }
    if (p.operation.bias && !on_device(p.operation.bias, p.d.bytes(p.d.rows)))
        fail("cuBLASLt: the bias lies outside device memory");
    if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
        workspaceSizeInBytes < promised.workspace || !on_device(workspace, workspaceSizeInBytes))
        fail("cuBLASLt: the workspace is misaligned, or smaller than the heuristic was told");

    if (setting("REFUSE_BLAS", 0) || (capturing() && setting("REFUSE_CAPTURED_BLAS", 0)))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    counts.launches += !capturing();
    /* A broken library, for the test of the start-up check. */
    const float a = *static_cast<const float *>(alpha) * (setting("BREAK_BLAS", 0) ? 2.0F : 1.0F),
                b = *static_cast<const float *>(beta);
    enqueue(stream, [=] {
        counts.library_products++;
        trace("matmul", p.work(b != 0));
        for (int64_t i = 0; i < p.d.batch && !count_only(); i++)
            p.run(a, static_cast<const char *>(A) + p.a.bytes(i * p.a.stride),
                  static_cast<const char *>(B) + p.b.bytes(i * p.b.stride), b,
                  static_cast<const char *>(C) + p.c.bytes(i * p.c.stride),
                  static_cast<char *>(D) + p.d.bytes(i * p.d.stride));
    });
    return CUBLAS_STATUS_SUCCESS;
}
