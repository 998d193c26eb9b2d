// The part of cuDNN that we call.
#include <algorithm>

#include "elements.h"

namespace {
enum { BAD_PARAM = 2000, NOT_SUPPORTED = 3000, CHANNELS_LAST = 1, FMA_MATH = 3, ALGORITHM = 1 };
constexpr size_t WORKSPACE_BYTES = 1024;

struct Handle { void* stream; };
// Each has three axes of space here, of which the last may be added.
struct Tensor {
  Dtype dtype;
  int64_t sizes[5] = {1, 1, 1, 1, 1}, strides[5];
  size_t bytes() const {
    int64_t last = 0;
    for (int axis = 0; axis < 5; axis++) last += (sizes[axis] - 1) * strides[axis];
    return (last + 1) * item_size(dtype);
  }
};
struct Sliding { int pads[3] = {}, strides[3] = {1, 1, 1}, dilations[3] = {1, 1, 1}, groups = 1, math = 0; };
struct Choice { int algorithm, status; float time; size_t memory; int determinism, math, reserved[3]; };

bool agree(const Tensor& x, const Tensor& w, const Sliding& it, const Tensor& y) {
  for (int axis = 0; axis < 3; axis++) {
    int64_t room = x.sizes[axis + 2] + 2 * it.pads[axis] - (w.sizes[axis + 2] - 1) * it.dilations[axis] - 1;
    if (y.sizes[axis + 2] != room / it.strides[axis] + 1) return false;
  }
  return x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * it.groups && y.sizes[1] == w.sizes[0];
}

double window_sum(const void* x, const Tensor& of_x, const void* w, const Tensor& of_w, const Sliding& it, const int64_t* at) {
  double sum = 0;
  int64_t channels = of_w.sizes[1], first = at[1] / (of_w.sizes[0] / it.groups) * channels;
  for (int64_t tap = 0; tap < of_w.sizes[2] * of_w.sizes[3] * of_w.sizes[4]; tap++) {
    int64_t in_x = at[0] * of_x.strides[0] + first * of_x.strides[1], in_w = at[1] * of_w.strides[0], rest = tap;
    bool is_inside = true;
    for (int axis = 2; axis < 5; rest /= of_w.sizes[axis++]) {
      int64_t step = rest % of_w.sizes[axis];
      int64_t place = at[axis] * it.strides[axis - 2] + step * it.dilations[axis - 2] - it.pads[axis - 2];
      is_inside &= place >= 0 && place < of_x.sizes[axis];
      in_x += place * of_x.strides[axis], in_w += step * of_w.strides[axis];
    }
    for (int64_t channel = 0; is_inside && channel < channels; channel++)
      sum += load(x, of_x.dtype, in_x + channel * of_x.strides[1], of_x.dtype == FLOAT32 && it.math != FMA_MATH) *
             load(w, of_w.dtype, in_w + channel * of_w.strides[1]);
  }
  return sum;
}
}  // namespace

#define DESCRIPTOR(name, Type) \
  int cudnnCreate##name(Type** made) { return *made = new Type{}, OK; } \
  int cudnnDestroy##name(Type* it) { return delete it, OK; }

extern "C" {
DESCRIPTOR(, Handle)
DESCRIPTOR(TensorDescriptor, Tensor)
DESCRIPTOR(FilterDescriptor, Tensor)
DESCRIPTOR(ConvolutionDescriptor, Sliding)
int cudnnSetStream(Handle* handle, void* stream) { return handle->stream = stream, OK; }
int cudnnSetConvolutionGroupCount(Sliding* it, int groups) { return it->groups = groups, OK; }
int cudnnSetConvolutionMathType(Sliding* it, int math) { return it->math = math, OK; }

int cudnnSetTensorNdDescriptor(Tensor* it, int type, int rank, const int* sizes, const int* strides) {
  if (rank < 4 || rank > 5) return BAD_PARAM;
  it->dtype = type == 9 ? BFLOAT16 : Dtype(type);
  return std::copy_n(sizes, rank, it->sizes), std::copy_n(strides, rank, it->strides), OK;
}
int cudnnSetFilterNdDescriptor(Tensor* it, int type, int format, int rank, const int* sizes) {
  int strides[8], step = format == CHANNELS_LAST ? sizes[1] : 1;
  for (int axis = rank - 1; axis >= 0; axis--)
    if (axis == 1 && format == CHANNELS_LAST) strides[axis] = 1;
    else strides[axis] = step, step *= sizes[axis];
  return cudnnSetTensorNdDescriptor(it, type, rank, sizes, strides);
}
int cudnnSetConvolutionNdDescriptor(Sliding* it, int count, const int* pads, const int* strides, const int* dilations, int mode, int) {
  if (count < 2 || count > 3 || mode != 1) return BAD_PARAM;
  return std::copy_n(pads, count, it->pads), std::copy_n(strides, count, it->strides), std::copy_n(dilations, count, it->dilations), OK;
}

int cudnnGetConvolutionForwardAlgorithm_v7(Handle*, Tensor* x, Tensor* w, Sliding* it, Tensor* y, int, int* count, Choice* found) {
  if (!agree(*x, *w, *it, *y)) return BAD_PARAM;
  found[0] = {0, NOT_SUPPORTED}, found[1] = {ALGORITHM, mock.refuses_libraries ? NOT_SUPPORTED : OK};
  return *count = 2, OK;
}
int cudnnGetConvolutionForwardWorkspaceSize(Handle*, Tensor*, Tensor*, Sliding*, Tensor*, int, size_t* bytes) {
  return *bytes = WORKSPACE_BYTES, OK;
}

int cudnnConvolutionForward(Handle* handle, const void* alpha, Tensor* of_x, const void* x, Tensor* of_w, const void* w, Sliding* sliding,
                            int algorithm, void* workspace, size_t workspace_bytes, const void* beta, Tensor* of_y, void* y) {
  LOCKED;
  if (algorithm != ALGORITHM || !are_one_and_zero(of_x->dtype, alpha, beta) || !is_on_device(x, of_x->bytes()) ||
      !is_on_device(w, of_w->bytes()) || !is_on_device(y, of_y->bytes()) || !is_on_device(workspace, WORKSPACE_BYTES))
    return BAD_PARAM;
  return enqueue_library_call(handle->stream, "cudnnConvolutionForward", [=, source = *of_x, weight = *of_w, it = *sliding, out = *of_y] {
    memset(workspace, 0xFF, workspace_bytes);
    for (int64_t item = 0; item < int64_t(out.bytes() / item_size(out.dtype)); item++) {
      int64_t at[5], offset = 0, rest = item;
      for (int axis = 4; axis >= 0; rest /= out.sizes[axis--]) offset += (at[axis] = rest % out.sizes[axis]) * out.strides[axis];
      store(y, out.dtype, offset, window_sum(x, source, w, weight, it, at));
    }
  });
}
}
