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

#define UNARY(op, name, attribute)                    \
  extern "C" attribute float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;            \
  INLINE float m_##op(float x) { return name##f(x); } \
  INLINE double m_##op(double x) { return name(x); }

UNARY(exp, exp, VECTORISED)
UNARY(expm1, expm1, VECTORISED)
UNARY(log, log, VECTORISED)
UNARY(log1p, log1p, VECTORISED)
UNARY(erf, erf, VECTORISED)
UNARY(sin, sin, VECTORISED)
UNARY(cos, cos, VECTORISED)
UNARY(tan, tan, VECTORISED)
UNARY(asin, asin, VECTORISED)
UNARY(acos, acos, VECTORISED)
UNARY(atan, atan, VECTORISED)
UNARY(sqrt, sqrt, )
UNARY(floor, floor, )
UNARY(ceil, ceil, )
UNARY(trunc, trunc, )
UNARY(round, rint, )

#define BINARY(name)                                                            \
  INLINE float m_##name(float x, float y) { return __builtin_##name##f(x, y); } \
  INLINE double m_##name(double x, double y) { return __builtin_##name(x, y); }

BINARY(pow)
BINARY(atan2)
BINARY(fmod)
template <class T> INLINE T m_fmod(T a, T b) { return a % b; }

// As in torch, a NaN on either side comes through.
template <class T> INLINE T m_max(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T m_min(T a, T b) { return (a < b) | (a != a) ? a : b; }

INLINE double m_tanh(double x) { return __builtin_tanh(x); }

// A rational function that was fitted to tanh on [0, 9], and is quicker than glibc's. Its relative
// error is under 4e-7, rounding included. From 9.5 on it is exactly 1.
INLINE float m_tanh(float x) {
  const float square = x * x, s = square < 90 ? square : 90;
  const float p = 0.133839801f + s * (3.49899614e-3f + s * (2.0661264e-5f + s * 1.34198253e-8f));
  const float q = 0.46717301f + s * (2.58902069e-2f + s * (3.29103845e-4f + s * 7.80473044e-7f));
  const float y = x * (1 + s * p) / (1 + s * q);
  return __builtin_fabsf(y) > 1 ? __builtin_copysignf(1, y) : y;
}

// The moments of dead units decay into denormals, which many processors handle very slowly.
struct FlushDenormals {
#ifdef __x86_64__
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};
