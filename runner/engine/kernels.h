// What the generated code builds on: elementwise functions and the matrix product.
// It includes no large header, since parsing one would take longer than the rest of the build.
#include <limits.h>  // defines __GLIBC__

#define KERNEL static __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

// ---- Elementwise functions

#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define VECTORISED __attribute__((simd("notinbranch")))  // glibc's libmvec has these
#else
#define VECTORISED
#endif

#define UNARY(name, attribute)                        \
  extern "C" attribute float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;            \
  INLINE float m_##name(float x) { return name##f(x); } \
  INLINE double m_##name(double x) { return name(x); }

UNARY(exp, VECTORISED)
UNARY(expm1, VECTORISED)
UNARY(log, VECTORISED)
UNARY(log1p, VECTORISED)
UNARY(tanh, VECTORISED)
UNARY(sin, VECTORISED)
UNARY(cos, VECTORISED)
UNARY(sqrt, )
UNARY(floor, )

INLINE float m_pow(float x, float y) { return __builtin_powf(x, y); }
INLINE double m_pow(double x, double y) { return __builtin_pow(x, y); }

// As in torch, a NaN on either side comes through.
template <class T> INLINE T larger(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return (a < b) | (a != a) ? a : b; }
template <class T> INLINE T sigmoid(T x) { return 1 / (1 + m_exp(-x)); }

template <class T> INLINE T softplus(T x, T beta, T threshold) {
  const T soft = m_log1p(m_exp(smaller(x * beta, threshold))) / beta;
  return x * beta > threshold ? x : soft;
}

template <class T> INLINE T softplus_slope(T x, T threshold) {
  const T slope = sigmoid(x);
  return x > threshold ? T(1) : slope;
}

