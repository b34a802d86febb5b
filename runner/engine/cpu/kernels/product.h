// The matrix product: c[M, N] = a[M, K] b[K, N] + bias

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

// Every panel reads the whole of a, so a must be small enough to stay in the cache.
template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void block(C c, A a, B b, Bias bias) {
  constexpr int WIDTH = least(N, REGISTERS / 8 * LANES), REST = N % WIDTH;
  long j = 0;
#if SKIP_ZEROS
  if constexpr (is_wide(M, N) && K == SPARSE_DEPTH) j = sparse_panels<M, N, K>(c, a, b, bias);
#endif
  for (; j < N - REST; j += WIDTH)
    panel<M, WIDTH, K>(c.from(0, j), a, b.from(0, j), bias.from(0, j));
  if constexpr (REST > 0)
    panel<M, REST, K>(c.from(0, N - REST), a, b.from(0, N - REST), bias.from(0, N - REST));
}

// Up to two vectors of each row of b can come from the second-level cache, at any depth.
constexpr bool is_narrow(long n, long k) { return n <= 2 * LANES && k <= 4096; }

template <int M, int N, int K, class C, class A, class B, class Bias>
INLINE void deep_block(C c, A a, B b, Bias bias) {
  constexpr int DEPTH = A::column == 1 && is_narrow(N, K) ? K : least(K, deepest(M, N));
  constexpr int REST = K % DEPTH;
  constexpr int LAST = REST ? REST : DEPTH, BEFORE = K - LAST;
  if constexpr (BEFORE == 0) {
    block<M, N, K>(c, a, b, bias);
  } else {
    const auto sums = c.plain();  // only finished sums are rectified
    block<M, N, DEPTH>(sums, a, b, bias);
    if constexpr (BEFORE > DEPTH)
      for (long k = DEPTH; k < BEFORE; k += DEPTH)
        block<M, N, DEPTH>(sums, a.from(0, k), b.from(k, 0), sums);
    block<M, N, LAST>(c, a.from(0, BEFORE), b.from(BEFORE, 0), sums);
  }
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

// The dot products of one row of a with N columns of b, for N up to a vector's lanes.
template <int N, int K, class C, class A, class B, class Bias>
INLINE void dots(C c, A a, B b, Bias bias) {
  Vector sums[LANES] = {};
  _Pragma("GCC unroll 1") for (long k = 0; k + LANES <= K; k += LANES) {
    const Vector factors = *(const Vector*)&a(0, k);
    UNROLL for (int j = 0; j < N; j++) sums[j] += factors * *(const Vector*)&b(k, j);
  }
  Vector totals = sums_of(sums);
  _Pragma("GCC unroll 1") for (long k = K - K % LANES; k < K; k++)
    totals += a(0, k) * b.template load<N>(k, 0);
  c.template store<N>(0, 0, totals + bias.template load<N>(0, 0));
}

// Vectors run along K, which suits a few observations or a narrow head.
template <int M, int N, int K, class C, class A, class B, class Bias>
KERNEL void by_dots(C c, A a, B b, Bias bias) {
  if constexpr (B::row != 1) {
    float copy[K * N];
    const Matrix<1, K> packed{copy};
    for (long j = 0; j < N; j++)
      for (long k = 0; k < K; k++) packed(k, j) = b(k, j);
    by_dots<M, N, K>(c, a, packed, bias);
  } else if constexpr (M > N && N < LANES) {
    by_dots<N, M, K>(c.transposed(), b.transposed(), a.transposed(), bias.transposed());
  } else {
    constexpr int REST = N % LANES, WHOLE = N - REST;
    _Pragma("GCC unroll 1") for (long j = 0; j < WHOLE; j += LANES)
      _Pragma("GCC unroll 1") for (long i = 0; i < M; i++)
        dots<LANES, K>(c.from(i, j), a.from(i, 0), b.from(0, j), bias.from(i, j));
    if constexpr (REST > 0)
      _Pragma("GCC unroll 1") for (long i = 0; i < M; i++)
        dots<REST, K>(c.from(i, WHOLE), a.from(i, 0), b.from(0, WHOLE), bias.from(i, WHOLE));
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
  constexpr long turned = B::row == 1 ? 0 : 2L * K * N;
  constexpr long dotted = 3L * M * N * (K / LANES + K % LANES + 2) / 2 + turned;
  constexpr bool can_dot = A::column == 1 && K >= LANES && (B::row == 1 || 1L * K * N <= 1 << 14);
  // A small batch through a large layer: flipped, the weights are read once, and where they lie.
  constexpr bool streams = B::row == 1 && is_narrow(M, K) && 8 * flipped < 7 * plain;
  if constexpr (can_dot && dotted < least(plain, flipped))
    by_dots<M, N, K>(c, a, b, bias);
  else if constexpr (2 * flipped < plain || streams)
    by_panels<N, M, K>(c.transposed(), b.transposed(), a.transposed(), bias.transposed());
  else
    by_panels<M, N, K>(c, a, b, bias);
}
