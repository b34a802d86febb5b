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

// Lane i of the result is the sum of vector i's lanes.
template <int N = LANES> INLINE Vector sums_of(Vector* vectors) {
  if constexpr (N == 1) {
    return vectors[0];
  } else {
    UNROLL for (int i = 0; i < N / 2; i++)
      vectors[i] = INTERLEAVE(vectors[i], vectors[i + N / 2], LOW_HALVES) +
                   INTERLEAVE(vectors[i], vectors[i + N / 2], HIGH_HALVES);
    return sums_of<N / 2>(vectors);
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
  INLINE Matrix plain() const { return *this; }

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

INLINE Vector relu(Vector x) { return x < 0 ? Vector{} : x; }

struct NoGate {
  INLINE NoGate from(long, long) const { return {}; }
  INLINE NoGate transposed() const { return {}; }
};

// A matrix that stores 0 where its gate is 0 or less, or without one for a negative number.
template <class C, class Gate> struct Rectified {
  static constexpr long row = C::row, column = C::column;
  C c;
  Gate gate;
  INLINE Rectified from(long i, long j) const { return {c.from(i, j), gate.from(i, j)}; }
  INLINE C plain() const { return c; }
  INLINE auto transposed() const {
    using Flipped = Rectified<decltype(c.transposed()), decltype(gate.transposed())>;
    return Flipped{c.transposed(), gate.transposed()};
  }
  template <int COUNT> INLINE void store(long i, long j, Vector lanes) const {
    if constexpr (__is_same(Gate, NoGate)) lanes = relu(lanes);
    else lanes = gate.template load<COUNT>(i, j) <= 0 ? Vector{} : lanes;
    c.template store<COUNT>(i, j, lanes);
  }
};

template <class C, class Gate> INLINE auto rectified(C c, Gate gate) {
  return Rectified<C, Gate>{c, gate};
}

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
