// The elements of the libraries' operands, whatever their dtype.
#pragma once
#include <cstring>

#include "mock.h"

enum Dtype { FLOAT32, FLOAT64, FLOAT16, BFLOAT16 };

inline size_t item_size(Dtype dtype) { return dtype == FLOAT64 ? 8 : dtype == FLOAT32 ? 4 : 2; }

inline double load(const void* base, Dtype dtype, int64_t at, bool as_tf32 = false) {
  if (dtype == FLOAT64) return ((const double*)base)[at];
  if (dtype == FLOAT16) return ((const _Float16*)base)[at];
  uint32_t bits = dtype == FLOAT32 ? ((const uint32_t*)base)[at] : ((const uint16_t*)base)[at] << 16;
  return __builtin_bit_cast(float, as_tf32 ? bits & ~0x1FFFu : bits);
}

inline void store(void* base, Dtype dtype, int64_t at, double value) {
  uint32_t bits = __builtin_bit_cast(uint32_t, float(value));
  if (dtype == FLOAT64) ((double*)base)[at] = value;
  else if (dtype == FLOAT32) ((uint32_t*)base)[at] = bits;
  else if (dtype == FLOAT16) ((_Float16*)base)[at] = value;
  else ((uint16_t*)base)[at] = value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline bool are_one_and_zero(Dtype dtype, const void* alpha, const void* beta) {
  Dtype scale = dtype == FLOAT64 ? FLOAT64 : FLOAT32;
  return load(alpha, scale, 0) == 1 && load(beta, scale, 0) == 0;
}
