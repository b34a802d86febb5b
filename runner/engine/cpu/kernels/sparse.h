// The matrix product for an a that is mostly zero.
//
// Most of what a trained ReLU layer passes on, forwards and backwards, is zero. Leaving those
// terms out of each sum, with the others in their order, changes no result.

// The sizes and the share at which this pays were measured on AMD's processors, which have SSE4A.
#if !defined(SKIP_ZEROS) && defined(__AVX2__) && defined(__SSE4A__)
#define SKIP_ZEROS 1
#endif

#if SKIP_ZEROS

// Eight sums at a time hide the latency of each. A packed panel of b fills the first-level cache,
// since each of its loads serves only one sum.
constexpr int SPARSE_VECTORS = 8, SPARSE_WIDTH = SPARSE_VECTORS * LANES;
constexpr int SPARSE_DEPTH = 32 * 1024 / sizeof(float) / SPARSE_WIDTH;

constexpr bool is_wide(int m, int n) { return m >= 64 && n >= 128 && m % LANES == 0; }
constexpr int deepest(int m, int n) { return is_wide(m, n) ? SPARSE_DEPTH : 128; }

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
constexpr int deepest(int, int) { return 256; }
#endif
