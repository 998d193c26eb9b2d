// Lets g++ compile CUDA C. It includes no system header, since those take longer to read than
// most modules take to compile.
#include "launch.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// A module has no other variables, so its zero-filled segment is the block's shared memory.
#define __shared__ static
#define __syncthreads() mock_barrier(__LINE__)
#define INLINE static inline __attribute__((always_inline))
// Hidden, since a statically linked Python exports its own.
__attribute__((visibility("hidden"))) extern char __bss_start[], _end[];
constexpr int warpSize = 32;

#define MATH(name, ...) extern "C" double name(__VA_ARGS__(double)); extern "C" float name##f(__VA_ARGS__(float));
#define ONE(T) T
#define TWO(T) T, T
#define THREE(T) T, T, T
#define SCALED(T) T, int
#define SPLIT(T) T, int*
MATH(exp, ONE) MATH(exp2, ONE) MATH(exp10, ONE) MATH(expm1, ONE) MATH(log, ONE) MATH(log2, ONE)
MATH(log10, ONE) MATH(log1p, ONE) MATH(sqrt, ONE) MATH(cbrt, ONE) MATH(sin, ONE) MATH(cos, ONE)
MATH(tan, ONE) MATH(asin, ONE) MATH(acos, ONE) MATH(atan, ONE) MATH(sinh, ONE) MATH(cosh, ONE)
MATH(tanh, ONE) MATH(asinh, ONE) MATH(acosh, ONE) MATH(atanh, ONE) MATH(erf, ONE) MATH(erfc, ONE)
MATH(lgamma, ONE) MATH(tgamma, ONE) MATH(fabs, ONE) MATH(floor, ONE) MATH(ceil, ONE) MATH(trunc, ONE)
MATH(nearbyint, ONE) MATH(rint, ONE) MATH(round, ONE) MATH(pow, TWO) MATH(fmod, TWO) MATH(atan2, TWO)
MATH(copysign, TWO) MATH(hypot, TWO) MATH(nextafter, TWO) MATH(fmin, TWO) MATH(fmax, TWO)
MATH(remainder, TWO) MATH(fma, THREE) MATH(ldexp, SCALED) MATH(frexp, SPLIT)
INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }
INLINE double rsqrt(double x) { return 1 / sqrt(x); }
#define __expf expf
#define __logf logf
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit
#define memcpy __builtin_memcpy
#define llabs __builtin_llabs

// As CUDA's do, these skip a NaN.
template <class A, class B> INLINE auto max(A a, B b) { return a > b || b != b ? a : b; }
template <class A, class B> INLINE auto min(A a, B b) { return a < b || b != b ? a : b; }
template <class T> INLINE T abs(T x) { return x < 0 ? -x : x + 0; }

#define ROUNDED(name, op) \
  INLINE float __f##name##_rn(float a, float b) { return a op b; } \
  INLINE double __d##name##_rn(double a, double b) { return a op b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt

#define BITS(name, To, From) INLINE To name(From x) { return __builtin_bit_cast(To, x); }
BITS(__float_as_int, int, float) BITS(__float_as_uint, unsigned, float)
BITS(__int_as_float, float, int) BITS(__uint_as_float, float, unsigned)
BITS(__double_as_longlong, long long, double) BITS(__longlong_as_double, double, long long)

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
INLINE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
INLINE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
template <class T> INLINE T __ldg(const T* place) { return *place; }
template <class T> INLINE T __ldcg(const T* place) { return *place; }

#define PAIR(name, T) \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
  INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }
#define VECTORS(name, T) PAIR(name, T) \
  struct __align__(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(ushort, unsigned short)
VECTORS(uchar, unsigned char) PAIR(double, double) PAIR(longlong, long long) PAIR(ulonglong, unsigned long long)

// One thread runs at a time, so each access is atomic and in order.
INLINE void __threadfence() {}
INLINE void __threadfence_block() {}
INLINE void __threadfence_system() {}
#define ATOMIC(name, T, next) INLINE T atomic##name(T* place, T value) { T old = *place; *place = next; return old; }
#define SWAP(T) INLINE T atomicCAS(T* place, T expected, T value) { T old = *place; if (old == expected) *place = value; return old; }
#define ORDERED(T) ATOMIC(Min, T, old < value ? old : value) ATOMIC(Max, T, old > value ? old : value)
#define INTEGRAL(T) ATOMIC(Add, T, old + value) ATOMIC(Exch, T, value) SWAP(T) ORDERED(T) \
  ATOMIC(And, T, old & value) ATOMIC(Or, T, old | value) ATOMIC(Xor, T, old ^ value)
INTEGRAL(int) INTEGRAL(unsigned) INTEGRAL(unsigned long long) ORDERED(long long) SWAP(unsigned short)
ATOMIC(Add, float, old + value) ATOMIC(Add, double, old + value) ATOMIC(Exch, float, value)
ATOMIC(Inc, unsigned, old >= value ? 0 : old + 1)

INLINE int mock_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }
// As in CUDA, a narrow integer is exchanged as an int.
template <class T> static auto from_lane(unsigned mask, T given, int lane) {
  auto value = +given;
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = mock_exchange(mask, bits)[lane];
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> static auto __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return from_lane(mask, value, mock_lane() / width * width + (lane & (width - 1)));
}
template <class T> static auto __shfl_down_sync(unsigned mask, T value, unsigned step, int width = 32) {
  return from_lane(mask, value, mock_lane() + (mock_lane() % width + step < width ? step : 0));
}
template <class T> static auto __shfl_up_sync(unsigned mask, T value, unsigned step, int width = 32) {
  return from_lane(mask, value, mock_lane() - (mock_lane() % width >= step ? step : 0));
}
template <class T> static auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  int own = mock_lane(), other = (own ^ flip) & 31;
  return from_lane(mask, value, other / width > own / width ? own : other);
}
static inline unsigned __ballot_sync(unsigned mask, int truth) {
  const unsigned long long* offers = mock_exchange(mask, truth != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= unsigned(offers[lane] == 1) << lane;
  return votes & mask;
}
INLINE int __any_sync(unsigned mask, int truth) { return __ballot_sync(mask, truth) != 0; }
INLINE int __all_sync(unsigned mask, int truth) { return __ballot_sync(mask, !truth) == 0; }
INLINE void __syncwarp(unsigned mask = ~0u) { mock_exchange(mask, 0); }

template <class P> P parameter_of(void (*kernel)(P));
#define KERNEL(name, most_threads) \
  static void thread_of_##name(const void* given) { name(*(const decltype(parameter_of(name))*)given); } \
  extern "C" __attribute__((visibility("default"))) const Kernel mock_##name = { \
      #name, thread_of_##name, sizeof(parameter_of(name)), most_threads, __bss_start, _end};
