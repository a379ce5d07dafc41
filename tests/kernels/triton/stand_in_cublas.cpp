// The few functions of cuBLAS and cuBLASLt that we call, on the CPU. Matrices lie by columns, as in the real ones.
#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef HAS_HEADERS
#define __CUDA_FP16_H__  // the headers of 16-bit arithmetic need others, which do not come with torch
#define __CUDA_BF16_H__
struct __half;
struct __nv_bfloat16;
#include <cublasLt.h>
#else
enum { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum { CUDA_R_32F = 0, CUDA_R_16F = 2, CUDA_R_16BF = 14 };
enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_COMPUTE_32F = 68, CUBLAS_GEMM_DEFAULT = -1 };
enum { CUBLASLT_MATMUL_DESC_TRANSB = 4, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 };
enum { CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8 };
typedef int cublasStatus_t, cublasOperation_t, cudaDataType, cublasComputeType_t, cublasGemmAlgo_t,
    cublasLtMatmulDescAttributes_t, cublasLtMatmulPreferenceAttributes_t;
typedef struct { uint64_t data[8]; } cublasLtMatmulAlgo_t, *cublasLtMatmulDesc_t, *cublasLtMatrixLayout_t,
    *cublasLtMatmulPreference_t;
typedef struct { cublasLtMatmulAlgo_t algo; uint64_t rest[4]; } cublasLtMatmulHeuristicResult_t;
typedef void *cublasHandle_t, *cublasLtHandle_t, *cudaStream_t;
#endif
static_assert(sizeof(cublasLtMatmulHeuristicResult_t) == 96);

#define REQUIRE(condition) if (!(condition)) return CUBLAS_STATUS_INVALID_VALUE
constexpr uint64_t HANDLE = (1ull << 40) + 1, STREAM = (1ull << 41) + 3;
int alive, lt_products;

template <class T>
cublasStatus_t create(T** made, uint64_t a = 0, uint64_t b = 0, uint64_t c = 0, uint64_t d = 0) {
    return ++alive, *made = new T{{a, b, c, d}}, CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(T* made) {
    return --alive, delete made, CUBLAS_STATUS_SUCCESS;
}

double element(const void* matrix, int type, int64_t at) {
    const int bits = static_cast<const uint16_t*>(matrix)[at], fraction = type == CUDA_R_16F ? 10 : 7;
    const int exponent = (bits & 0x7FFF) >> fraction, digits = bits % (1 << fraction) + (exponent ? 1 << fraction : 0);
    return std::ldexp(bits >> 15 ? -digits : digits, exponent + !exponent - (type == CUDA_R_16F ? 25 : 134));
}

extern "C" {
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    if (uint64_t(handle) != HANDLE) return CUBLAS_STATUS_NOT_INITIALIZED;
    REQUIRE(op_a == CUBLAS_OP_N && op_b == CUBLAS_OP_T && compute == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT);
    REQUIRE(a_type == b_type && (a_type == CUDA_R_16F || a_type == CUDA_R_16BF) && c_type == CUDA_R_32F);
    const float factor = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta);
    for (int row = 0; row < m; ++row) {
        for (int column = 0; column < n; ++column) {
            double sum = 0;
            for (int i = 0; i < k; ++i) sum += element(a, a_type, row + i * lda) * element(b, b_type, column + i * ldb);
            float& out = static_cast<float*>(c)[row + column * ldc];
            out = factor * sum + (keep ? keep * out : 0);
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t compute, cudaDataType scale) {
    REQUIRE(scale == CUDA_R_32F);
    return create(made, compute);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t ld) {
    return create(made, type, rows, columns, ld);
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) { return create(made); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t made) { return destroy(made); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t made) { return destroy(made); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t made) { return destroy(made); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
    REQUIRE(name == CUBLASLT_MATMUL_DESC_TRANSB && size == 4);
    return std::memcpy(&product->data[1], value, size), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t size) {
    const bool is_workspace = name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    REQUIRE(is_workspace ? size == 8 : size == 4 && CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES <= name &&
                                           name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    return std::memcpy(&wishes->data[!is_workspace], value, size), CUBLAS_STATUS_SUCCESS;
}

// Its algorithm takes all the workspace and alignment that it is offered. It has none for a sum of one term.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t a,
                                              cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                                              cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
    REQUIRE(uint64_t(handle) == HANDLE && wanted == 1 && c == d);
    REQUIRE(a->data[1] == c->data[1] && b->data[1] == c->data[2] && a->data[2] == b->data[2]);
    results[0] = {{{wishes->data[0], wishes->data[1]}}};
    return (*found = a->data[2] > 1) ? CUBLAS_STATUS_SUCCESS : cublasStatus_t(15);  // not supported
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_is, const void* b, cublasLtMatrixLayout_t b_is, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_is, void* d, cublasLtMatrixLayout_t d_is,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t size, cudaStream_t stream) {
    REQUIRE(c == d && c_is == d_is && uint64_t(stream) == STREAM && size == algorithm->data[0]);
    REQUIRE((uint64_t(a) | uint64_t(b) | uint64_t(c)) % algorithm->data[1] == 0);
    ++lt_products, std::memset(workspace, 0, size);
    const uint64_t *x = a_is->data, *y = b_is->data, *z = c_is->data;
    return cublasGemmEx(cublasHandle_t(handle), CUBLAS_OP_N, cublasOperation_t(product->data[1]), z[1], z[2], x[2], alpha,
                        a, cudaDataType(x[0]), x[3], b, cudaDataType(y[0]), y[3], beta, d, cudaDataType(z[0]), z[3],
                        cublasComputeType_t(product->data[0]), CUBLAS_GEMM_DEFAULT);
}
}
