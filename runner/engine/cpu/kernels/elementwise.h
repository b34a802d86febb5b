// Elementwise functions, with torch's treatment of NaNs.
#include <limits.h>  // defines __GLIBC__

#define KERNEL static __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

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