// The moments of dead units decay into denormals, which many processors handle very slowly.
struct FlushDenormals {
#ifdef __x86_64__
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

// ---- Vectors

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

// ---- The matrix product: c[M, N] = a[M, K] b[K, N] + bias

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

// A block of c that fits in the registers. The rows of b are padded to whole vectors.
template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void tile(C c, A a, B b, Bias bias) {
  constexpr int V = vectors_in(N), LAST = N - (V - 1) * LANES;
  Vector sums[M][V];
  UNROLL for (int i = 0; i < M; i++) {
    UNROLL for (int v = 0; v < V - 1; v++) sums[i][v] = bias.template load<LANES>(i, v * LANES);
    sums[i][V - 1] = bias.template load<LAST>(i, (V - 1) * LANES);
  }
  _Pragma("GCC unroll 1") for (long k = 0; k < K; k++) {
    Vector row[V];
    UNROLL for (int v = 0; v < V; v++) row[v] = b.template load<LANES>(k, v * LANES);
    UNROLL for (int i = 0; i < M; i++) {
      const float factor = a(i, k);
      UNROLL for (int v = 0; v < V; v++) sums[i][v] += factor * row[v];
    }
  }
  UNROLL for (int i = 0; i < M; i++) {
    UNROLL for (int v = 0; v < V - 1; v++) c.template store<LANES>(i, v * LANES, sums[i][v]);
    c.template store<LAST>(i, (V - 1) * LANES, sums[i][V - 1]);
  }
}

template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void tiles(C c, A a, B b, Bias bias) {
  constexpr int ROWS = least(least(M, 8), REGISTERS * 3 / 4 / vectors_in(N)), REST = M % ROWS;
  _Pragma("GCC unroll 1") for (long i = 0; i < M - REST; i += ROWS)
    tile<ROWS, N, K>(c.from(i, 0), a.from(i, 0), b, bias.from(i, 0));
  if constexpr (REST > 0)
    tile<REST, N, K>(c.from(M - REST, 0), a.from(M - REST, 0), b, bias.from(M - REST, 0));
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

// A few columns of b, copied if need be so that they stay in the cache.
template <int M, int N, int K, class C, class A, class B, class Bias>
KERNEL void panel(C c, A a, B b, Bias bias) {
  constexpr int WIDTH = vectors_in(N) * LANES;
  if constexpr (B::column == 1 && N == WIDTH && (B::row <= WIDTH || M <= 16)) {
    tiles<M, N, K>(c, a, b, bias);
  } else {
    alignas(64) float copy[K * WIDTH];
    tiles<M, N, K>(c, a, pack<N, K>(copy, b), bias);
  }
}

// Most of what a trained ReLU layer passes on, forwards and backwards, is zero. Leaving those
// terms out of each sum, with the others in their order, changes no result.
// The sizes and the share at which this pays were measured on AMD's processors, which have SSE4A.
#if defined(__AVX2__) && defined(__SSE4A__)
#define SKIPS_ZEROS

// A packed panel of b fills the first-level cache, since each of its loads serves only one sum.
constexpr int DEEPEST = 128, SPARSE_WIDTH = 64, SPARSE_VECTORS = SPARSE_WIDTH / LANES;

typedef int Ints __attribute__((vector_size(4 * LANES), aligned(4)));

// For each mask of eight lanes, those that are set, in order.
constexpr struct SetLanes {
  int of[256][8] = {};
  constexpr SetLanes() {
    for (int mask = 0; mask < 256; mask++)
      for (int lane = 0, count = 0; lane < 8; lane++)
        if (mask >> lane & 1) of[mask][count++] = lane;
  }
} SET_LANES;

// Moves the nonzero entries to the front, says which lanes they came from, and counts them.
INLINE int compress(Vector& entries, Order& lanes) {
#ifdef __AVX512F__
  constexpr int UNEQUAL = 4, NO_ROUNDING = 4;
  const Order all = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const unsigned mask = __builtin_ia32_cmpps512_mask(entries, Vector{}, UNEQUAL, -1, NO_ROUNDING);
  lanes = __builtin_ia32_compresssi512_mask(all, all, mask);
  entries = __builtin_ia32_compresssf512_mask(entries, entries, mask);
#else
  const unsigned mask = __builtin_ia32_movmskps256((Vector)(entries != 0));
  lanes = *(const Ints*)SET_LANES.of[mask];
  entries = __builtin_ia32_permvarsf256(entries, lanes);
#endif
  return __builtin_popcount(mask);
}

// The nonzero entries of a[M, K], row after row, and where each one's row of a packed b starts.
template <int M, int K> struct Nonzeros {
  static constexpr long MOST = M * K * 11 / 20;
  float values[MOST + LANES * K];
  int starts[MOST + LANES * K], row_ends[M];

  template <class A> INLINE long add_rows(long first, long count, A rows) {
    _Pragma("GCC unroll 1") for (long i = 0; i < LANES; i++) {
      _Pragma("GCC unroll 4") for (int k = 0; k < K; k += LANES) {
        Vector entries = rows.template load<LANES>(i, k);
        Order lanes;
        const int found = compress(entries, lanes);
        *(Vector*)&values[count] = entries;
        *(Ints*)&starts[count] = (lanes + k) * SPARSE_WIDTH;
        count += found;
      }
      row_ends[first + i] = count;
    }
    return count;
  }

  // False as soon as the rows so far show that there will be too many.
  template <class A> INLINE bool gather(A a) {
    alignas(64) float copy[LANES * K];
    for (long first = 0, count = 0; first < M; first += LANES) {
      if constexpr (A::column == 1) count = add_rows(first, count, a.from(first, 0));
      else count = add_rows(first, count, pack<K, LANES>(copy, a.from(first, 0)));
      if (count * M > least(first + 4 * LANES, M) * MOST) return false;
    }
    return true;
  }
};

template <long SIZE> INLINE bool all_finite(const float* values) {
  int faults = 0;
  _Pragma("omp simd reduction(|: faults)")
  for (long n = 0; n < SIZE; n++) faults |= values[n] * 0 != 0;
  return !faults;
}

// Returns how many columns of c it has filled. It stops where b has an infinity or a NaN, since
// zero times that is not zero.
template <int M, int N, int K, class C, class A, class B, class Bias>
KERNEL long sparse_panels(C c, A a, B b, Bias bias) {
  Nonzeros<M, K> nonzeros;
  if (!nonzeros.gather(a)) return 0;
  alignas(64) float copy[K * SPARSE_WIDTH];
  long j = 0;
  for (; j + SPARSE_WIDTH <= N; j += SPARSE_WIDTH) {
    pack<SPARSE_WIDTH, K>(copy, b.from(0, j));
    if (!all_finite<K * SPARSE_WIDTH>(copy)) break;
    for (long i = 0, n = 0; i < M; i++) {
      Vector sums[SPARSE_VECTORS];
      UNROLL for (int v = 0; v < SPARSE_VECTORS; v++)
        sums[v] = bias.template load<LANES>(i, j + v * LANES);
      for (const long end = nonzeros.row_ends[i]; n < end; n++) {
        const Vector* row = (const Vector*)(copy + nonzeros.starts[n]);
        asm("" : "+r"(row));  // or GCC computes an address for each vector
        UNROLL for (int v = 0; v < SPARSE_VECTORS; v++) sums[v] += nonzeros.values[n] * row[v];
      }
      UNROLL for (int v = 0; v < SPARSE_VECTORS; v++)
        c.template store<LANES>(i, j + v * LANES, sums[v]);
    }
  }
  return j;
}
#else
constexpr int DEEPEST = 256;
#endif

// Every panel reads the whole of a, so a must be small enough to stay in the cache.
template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void block(C c, A a, B b, Bias bias) {
  constexpr int WIDTH = least(N, REGISTERS / 8 * LANES), REST = N % WIDTH;
  long j = 0;
#ifdef SKIPS_ZEROS
  if constexpr (M >= 64 && N >= 128 && K >= 128 && M % LANES == 0 && K % LANES == 0)
    j = sparse_panels<M, N, K>(c, a, b, bias);
#endif
  for (; j < N - REST; j += WIDTH)
    panel<M, WIDTH, K>(c.from(0, j), a, b.from(0, j), bias.from(0, j));
  if constexpr (REST > 0)
    panel<M, REST, K>(c.from(0, N - REST), a, b.from(0, N - REST), bias.from(0, N - REST));
}

template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void deep_block(C c, A a, B b, Bias bias) {
  constexpr int DEPTH = least(K, DEEPEST), REST = K % DEPTH;
  block<M, N, DEPTH>(c, a, b, bias);
  if constexpr (K >= 2 * DEPTH)
    for (long k = DEPTH; k < K - REST; k += DEPTH)
      block<M, N, DEPTH>(c, a.from(0, k), b.from(k, 0), c);
  if constexpr (REST > 0) block<M, N, REST>(c, a.from(0, K - REST), b.from(K - REST, 0), c);
}

// Vectors run along the rows of c.
template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void by_panels(C c, A a, B b, Bias bias) {
  constexpr int HEIGHT = least(M, 256), REST = M % HEIGHT;
  for (long i = 0; i < M - REST; i += HEIGHT)
    deep_block<HEIGHT, N, K>(c.from(i, 0), a.from(i, 0), b, bias.from(i, 0));
  if constexpr (REST > 0)
    deep_block<REST, N, K>(c.from(M - REST, 0), a.from(M - REST, 0), b, bias.from(M - REST, 0));
}

// Vectors run along K, which suits a single observation or a narrow head.
template <int M, int N, int K, class C, class A, class B, class Bias>
KERNEL void by_dots(C c, A a, B b, Bias bias) {
  if constexpr (B::row != 1) {
    float copy[K * N];
    const Matrix<1, K> packed{copy};
    for (long j = 0; j < N; j++)
      for (long k = 0; k < K; k++) packed(k, j) = b(k, j);
    by_dots<M, N, K>(c, a, packed, bias);
  } else {
    _Pragma("GCC unroll 1") for (long i = 0; i < M; i++)
      _Pragma("GCC unroll 1") for (long j = 0; j < N; j++) {
        Vector sums = {};
        for (long k = 0; k + LANES <= K; k += LANES)
          sums += *(const Vector*)&a(i, k) * *(const Vector*)&b(k, j);
        float total = sum_of<LANES>((const float*)&sums);
        for (long k = K - K % LANES; k < K; k++) total += a(i, k) * b(k, j);
        c(i, j) = total + bias(i, j);
      }
  }
}

// Rough counts of instructions, to choose among the three ways.
template <class C, class B> constexpr long panel_cost(long m, long n, long k) {
  const long packing = B::column == 1 ? k * vectors_in(n) : B::row == 1 ? k * n / 2 : 2 * k * n;
  return m * k * vectors_in(n) + packing + (C::column == 1 ? 0 : 2 * m * n);
}

template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void matmul(C c, A a, B b, Bias bias) {
  constexpr long plain = panel_cost<C, B>(M, N, K);
  constexpr long flipped = panel_cost<decltype(c.transposed()), decltype(a.transposed())>(N, M, K);
  constexpr long dots = 2L * M * N * (K / LANES + K % LANES + 4) + (B::row == 1 ? 0 : 2L * K * N);
  constexpr bool can_dot = A::column == 1 && K >= LANES && (B::row == 1 || 1L * K * N <= 1 << 14);
  if constexpr (can_dot && dots < least(plain, flipped))
    by_dots<M, N, K>(c, a, b, bias);
  else if constexpr (2 * flipped < plain)
    by_panels<N, M, K>(c.transposed(), b.transposed(), a.transposed(), bias.transposed());
  else
    by_panels<M, N, K>(c, a, b, bias);
}
