// Conversions of float16, which need no header this way.

#ifdef __CUDA_ARCH__
__device__ __forceinline__ float ts_half_to_float(unsigned short half) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(half));
  return result;
}
__device__ __forceinline__ unsigned short ts_float_to_half(float value) {
  unsigned short result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return result;
}
__device__ __forceinline__ unsigned short ts_double_to_half(double value) {
  unsigned short result;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result) : "d"(value));
  return result;
}
#endif
