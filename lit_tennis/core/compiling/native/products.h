// A matrix product for small layers. It serves our own loops, and replaces the BLAS calls in Inductor's.
//
// At these sizes BLAS spends much of its time on dispatch and packing. Here a tile of the result stays in vector
// registers while the whole inner dimension streams past it. No header is included, so that it builds quickly.

#pragma once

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
constexpr long TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES;
constexpr long LARGEST = 1 << 18;  // values in the right-hand matrix, beyond which it no longer stays in the cache

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

struct Matrix {
  float* data;
  long rows, columns, down, across;  // the last two are strides
  float& at(long row, long column) const { return data[row * down + column * across]; }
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

// ROWS rows of `a` times one panel, which is [inner][TILE_COLUMNS] and is followed by a row of biases.
template <long ROWS>
static void tile(const Matrix& a, const float* panel, const Matrix& out) {
  const long inner = a.columns, down = a.down, across = a.across;
  const Vector* b = reinterpret_cast<const Vector*>(panel);
  const float* column = a.data;
  Vector sums[ROWS][2];
#pragma GCC unroll 6
  for (long row = 0; row < ROWS; row++) sums[row][0] = b[2 * inner], sums[row][1] = b[2 * inner + 1];
#pragma GCC unroll 2
  for (long k = 0; k < inner; k++, column += across, b += 2) {
    const Vector left = b[0], right = b[1];
#pragma GCC unroll 6
    for (long row = 0; row < ROWS; row++) {
      const float value = column[row * down];
      sums[row][0] += value * left, sums[row][1] += value * right;
    }
  }
  const bool is_whole = out.across == 1 && out.columns == TILE_COLUMNS;
  Vector partial[ROWS][2];
#pragma GCC unroll 6
  for (long row = 0; row < ROWS; row++) {
    Vector* to = is_whole ? reinterpret_cast<Vector*>(&out.at(row, 0)) : partial[row];
    to[0] = sums[row][0], to[1] = sums[row][1];
  }
  for (long row = 0; !is_whole && row < ROWS; row++)
    for (long j = 0; j < out.columns; j++) out.at(row, j) = reinterpret_cast<float*>(partial[row])[j];
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// Copy `width` columns of `b` into a panel. A layer's weights come transposed, and are turned four by four.
static void pack(const Matrix& b, long width, const float* bias, float* panel) {
  long k = 0;
  if (width < TILE_COLUMNS) __builtin_memset(panel, 0, 4 * b.rows * TILE_COLUMNS);
  for (long j = 0; j < TILE_COLUMNS; j++) panel[b.rows * TILE_COLUMNS + j] = bias && j < width ? bias[j] : 0.f;
  if (width == TILE_COLUMNS && b.across == 1)
    for (; k < b.rows; k++) __builtin_memcpy(panel + k * TILE_COLUMNS, &b.at(k, 0), 4 * TILE_COLUMNS);
  if (width == TILE_COLUMNS && b.down == 1) {
    k = b.rows / 4 * 4;
    for (long j = 0; j < TILE_COLUMNS; j += 4)
      for (long i = 0; i < k; i += 4) {
        const auto four = [&](long n) { return *reinterpret_cast<const Four*>(&b.at(i, j + n)); };
        const Four p = four(0), q = four(1), r = four(2), s = four(3);
        const Four pq0{p[0], q[0], p[1], q[1]}, pq1{p[2], q[2], p[3], q[3]};
        const Four rs0{r[0], s[0], r[1], s[1]}, rs1{r[2], s[2], r[3], s[3]};
        Four* to = reinterpret_cast<Four*>(panel + i * TILE_COLUMNS + j);
        to[0] = Four{pq0[0], pq0[1], rs0[0], rs0[1]};
        to[TILE_COLUMNS / 4] = Four{pq0[2], pq0[3], rs0[2], rs0[3]};
        to[TILE_COLUMNS / 2] = Four{pq1[0], pq1[1], rs1[0], rs1[1]};
        to[3 * TILE_COLUMNS / 4] = Four{pq1[2], pq1[3], rs1[2], rs1[3]};
      }
  }
  for (; k < b.rows; k++)
    for (long j = 0; j < width; j++) panel[k * TILE_COLUMNS + j] = b.at(k, j);
}

static void tiled(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out) {
  const long inner = a.columns, panel_size = (inner + 1) * TILE_COLUMNS;
  const long panels = (b.columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
  float* packed = scratch(panels * panel_size + 8 * inner);
  for (long n = 0; n < panels; n++) {
    const long first = n * TILE_COLUMNS;
    const Matrix part{&b.at(0, first), b.rows, 0, b.down, b.across};
    pack(part, least(TILE_COLUMNS, b.columns - first), bias ? bias + first : nullptr, packed + n * panel_size);
  }
  constexpr decltype(&tile<1>) TILES[] = {tile<1>, tile<2>, tile<3>, tile<4>, tile<5>, tile<6>};
  for (long row = 0; row < a.rows; row += TILE_ROWS) {
    Matrix rows{&a.at(row, 0), least(TILE_ROWS, a.rows - row), inner, a.down, a.across};
    if (a.down == 1 && a.across > 16 && panels > 1 && rows.rows == TILE_ROWS) {
      // Values a power of two apart would evict one another from the cache, so bring them together.
      float* near = packed + panels * panel_size;
      for (long k = 0; k < inner; k++) __builtin_memcpy(near + 8 * k, &rows.at(0, k), 4 * TILE_ROWS);
      rows.data = near, rows.across = 8;
    }
    for (long n = 0; n < panels; n++) {
      const long first = n * TILE_COLUMNS, width = least(TILE_COLUMNS, b.columns - first);
      TILES[rows.rows - 1](rows, packed + n * panel_size, {&out.at(row, first), rows.rows, width, out.down, out.across});
    }
  }
}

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
