// The processor's vectors, and matrices whose strides are constants.

#if defined(__AVX512F__)
constexpr int LANES = 16, REGISTERS = 32;
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX__)
constexpr int LANES = 8, REGISTERS = 16;
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
constexpr int LANES = 4, REGISTERS = 16;
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Order __attribute__((vector_size(4 * LANES)));

#ifdef __clang__
#define INTERLEAVE(a, b, halves) __builtin_shufflevector(a, b, halves)
#else
#define INTERLEAVE(a, b, halves) __builtin_shuffle(a, b, Order{halves})
#endif

constexpr long least(long a, long b) { return a < b ? a : b; }
constexpr long vectors_in(long floats) { return (floats + LANES - 1) / LANES; }

template <int N> INLINE float sum_of(const float* lanes) {
  if constexpr (N == 1) {
    return lanes[0];
  } else {
    typedef float Half __attribute__((vector_size(2 * N), aligned(4)));
    const Half sums = *(const Half*)lanes + *(const Half*)(lanes + N / 2);
    return sum_of<N / 2>((const float*)&sums);
  }
}

KERNEL void transpose_square(float* to, long to_stride, const float* from, long from_stride) {
  Vector rows[LANES], next[LANES];
  UNROLL for (int i = 0; i < LANES; i++) rows[i] = *(const Vector*)(from + i * from_stride);
  UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      next[2 * i] = INTERLEAVE(rows[i], rows[i + LANES / 2], LOW_HALVES);
      next[2 * i + 1] = INTERLEAVE(rows[i], rows[i + LANES / 2], HIGH_HALVES);
    }
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = next[i];
  }
  UNROLL for (int i = 0; i < LANES; i++) *(Vector*)(to + i * to_stride) = rows[i];
}

template <long ROW, long COLUMN> struct Matrix {
  static constexpr long row = ROW, column = COLUMN;
  float* data;
  INLINE float& operator()(long i, long j) const { return data[i * ROW + j * COLUMN]; }
  INLINE Matrix from(long i, long j) const { return {&(*this)(i, j)}; }
  INLINE Matrix<COLUMN, ROW> transposed() const { return {data}; }

  // The first COUNT lanes from (i, j) rightwards.
  template <int COUNT> INLINE Vector load(long i, long j) const {
    if constexpr (COLUMN == 1 && COUNT == LANES) return *(const Vector*)&(*this)(i, j);
    if constexpr (COLUMN == 0) return (*this)(i, j) - Vector{};
    Vector lanes = {};
    for (int lane = 0; lane < COUNT; lane++) lanes[lane] = (*this)(i, j + lane);
    return lanes;
  }

  // No memcpy and no variable lane: given either, GCC keeps a tile's sums on the stack under AVX2.
  template <int COUNT> INLINE void store(long i, long j, Vector lanes) const {
    if constexpr (COLUMN == 1 && COUNT == LANES) *(Vector*)&(*this)(i, j) = lanes;
    else UNROLL for (int lane = 0; lane < COUNT; lane++) (*this)(i, j + lane) = lanes[lane];
  }
};

struct NoBias {
  INLINE float operator()(long, long) const { return 0; }
  INLINE NoBias from(long, long) const { return {}; }
  INLINE NoBias transposed() const { return {}; }
  template <int COUNT> INLINE Vector load(long, long) const { return Vector{}; }
};

// Copies b[K, N] into consecutive rows, each padded to whole vectors.
template <int N, int K, class B> INLINE auto pack(float* copy, B b) {
  constexpr int WIDTH = vectors_in(N) * LANES;
  constexpr int SQUARE_K = B::row == 1 ? K - K % LANES : 0, SQUARE_N = N - N % LANES;
  for (long j = 0; j < SQUARE_N; j += LANES)
    for (long k = 0; k < SQUARE_K; k += LANES)
      transpose_square(copy + k * WIDTH + j, WIDTH, &b(k, j), B::column);
  const Matrix<WIDTH, 1> packed{copy};
  _Pragma("GCC unroll 1") for (long k = SQUARE_K; k < K; k++)
    for (long j = 0; j < SQUARE_N; j += LANES)
      packed.template store<LANES>(k, j, b.template load<LANES>(k, j));
  if constexpr (SQUARE_N < N)
    _Pragma("GCC unroll 1") for (long k = 0; k < K; k++)
      packed.template store<LANES>(k, SQUARE_N, b.template load<N - SQUARE_N>(k, SQUARE_N));
  return packed;
}
