"""Matrix products and transposes. As in BLAS, a matrix is stored column by column."""

import ctypes
import functools

import cupy
import numpy as np

from simulator.stand_ins import refusing_the_rest

CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C = range(3)
CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP = -1, 99
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 69, 77
CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC = 70, 71
# By cudaDataType: the type of a matrix, and that of the factors alpha and beta.
_TYPES = {0: "ff", 1: "dd", 2: "ef", 4: "FF", 5: "DD"}
__getattr__ = refusing_the_rest(__name__)

_ELEMENT = """
    template <typename T> __device__ T conjugate(T x) { return x; }
    template <typename T> __device__ complex<T> conjugate(complex<T> x) { return conj(x); }
    // A batch is at even steps from `start` or, with a negative step, in a table there.
    template <typename T>
    __device__ T* matrix(unsigned long long start, long long step, long long index) {
      return step < 0 ? ((T**)start)[index] : (T*)start + index * step;
    }
    template <typename T>
    __device__ T element(const T* matrix, long long op, long long pitch,
                         long long row, long long column) {
      if (op == 0) return matrix[column * pitch + row];
      return op == 1 ? matrix[row * pitch + column] : conjugate(matrix[row * pitch + column]);
    }
"""
_MATRICES = ", ".join(f"uint64 {x}, int64 op_{x}, int64 pitch_{x}, int64 step_{x}" for x in "abc")


def _kernel(name, formula):
    """The arrays `like` and `sum_like` are never read. They give the types T and S."""
    return cupy.ElementwiseKernel(
        f"raw T like, raw S sum_like, S alpha, S beta, int64 m, int64 n, int64 k, {_MATRICES}",
        "",
        f"""
        const long long row = i % m, column = i / m % n, index = i / m / n;
        const T *left = matrix<T>(a, step_a, index), *right = matrix<T>(b, step_b, index);
        T& result = matrix<T>(c, step_c, index)[column * pitch_c + row];
        {formula}
        """,
        name,
        preamble=_ELEMENT,
    )


# With a beta of 0, BLAS does not read what it would multiply.
_PRODUCT = _kernel(
    "gemm",
    """S sum = 0;
    for (long long j = 0; j < k; ++j)
      sum += S(element(left, op_a, pitch_a, row, j)) * S(element(right, op_b, pitch_b, j, column));
    result = T(beta == S(0) ? alpha * sum : alpha * sum + beta * S(result));""",
)
_SUM = _kernel(
    "geam",
    """result = alpha * element(left, op_a, pitch_a, row, column);
    if (beta != S(0)) result += beta * element(right, op_b, pitch_b, row, column);""",
)


def _launch(kernel, types, factors, sizes, matrices, count=1):
    """A matrix is its address, its operation, its pitch and its step. Factors are on the host."""
    if len(set(types)) > 1 or types[0] not in _TYPES:
        raise NotImplementedError(f"the simulator has no stand-in for a product of types {types}")
    like, factor = map(np.dtype, _TYPES[types[0]])
    factors = [np.frombuffer(ctypes.string_at(at, factor.itemsize), factor)[0] for at in factors]
    numbers = [number for matrix in matrices for number in matrix]
    likes = cupy.empty(0, like), cupy.empty(0, factor)
    kernel(*likes, *factors, *sizes, *numbers, size=sizes[0] * sizes[1] * count)


def gemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, *rest):
    a, b, beta, c, count = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13]
    matrices = [(x[0], op, *x[2:]) for x, op in ((a, op_a), (b, op_b), (c, CUBLAS_OP_N))]
    _launch(_PRODUCT, (a[1], b[1], c[1]), (alpha, beta), (m, n, k), matrices, count)


def gemmEx(handle, op_a, op_b, m, n, k, alpha, *rest):
    a, b, beta, c = rest[:3], rest[3:6], rest[6], rest[7:10]
    gemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, *a, 0, *b, 0, beta, *c, 0, 1)


def _gemm_batched(kind, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
    matrices = (a, op_a, lda, -1), (b, op_b, ldb, -1), (c, CUBLAS_OP_N, ldc, -1)
    _launch(_PRODUCT, [kind], (alpha, beta), (m, n, k), matrices, count)


def _geam(kind, handle, op_a, op_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
    matrices = (a, op_a, lda, 0), (b, op_b, ldb, 0), (c, CUBLAS_OP_N, ldc, 0)
    _launch(_SUM, [kind], (alpha, beta), (m, n, 0), matrices)


sgemmBatched, dgemmBatched, cgemmBatched, zgemmBatched = (
    functools.partial(_gemm_batched, kind) for kind in (0, 1, 4, 5)
)
sgeam, dgeam = (functools.partial(_geam, kind) for kind in (0, 1))


def create():
    return 1  # a handle, which nothing here needs


def destroy(handle):
    pass
