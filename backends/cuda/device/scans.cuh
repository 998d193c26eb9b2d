// Running totals of rows. `store` is given a row, a position, the element and its total.

template <class T, class F> TS_INLINE T scan_lanes(T value, F combine) {
#pragma unroll
  for (unsigned step = 1; step < 32; step *= 2) {
    T before = by_words(value, [&](uint32 word) { return __shfl_up_sync(ALL_LANES, word, step); });
    if ((threadIdx.x & 31) >= step) value = combine(before, value);
  }
  return value;
}

// With no `parts`, a thread takes a row. Otherwise a block takes a part of one, and starts from
// the `totals` of the parts before, which a first run finds.
template <class T, class F, class Load, class Store>
TS_INLINE void scan(int64 rows, int64 length, int64 parts, T* totals, bool finds_totals, T none,
                    F combine, Load load, Store store) {
  if (parts == 0) {
    for (int64 row = first_thread(); row < rows; row += thread_count()) {
      T total = none;
      for (int64 i = 0; i < length; ++i) {
        T item = load(row, i);
        store(row, i, item, total = combine(total, item));
      }
    }
    return;
  }
  T* of_warps = reinterpret_cast<T*>(exchange);
  unsigned lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  for (int64 block = blockIdx.x; block < rows * parts; block += gridDim.x) {
    int64 row = block, part = split_off(row, parts), each = (length + parts - 1) / parts;
    int64 stop = op_min(length, (part + 1) * each);
    T carry = none;
    if (part && !finds_totals) {
      for (int64 i = threadIdx.x; i < part; i += blockDim.x)
        carry = combine(carry, totals[block - part + i]);
      carry = Group(blockDim.x, false).reduce(carry, combine);
    }
    for (int64 start = part * each; start < stop; start += blockDim.x) {
      int64 i = start + threadIdx.x;
      T item = i < stop ? load(row, i) : none, total = scan_lanes(item, combine);
      __syncthreads();
      if (lane == 31) of_warps[warp] = total;
      __syncthreads();
      T warps = scan_lanes(lane < blockDim.x / 32 ? of_warps[lane] : none, combine);
      T before = from_lane(warps, (warp + 31) & 31);
      total = combine(warp ? combine(carry, before) : carry, total);
      if (i < stop && !finds_totals) store(row, i, item, total);
      carry = combine(carry, from_lane(warps, 31));
    }
    if (finds_totals && threadIdx.x == 0) totals[block] = carry;
  }
}
