// A matrix product for small layers. It serves our own loops, and replaces the BLAS calls in Inductor's.
//
// At these sizes BLAS spends much of its time on dispatch and packing. Here a tile of the result stays in vector
// registers while the whole inner dimension streams past it. It includes no large header, so that it builds quickly.

#pragma once

#include <utility>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#pragma GCC push_options
#pragma GCC optimize("O3", "fp-contract=fast", "tree-loop-vectorize")

namespace products {

#if defined(__AVX512F__)
constexpr long LANES = 16;
#elif defined(__AVX__)
constexpr long LANES = 8;
#else
constexpr long LANES = 4;
#endif
constexpr long TILE_ROWS = LANES == 16 ? 8 : 6, TILE_COLUMNS = 2 * LANES;  // AVX-512 has twice the registers
constexpr long LARGEST = 1 << 18;  // values in the right-hand matrix, beyond which it no longer stays in the cache

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

struct Matrix {
  float* data;
  long rows, columns, down, across;  // the last two are strides
  float& at(long row, long column) const { return data[row * down + column * across]; }
  Matrix part(long first, long width) const { return {&at(0, first), rows, width, down, across}; }
  Matrix transposed() const { return {data, columns, rows, across, down}; }
};

static long least(long a, long b) { return a < b ? a : b; }

static float* scratch(long size) {
  static thread_local struct Memory {
    float* data;
    long size;
    ~Memory() { __builtin_free(data); }
  } memory;
  if (size > memory.size) __builtin_free(memory.data), memory.data = (float*)__builtin_malloc(4 * size + 64), memory.size = size;
  return reinterpret_cast<float*>((reinterpret_cast<unsigned long>(memory.data) + 63) & ~63ul);
}

INLINE Vector& vector_at(const float* first) { return *reinterpret_cast<Vector*>(const_cast<float*>(first)); }

// ROWS rows of `a` times a panel, whose rows are VECTORS wide.
template <long ROWS, long VECTORS>
INLINE void tile(const Matrix& a, long first, const float* panel, const float* bias, const Matrix& out) {
  const float* column = &a.at(first, 0);
  Vector sums[ROWS][VECTORS];
  UNROLLED for (long row = 0; row < ROWS; row++)
    UNROLLED for (long v = 0; v < VECTORS; v++) sums[row][v] = vector_at(bias + v * LANES);
  for (long k = 0; k < a.columns; k++, column += a.across, panel += VECTORS * LANES) {
    Vector right[VECTORS];
    UNROLLED for (long v = 0; v < VECTORS; v++) right[v] = vector_at(panel + v * LANES);
    UNROLLED for (long row = 0; row < ROWS; row++)
      UNROLLED for (long v = 0; v < VECTORS; v++) sums[row][v] += column[row * a.down] * right[v];
  }
  const bool is_whole = out.across == 1 && out.columns == VECTORS * LANES;
  float partial[ROWS][VECTORS * LANES];
  UNROLLED for (long row = 0; row < ROWS; row++)
    UNROLLED for (long v = 0; v < VECTORS; v++)
      vector_at((is_whole ? &out.at(first + row, 0) : partial[row]) + v * LANES) = sums[row][v];
  for (long row = 0; !is_whole && row < ROWS; row++)
    for (long j = 0; j < out.columns; j++) out.at(first + row, j) = partial[row][j];
}

// Transpose a square of LANES rows. Each pass interleaves the rows of its upper half with those of its lower half.
template <int... LANE>
INLINE void transpose(const float* from, long from_down, float* to, long to_down, std::integer_sequence<int, LANE...>) {
  Vector rows[LANES], mixed[LANES];
  UNROLLED for (long n = 0; n < LANES; n++) rows[n] = vector_at(from + n * from_down);
  UNROLLED for (long pass = 1; pass < LANES; pass *= 2) {
    UNROLLED for (long n = 0; n < LANES / 2; n++) {
      const Vector upper = rows[n], lower = rows[n + LANES / 2];
      mixed[2 * n] = Vector{(LANE % 2 ? lower : upper)[LANE / 2]...};
      mixed[2 * n + 1] = Vector{(LANE % 2 ? lower : upper)[(LANES + LANE) / 2]...};
    }
    UNROLLED for (long n = 0; n < LANES; n++) rows[n] = mixed[n];
  }
  UNROLLED for (long n = 0; n < LANES; n++) vector_at(to + n * to_down) = rows[n];
}

// Copy `b` into a panel of this width. A layer's weights come transposed.
static void pack(const Matrix b, long width, float* panel) {
  long k = 0;
  if (b.columns < width) __builtin_memset(panel, 0, 4 * b.rows * width);
  else if (b.across == 1)
    for (; k < b.rows; k++)
      for (long j = 0; j < width; j += LANES) vector_at(panel + k * width + j) = vector_at(&b.at(k, j));
  else if (b.down == 1)
    for (; k + LANES <= b.rows; k += LANES)
      for (long j = 0; j < width; j += LANES)
        transpose(&b.at(k, j), b.across, panel + k * width + j, width, std::make_integer_sequence<int, LANES>());
  for (; k < b.rows; k++)
    for (long j = 0; j < b.columns; j++) panel[k * width + j] = b.at(k, j);
}

// All of `a` times at most VECTORS vectors' worth of columns, which stay in the nearest cache meanwhile.
template <long VECTORS>
static void by_panel(const Matrix a, const Matrix b, const float* bias, const Matrix out) {
  constexpr long WIDTH = VECTORS * LANES;
  float *panel = scratch(b.rows * WIDTH), biases[WIDTH] = {};
  if (bias) __builtin_memcpy(biases, bias, 4 * b.columns);
  pack(b, WIDTH, panel);
  long row = 0;
  for (; row + TILE_ROWS <= a.rows; row += TILE_ROWS) tile<TILE_ROWS, VECTORS>(a, row, panel, biases, out);
  for (; row + 2 <= a.rows; row += 2) tile<2, VECTORS>(a, row, panel, biases, out);
  if (row < a.rows) tile<1, VECTORS>(a, row, panel, biases, out);
}

static void tiled(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out) {
  for (long first = 0; first < b.columns; first += TILE_COLUMNS) {
    const long width = least(TILE_COLUMNS, b.columns - first);
    const auto multiply = width > LANES ? by_panel<2> : by_panel<1>;
    multiply(a, b.part(first, width), bias ? bias + first : nullptr, out.part(first, width));
  }
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// For a result with few rows or columns, where a tile would be mostly empty. Both inner strides are 1.
static void dots(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out) {
  const long inner = a.columns, whole = inner / TILE_COLUMNS * TILE_COLUMNS;
  for (long row = 0; row < a.rows; row++)
    for (long j = 0; j < b.columns; j++) {
      const float *x = &a.at(row, 0), *y = &b.at(0, j);
      Vector sums[2] = {};
      for (long k = 0; k < whole; k += TILE_COLUMNS)
        for (long half = 0; half < 2; half++)
          sums[half] += reinterpret_cast<const Vector*>(x + k)[half] * reinterpret_cast<const Vector*>(y + k)[half];
      const Vector both = sums[0] + sums[1];
      Four four = {};
      for (long part = 0; part < LANES / 4; part++) four += reinterpret_cast<const Four*>(&both)[part];
      float sum = (four[0] + four[2]) + (four[1] + four[3]) + (bias ? bias[j] : 0.f);
      for (long k = whole; k < inner; k++) sum += x[k] * y[k];
      out.at(row, j) = sum;
    }
}

static void multiply(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out) {
  if ((b.columns <= 4 || a.rows <= 4) && a.across == 1 && b.down == 1 && a.columns >= TILE_COLUMNS)
    dots(a, b, bias, out);
  else if (b.columns < TILE_COLUMNS && a.rows > b.columns && a.down == 1 && !bias && a.rows * a.columns <= LARGEST)
    tiled(b.transposed(), a.transposed(), nullptr, out.transposed());
  else
    tiled(a, b, bias, out);
}

#ifdef AOTI_TORCH_SUCCESS  // within Inductor's code, where other types and large layers still go to BLAS

static bool as_matrix(AtenTensorHandle tensor, long dimensions, Matrix& matrix) {
  int32_t type;
  int64_t found, *sizes, *strides;
  void* data;
  aoti_torch_get_dtype(tensor, &type), aoti_torch_get_dim(tensor, &found);
  if (type != aoti_torch_dtype_float32() || found != dimensions) return false;
  aoti_torch_get_sizes(tensor, &sizes), aoti_torch_get_strides(tensor, &strides);
  aoti_torch_get_data_ptr(tensor, &data);
  matrix = {static_cast<float*>(data), sizes[0], sizes[found - 1], strides[0], strides[found - 1]};
  return true;
}

static bool multiply(AtenTensorHandle result, AtenTensorHandle added, AtenTensorHandle left, AtenTensorHandle right) {
  Matrix out, a, b, bias{};
  if (!as_matrix(result, 2, out) || !as_matrix(left, 2, a) || !as_matrix(right, 2, b)) return false;
  if (added && !(as_matrix(added, 1, bias) && bias.rows == b.columns && (bias.down == 1 || bias.rows == 1))) return false;
  if (b.rows * b.columns > LARGEST) return false;
  multiply(a, b, bias.data, out);
  return true;
}

static AOTITorchError mm(AtenTensorHandle out, AtenTensorHandle a, AtenTensorHandle b) {
  return multiply(out, nullptr, a, b) ? AOTI_TORCH_SUCCESS : aoti_torch_cpu_mm_out(out, a, b);
}

static AOTITorchError addmm(AtenTensorHandle out, AtenTensorHandle bias, AtenTensorHandle a, AtenTensorHandle b,
                            double beta, double alpha) {
  const bool done = beta == 1 && alpha == 1 && multiply(out, bias, a, b);
  return done ? AOTI_TORCH_SUCCESS : aoti_torch_cpu_addmm_out(out, bias, a, b, beta, alpha);
}

#endif

}  // namespace products

#pragma GCC pop_options

#define aoti_torch_cpu_mm_out products::mm
#define aoti_torch_cpu_addmm_out products::addmm
