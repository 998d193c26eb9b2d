// What the mock driver and a module of kernels share.
#pragma once

struct Dim { unsigned x, y, z; };
struct Kernel {
  const char* name;
  void (*thread)(const void* parameter);
  unsigned parameter_bytes, most_threads;
  char *shared_start, *shared_stop;
};

extern "C" {
extern Dim threadIdx, blockIdx, blockDim, gridDim;
void mock_barrier(int site);
// Waits for the lanes of `mask`, and gives what each lane of the warp offered.
const unsigned long long* mock_exchange(unsigned mask, unsigned long long offer);
float ts_half_to_float(unsigned short bits);
unsigned short ts_float_to_half(float value);
unsigned short ts_double_to_half(double value);
}
