// The dialect's dtypes and elementwise operations. A type has the name of its dtype.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
// These two are only stored and converted.
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

#define TS_INLINE __device__ __forceinline__

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, float32> || is_same<T, float64>;
template <class T> constexpr bool is_short_float = is_same<T, float16> || is_same<T, bfloat16>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// The low bytes of a value, as another type.
template <class To, class From> TS_INLINE To bitcast(From value) {
  To result{};
  memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class To, class From> TS_INLINE To cast(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, float16>) {
    return cast<To>(ts_half_to_float(x.bits));
  } else if constexpr (is_same<From, bfloat16>) {
    return cast<To>(bitcast<float32>(uint32(x.bits) << 16));
  } else if constexpr (is_same<To, float16> && is_same<From, float64>) {
    return {ts_double_to_half(x)};
  } else if constexpr (is_same<To, float16>) {
    return {ts_float_to_half(float32(x))};
  } else if constexpr (is_same<To, bfloat16>) {
    uint32 bits = bitcast<uint32>(float32(x));
    return {uint16(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    return To(int64(x));
  } else {
    return To(x);
  }
}

// Integers wrap. A product of floats is rounded, so that its value does not depend on fusion.
template <class T> TS_INLINE T op_add(T a, T b) {
  if constexpr (is_float<T>) return a + b; else return T(uint64(a) + uint64(b));
}
template <class T> TS_INLINE T op_sub(T a, T b) {
  if constexpr (is_float<T>) return a - b; else return T(uint64(a) - uint64(b));
}
template <class T> TS_INLINE T op_mul(T a, T b) { return T(uint64(a) * uint64(b)); }
TS_INLINE float32 op_mul(float32 a, float32 b) { return __fmul_rn(a, b); }
TS_INLINE float64 op_mul(float64 a, float64 b) { return __dmul_rn(a, b); }
TS_INLINE float32 multiply_add(float32 a, float32 b, float32 c) { return fmaf(a, b, c); }
TS_INLINE float64 multiply_add(float64 a, float64 b, float64 c) { return fma(a, b, c); }
template <class T> TS_INLINE T op_neg(T a) {
  if constexpr (is_float<T>) return -a; else return op_sub(T(0), a);
}
template <class T> TS_INLINE T op_abs(T a) { return a < T(0) ? op_neg(a) : a; }
TS_INLINE float32 op_abs(float32 a) { return fabsf(a); }
TS_INLINE float64 op_abs(float64 a) { return fabs(a); }
template <class T> TS_INLINE T op_not(T a) { return T(~a); }
TS_INLINE bool op_not(bool a) { return !a; }
// NaN wins both.
template <class T> TS_INLINE T op_max(T a, T b) { return b > a || b != b ? b : a; }
template <class T> TS_INLINE T op_min(T a, T b) { return b < a || b != b ? b : a; }
TS_INLINE float32 op_exp(float32 a) { return expf(a); }
TS_INLINE float64 op_exp(float64 a) { return exp(a); }
template <class T> TS_INLINE T op_sigmoid(T a) {
  T small = op_exp(-op_abs(a));
  return (a < T(0) ? small : T(1)) / (T(1) + small);
}

// The divisors that would trap leave no remainder, and their quotient is the product.
template <class T> TS_INLINE bool traps(T b) { return b == T(0) || (is_signed<T> && b == T(-1)); }
template <class T> TS_INLINE T op_rem(T a, T b) { return traps(b) ? T(0) : T(a % b); }
TS_INLINE float32 op_rem(float32 a, float32 b) { return fmodf(a, b); }
TS_INLINE float64 op_rem(float64 a, float64 b) { return fmod(a, b); }
template <class T> TS_INLINE bool signs_differ(T rest, T b) {
  return rest != T(0) && (rest < T(0)) != (b < T(0));
}
template <class T> TS_INLINE T op_floor_div(T a, T b) {
  return traps(b) ? op_mul(a, b) : T(a / b - signs_differ(T(a % b), b));
}
template <class T> TS_INLINE T op_mod(T a, T b) {
  T rest = op_rem(a, b);
  return signs_differ(rest, b) ? T(rest + b) : rest;
}
template <class T> TS_INLINE T op_pow(T base, T exponent) {
  T result = T(1);
  for (; exponent > T(0); exponent >>= 1, base = op_mul(base, base))
    if (exponent & 1) result = op_mul(result, base);
  return result;
}
TS_INLINE float32 op_pow(float32 a, float32 b) { return powf(a, b); }
TS_INLINE float64 op_pow(float64 a, float64 b) { return pow(a, b); }
template <class T> TS_INLINE T op_shift_left(T a, T count) {
  return uint64(count) < 8 * sizeof(T) ? T(uint64(a) << count) : T(0);
}
template <class T> TS_INLINE T op_shift_right(T a, T count) {
  return uint64(count) < 8 * sizeof(T) ? T(a >> count) : a < T(0) ? T(-1) : T(0);
}

// The ways in which reductions, scans and scatters combine two elements.
#define TS_COMBINER(name)                                                   \
  struct combine_##name {                                                   \
    template <class T> TS_INLINE T operator()(T a, T b) const {             \
      if constexpr (is_short_float<T>)                                      \
        return cast<T>(op_##name(cast<float32>(a), cast<float32>(b)));      \
      else                                                                  \
        return op_##name(a, b);                                             \
    }                                                                       \
  };
TS_COMBINER(add)
TS_COMBINER(mul)
TS_COMBINER(max)
TS_COMBINER(min)

// An element and its position. Of two that tie, and of two NaNs, the first is the better.
template <class T> struct Best { T value; int64 position; };
constexpr int64 NOWHERE = 0x7FFFFFFFFFFFFFFFLL;
template <bool IS_MAX> struct combine_best {
  template <class T> TS_INLINE Best<T> operator()(Best<T> a, Best<T> b) const {
    bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
    if (a.value == b.value || (a_is_nan && b_is_nan)) return b.position < a.position ? b : a;
    return b_is_nan || (IS_MAX ? b.value > a.value : b.value < a.value) ? b : a;
  }
};

// Takes the position along the last axis off a flat one. Dividing 64 bits is many times slower.
TS_INLINE int64 split_off(int64& flat, int64 size) {
  int64 rest = (flat | size) >> 32 ? int64(uint64(flat) / uint64(size)) : uint32(flat) / uint32(size);
  int64 last = flat - rest * size;
  flat = rest;
  return last;
}

TS_INLINE int64 first_thread() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
TS_INLINE int64 thread_count() { return int64(gridDim.x) * blockDim.x; }
