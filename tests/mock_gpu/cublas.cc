// The part of cuBLASLt that we call. Its matrices lie in columns.
#include <vector>

#include "elements.h"

namespace {
enum { INVALID = 7, NOT_SUPPORTED = 15, TF32 = 77, ADDS_BIAS = 4 };
constexpr size_t WORKSPACE_BYTES = 1024;

struct Layout {
  Dtype dtype;
  int64_t rows, columns, leading;
  int32_t batches = 1;
  int64_t stride = 0;
  size_t bytes() const { return ((batches - 1) * stride + (columns - 1) * leading + rows) * item_size(dtype); }
};
struct Product { int32_t compute, transposes[2], epilogue; const void* bias; };
struct Preference { uint64_t workspace; uint32_t reductions, alignments[4]; };
struct Choice { uint64_t algorithm[8]; size_t workspace; int state; float waves; int reserved[4]; };

template <class T> int set(T& field, const void* value, size_t size) {
  return size == sizeof field ? memcpy(&field, value, size), OK : INVALID;
}

bool agree(const Product& product, const Layout& a, const Layout& b, const Layout& d) {
  auto [flips_a, flips_b] = product.transposes;
  return (flips_a ? a.columns : a.rows) == d.rows && (flips_b ? b.rows : b.columns) == d.columns &&
         (flips_a ? a.rows : a.columns) == (flips_b ? b.columns : b.rows) && a.batches == d.batches &&
         b.batches == d.batches && a.dtype == b.dtype && a.leading >= a.rows && b.leading >= b.rows && d.leading >= d.rows;
}

// Each of its rows, or each of its columns, one after another.
void pack(std::vector<double>& packed, const void* base, const Layout& it, int batch, bool by_rows, bool as_tf32) {
  packed.resize(it.rows * it.columns);
  for (int64_t column = 0; column < it.columns; column++)
    for (int64_t row = 0; row < it.rows; row++)
      packed[by_rows ? row * it.columns + column : column * it.rows + row] =
          load(base, it.dtype, batch * it.stride + column * it.leading + row, as_tf32);
}
}  // namespace

extern "C" {
int cublasLtCreate(int** handle) { return *handle = new int, OK; }
int cublasLtDestroy(int* handle) { return delete handle, OK; }
int cublasLtMatrixLayoutDestroy(Layout* it) { return delete it, OK; }
int cublasLtMatmulDescDestroy(Product* it) { return delete it, OK; }
int cublasLtMatmulPreferenceDestroy(Preference* it) { return delete it, OK; }
int cublasLtMatrixLayoutCreate(Layout** made, int type, uint64_t rows, uint64_t columns, int64_t leading) {
  return *made = new Layout{type == 14 ? BFLOAT16 : Dtype(type), int64_t(rows), int64_t(columns), leading}, OK;
}
int cublasLtMatmulDescCreate(Product** made, int compute, int) { return *made = new Product{compute}, OK; }
int cublasLtMatmulPreferenceCreate(Preference** made) { return *made = new Preference{0, 7, {256, 256, 256, 256}}, OK; }

int cublasLtMatrixLayoutSetAttribute(Layout* it, int which, const void* value, size_t size) {
  return which == 5 ? set(it->batches, value, size) : which == 6 ? set(it->stride, value, size) : INVALID;
}
int cublasLtMatmulDescSetAttribute(Product* it, int which, const void* value, size_t size) {
  if (which == 3 || which == 4) return set(it->transposes[which - 3], value, size);
  return which == 7 ? set(it->epilogue, value, size) : which == 8 ? set(it->bias, value, size) : INVALID;
}
int cublasLtMatmulPreferenceSetAttribute(Preference* it, int which, const void* value, size_t size) {
  if (which >= 5 && which <= 8) return set(it->alignments[which - 5], value, size);
  return which == 1 ? set(it->workspace, value, size) : which == 3 ? set(it->reductions, value, size) : INVALID;
}

int cublasLtMatmulAlgoGetHeuristic(int*, Product* product, Layout* a, Layout* b, Layout*, Layout* d, Preference* preference,
                                   int, Choice* found, int* count) {
  if (!agree(*product, *a, *b, *d)) return INVALID;
  *count = !mock.refuses_libraries, *found = {{preference->alignments[0]}, d->rows % 2 ? 0 : WORKSPACE_BYTES};
  return *count ? OK : NOT_SUPPORTED;
}

int cublasLtMatmul(int*, Product* product, const void* alpha, const void* a, Layout* of_a, const void* b, Layout* of_b,
                   const void* beta, const void*, Layout*, void* d, Layout* of_d, const uint64_t* algorithm,
                   void* workspace, size_t workspace_bytes, void* stream) {
  LOCKED;
  bool has_bias = product->epilogue == ADDS_BIAS;
  if (!agree(*product, *of_a, *of_b, *of_d) || !are_one_and_zero(of_a->dtype, alpha, beta) || of_d->batches > 65535 ||
      (uintptr_t(a) | uintptr_t(b) | uintptr_t(d)) % algorithm[0] || !is_on_device(a, of_a->bytes()) ||
      !is_on_device(b, of_b->bytes()) || !is_on_device(d, of_d->bytes()) ||
      (has_bias && !is_on_device(product->bias, of_d->rows * item_size(of_d->dtype))) ||
      (of_d->rows % 2 == 0 && (workspace_bytes < WORKSPACE_BYTES || !is_on_device(workspace, workspace_bytes))))
    return INVALID;
  return enqueue_library_call(stream, "cublasLtMatmul", [=, it = *product, left = *of_a, right = *of_b, out = *of_d] {
    static std::vector<double> rows, columns;
    int64_t depth = it.transposes[0] ? left.rows : left.columns;
    if (workspace_bytes) memset(workspace, 0xFF, workspace_bytes);
    for (int batch = 0; batch < out.batches; batch++) {
      pack(rows, a, left, batch, !it.transposes[0], it.compute == TF32);
      pack(columns, b, right, batch, it.transposes[1], it.compute == TF32);
      for (int64_t column = 0; column < out.columns; column++)
        for (int64_t row = 0; row < out.rows; row++) {
          double sum = has_bias ? load(it.bias, out.dtype, row) : 0;
          for (int64_t k = 0; k < depth; k++) sum += rows[row * depth + k] * columns[column * depth + k];
          store(d, out.dtype, batch * out.stride + column * out.leading + row, sum);
        }
    }
  });
}
}
