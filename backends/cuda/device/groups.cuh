// Groups of threads that reduce one row together. A block's size is a power of two, from 32 on.

constexpr unsigned ALL_LANES = 0xFFFFFFFFu;
// One item of up to 16 bytes for each thread of a block.
__shared__ int64 exchange[2 * 1024];

// A value of any type goes between lanes, or past the L1 cache, as 32-bit words.
template <class T> struct Packed { uint32 words[(sizeof(T) + 3) / 4]; };
template <class T, class F> TS_INLINE T by_words(T value, F move) {
  auto packed = bitcast<Packed<T>>(value);
#pragma unroll
  for (uint32& word : packed.words) word = move(word);
  return bitcast<T>(packed);
}
template <class T> TS_INLINE T from_lane(T value, int lane) {
  return by_words(value, [&](uint32 word) { return __shfl_sync(ALL_LANES, word, lane); });
}

// Combines the lanes whose numbers differ only in the bits of `mask`. Each gets the result.
template <class T, class F> TS_INLINE T across_lanes(T value, unsigned mask, F combine) {
#pragma unroll
  for (int bit = 16; bit; bit >>= 1) {
    auto swap = [&](uint32 word) { return __shfl_xor_sync(ALL_LANES, word, bit); };
    if (mask & bit) value = combine(value, by_words(value, swap));
  }
  return value;
}

// A block holds `slots` groups of `size` threads. Neighbouring threads should read neighbouring
// items: they are in one group if a row is contiguous, and `is_across` groups if not.
struct Group {
  unsigned size, slots, slot, lane, mask;

  TS_INLINE Group(int64 threads, bool is_across) : size(threads), slots(over(blockDim.x, size)) {
    slot = is_across ? threadIdx.x & (slots - 1) : over(threadIdx.x, size);
    lane = is_across ? over(threadIdx.x, slots) : threadIdx.x & (size - 1);
    mask = (size - 1) * (is_across ? slots : 1);
  }

  // The quotient by a power of two.
  template <class T> static TS_INLINE T over(T count, unsigned power) {
    return count >> __popc(power - 1);
  }
  TS_INLINE int64 blocks_for(int64 rows) const { return over(rows + slots - 1, slots); }

  // Every thread of the block must call it, and each gets its group's result.
  template <class T, class F> TS_INLINE T reduce(T value, F combine) const {
    value = across_lanes(value, mask, combine);
    unsigned warps = mask >> 5, first = threadIdx.x & ~(warps << 5);
    if (!warps) return value;
    T* items = reinterpret_cast<T*>(exchange);
    __syncthreads();
    items[threadIdx.x] = value;
    __syncthreads();
    if ((mask & 31) == 31) return across_lanes(items[first | (threadIdx.x & warps) << 5], warps, combine);
    value = items[first];
    for (unsigned step = warps & -warps, warp = step; warp <= warps; warp += step)
      value = combine(value, items[first | warp << 5]);
    return value;
  }

  // Joins the results of the `parts` blocks that share these rows. Only the last block to finish
  // gets them, and true. The order does not depend on which that is.
  template <class T, class F>
  TS_INLINE bool join(T& value, T none, F combine, int block, int parts, int64* scratch) const {
    if (parts == 1) return true;
    __shared__ bool is_last;
    unsigned* finished = reinterpret_cast<unsigned*>(scratch + COUNTERS) + block / parts;
    auto* results = reinterpret_cast<Packed<T>*>(scratch + PARTIAL_RESULTS) + slot;
    if (lane == 0) results[block * slots] = bitcast<Packed<T>>(value);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && (is_last = atomicAdd(finished, 1u) == parts - 1)) *finished = 0;
    __syncthreads();
    if (!is_last) return false;
    __threadfence();
    value = none;
    for (int part = lane; part < parts; part += size) {
      volatile uint32* word = results[(block - block % parts + part) * slots].words;
      value = combine(value, by_words(none, [&](uint32) { return uint32(*word++); }));
    }
    value = reduce(value, combine);
    return true;
  }
};
