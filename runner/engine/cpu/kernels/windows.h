// Convolutions, as matrix products whose rows and terms each run over several axes.
//
// Windows are read where they lie, in any layout, since a product takes a one number at a time.

struct Point {
  static constexpr long size = 1;
  static INLINE long at(long) { return 0; }
};

// N places that lie STEP apart, for each of the places of Outer.
template <long N, long STEP, class Outer> struct Axis {
  using outer = Outer;
  static constexpr long inner = N, step = STEP, size = N * Outer::size;
  static INLINE long at(unsigned i) {
    if constexpr (Outer::size == 1) return i * STEP;
    else return i % (unsigned)N * STEP + Outer::at(i / (unsigned)N);
  }
};

// What becomes of a row's sums, from column j on.
struct AddTo {
  template <int COUNT> INLINE void finish(Matrix<0, 1> row, long j, Vector sums) const {
    row.store<COUNT>(0, j, row.load<COUNT>(0, j) + sums);
  }
};

template <bool RELU, class Bias> struct WithBias {
  Bias bias;
  template <int COUNT> INLINE void finish(Matrix<0, 1> row, long j, Vector sums) const {
    sums += bias.template load<COUNT>(0, j);
    row.store<COUNT>(0, j, RELU ? relu(sums) : sums);
  }
};

template <bool RELU, class Bias> INLINE auto with_bias(Bias bias) {
  return WithBias<RELU, Bias>{bias};
}

// M rows from i, by N columns from j. Loads from b may pass its end by less than a vector.
template <int M, int N, class RowsC, class RowsA, class TermsA, class TermsB, class End>
INLINE void window_tile(float* c, const float* a, const float* b, End end, long i, long j) {
  constexpr int V = vectors_in(N), LAST = N - (V - 1) * LANES;
  const float* rows[M];
  Vector sums[M][V];
  UNROLL for (int m = 0; m < M; m++) {
    rows[m] = a + RowsA::at(i + m);
    UNROLL for (int v = 0; v < V; v++) sums[m][v] = Vector{};
  }
  _Pragma("GCC unroll 1") for (long outer = 0; outer < TermsA::outer::size; outer++) {
    const float* right = b + j + TermsB::outer::at(outer);
    long left = TermsA::outer::at(outer);
    _Pragma("GCC unroll 4") for (long k = 0; k < TermsA::inner; k++) {
      Vector row[V];
      UNROLL for (int v = 0; v < V; v++) row[v] = *(const Vector*)(right + v * LANES);
      UNROLL for (int m = 0; m < M; m++) {
        const float factor = rows[m][left];
        UNROLL for (int v = 0; v < V; v++) sums[m][v] += factor * row[v];
      }
      left += TermsA::step, right += TermsB::step;
    }
  }
  UNROLL for (int m = 0; m < M; m++) {
    const Matrix<0, 1> row{c + RowsC::at(i + m)};
    UNROLL for (int v = 0; v < V - 1; v++)
      end.template finish<LANES>(row, j + v * LANES, sums[m][v]);
    end.template finish<LAST>(row, j + (V - 1) * LANES, sums[m][V - 1]);
  }
}

template <int N, class RowsC, class RowsA, class TermsA, class TermsB, class End>
KERNEL void window_panel(float* c, const float* a, const float* b, End end, long i, long stop,
                         long j) {
  constexpr int M = least(8, REGISTERS * 3 / 4 / vectors_in(N)), REST = RowsA::size % M;
  _Pragma("GCC unroll 1") for (; i + M <= least(stop, RowsA::size); i += M)
    window_tile<M, N, RowsC, RowsA, TermsA, TermsB>(c, a, b, end, i, j);
  if constexpr (REST > 0)
    if (i < stop) window_tile<REST, N, RowsC, RowsA, TermsA, TermsB>(c, a, b, end, i, j);
}

// c[rows, N] from a[rows, terms] and b[terms, N], for the rows from `first` up to `stop`.
template <class RowsC, class RowsA, class TermsA, class TermsB, int N, class End>
INLINE void over_windows(float* c, const float* a, const float* b, End end, long first = 0,
                         long stop = RowsA::size) {
  constexpr int WIDTH = least(N, REGISTERS / 8 * LANES), REST = N % WIDTH;
  for (long j = 0; j < N - REST; j += WIDTH)
    window_panel<WIDTH, RowsC, RowsA, TermsA, TermsB>(c, a, b, end, first, stop, j);
  if constexpr (REST > 0)
    window_panel<REST, RowsC, RowsA, TermsA, TermsB>(c, a, b, end, first, stop, N - REST);
}
