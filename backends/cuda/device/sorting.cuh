// A stable merge sort of rows, in which each item finds its own rank. Only the first `count`
// items of a run are kept, so top-k costs little more than one pass.

// Keys are in the order of the elements. NaN is the largest, and -0.0 equals 0.0.
template <class T> TS_INLINE uint64 sort_key(T item) {
  constexpr uint64 SIGN = 1ULL << 63;
  if constexpr (is_float<T> || is_short_float<T>) {
    float64 wide = cast<float64>(item);
    uint64 bits = bitcast<uint64>(wide);
    return wide != wide ? ~0ULL : wide < 0 ? ~bits : bits | SIGN;
  } else {
    return is_signed<T> ? uint64(item) ^ SIGN : uint64(item);
  }
}

// Sorted runs of `width` items each. `stride` is that of the rows of `positions`.
struct Runs {
  uint64* keys;
  int64* positions;
  int64 stride, width;
};

struct Sort {
  int64 rows, length, count;

  TS_INLINE int64 kept(Runs runs) const { return op_min(runs.width, count); }
  TS_INLINE int64 size(Runs runs, int64 run) const {
    return op_min(kept(runs), length - run * runs.width);
  }
  TS_INLINE void put(Runs to, int64 row, int64 run, int64 rank, uint64 key, int64 position) const {
    if (rank >= count) return;
    to.keys[row * length + run * kept(to) + rank] = key;
    to.positions[row * to.stride + run * kept(to) + rank] = position;
  }

  template <class Key> TS_INLINE void start(Runs to, Key key_at) const {
    for (int64 flat = first_thread(); flat < rows * length; flat += thread_count()) {
      int64 row = flat, i = split_off(row, length), run = i, first = i - split_off(run, to.width);
      uint64 key = key_at(row, i);
      int rank = 0;
#pragma unroll 8
      for (int64 j = first; j < op_min(first + to.width, length); ++j) {
        uint64 other = key_at(row, j);
        rank += other < key || (other == key && j < i);
      }
      put(to, row, run, rank, key, i);
    }
  }

  TS_INLINE void merge(Runs from, Runs to, int64 ways) const {
    int64 runs = (length + from.width - 1) / from.width;
    for (int64 flat = first_thread(); flat < rows * runs * kept(from); flat += thread_count()) {
      int64 row = flat, i = split_off(row, kept(from)), run = split_off(row, runs), rank = i;
      if (i >= size(from, run)) continue;
      const uint64* keys = from.keys + row * length;
      uint64 key = keys[run * kept(from) + i];
      int64 first = run - run % ways;
      for (int64 other = first; other < op_min(first + ways, runs); ++other) {
        int64 low = 0, high = other == run ? 0 : size(from, other);
        while (low < high) {
          int64 middle = (low + high) >> 1;
          uint64 found = keys[other * kept(from) + middle];
          if (found < key || (found == key && other < run)) low = middle + 1; else high = middle;
        }
        rank += low;
      }
      put(to, row, run / ways, rank, key, from.positions[row * from.stride + run * kept(from) + i]);
    }
  }
};
