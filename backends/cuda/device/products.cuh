// Matrix products whose operands and results are formulas, for blocks of 256 threads.

template <class T> struct __align__(16) Four { T items[4]; };

// A block computes a tile of 32 by 32. So that a small product still fills the GPU, the tile is
// small and each quarter of the block takes a quarter of the depth. An operand `IS_DEEP` if it is
// contiguous along the depth.
template <class T, bool LHS_IS_DEEP, bool RHS_IS_DEEP, class Lhs, class Rhs, class Store>
TS_INLINE void multiply(int64 batches, int64 rows, int64 columns, int64 depth, Lhs lhs, Rhs rhs,
                        Store store) {
  constexpr int STEP = 256 / sizeof(T), LOADS = STEP / 8;
  __shared__ union {
    Four<T> panels[2][STEP][9];  // the ninth keeps the stores out of one another's banks
    Four<T> sums[4][32][8];
  } room;
  int t = threadIdx.x, quarter = t >> 6, y = t >> 3 & 7, x = t & 7;
  int lhs_at = LHS_IS_DEEP ? t >> 3 : t & 31, lhs_from = LHS_IS_DEEP ? t & 7 : t >> 5;
  int rhs_at = RHS_IS_DEEP ? t >> 3 : t & 31, rhs_from = RHS_IS_DEEP ? t & 7 : t >> 5;
  int64 down = (rows + 31) >> 5, across = (columns + 31) >> 5;
  for (int64 tile = blockIdx.x; tile < batches * down * across; tile += gridDim.x) {
    int64 batch = tile, left = 32 * split_off(batch, across), top = 32 * split_off(batch, down);
    // A thread beyond the edge repeats the last row or column, and its sums are not stored.
    int64 row = op_min(top + lhs_at, rows - 1), column = op_min(left + rhs_at, columns - 1);
    T next[2][LOADS];
    auto fetch = [&](int64 start) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        int64 a = start + lhs_from + 8 * i, b = start + rhs_from + 8 * i;
        next[0][i] = a < depth ? lhs(batch, row, a) : T(0);
        next[1][i] = b < depth ? rhs(batch, column, b) : T(0);
      }
    };
    Four<T> sums[4] = {};
    for (int64 start = -STEP; start < depth; start += STEP) {
      if (start >= 0) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
          room.panels[0][lhs_from + 8 * i][lhs_at >> 2].items[lhs_at & 3] = next[0][i];
          room.panels[1][rhs_from + 8 * i][rhs_at >> 2].items[rhs_at & 3] = next[1][i];
        }
        __syncthreads();
      }
      fetch(start + STEP);
      if (start < 0) continue;
#pragma unroll
      for (int k = 0; k < STEP / 4; ++k) {
        Four<T> a = room.panels[0][4 * k + quarter][y], b = room.panels[1][4 * k + quarter][x];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          T& sum = sums[i >> 2].items[i & 3];
          sum = multiply_add(a.items[i >> 2], b.items[i & 3], sum);
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) room.sums[quarter][4 * y + i][x] = sums[i];
    __syncthreads();
    for (int i = t >> 5, j = t & 31; i < 32 && top + i < rows && left + j < columns; i += 8) {
      auto part = [&](int q) { return room.sums[q][i][j >> 2].items[j & 3]; };
      store(batch, top + i, left + j, (part(0) + part(1)) + (part(2) + part(3)));
    }
  }
}

// `softmax(scores) @ values`, with a running maximum, so that no scores are stored. A block takes
// 32 queries and a warp four of them. A lane has one key, and then every 32nd column.
template <class T, int WIDTH, bool IS_SAFE, class Query, class Key, class Score, class Value,
          class Store>
TS_INLINE void attend(int64 batches, int64 rows, int64 keys, int64 depth, Query query, Key key,
                      Score score, Value value, Store store) {
  constexpr int COLUMNS = (WIDTH + 31) / 32;
  __shared__ Four<T> queries[32][9], weights[8][32];
  __shared__ T keys_here[32][33];
  const T lowest = cast<T>(bitcast<float32>(0xFF800000u));
  int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  int64 down = (rows + 31) >> 5;
  for (int64 tile = blockIdx.x; tile < batches * down; tile += gridDim.x) {
    int64 batch = tile, top = 32 * split_off(batch, down) + 4 * warp;
    T best[4] = {lowest, lowest, lowest, lowest}, total[4] = {}, sums[4][COLUMNS] = {};
    for (int64 first = 0; first < keys; first += 32) {
      T dots[4] = {};
      for (int64 start = 0; start < depth; start += 32) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          int64 at = start + lane, row = op_min(top + i, rows - 1);
          queries[lane][warp].items[i] = at < depth ? query(batch, row, at) : T(0);
          keys_here[4 * warp + i][lane] =
              at < depth ? key(batch, op_min(first + 4 * warp + i, keys - 1), at) : T(0);
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 32; ++k) {
          Four<T> four = queries[k][warp];
#pragma unroll
          for (int i = 0; i < 4; ++i) dots[i] = multiply_add(four.items[i], keys_here[lane][k], dots[i]);
        }
      }
      Four<T> own;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        int64 row = op_min(top + i, rows - 1);
        T found = first + lane < keys ? score(batch, row, first + lane, dots[i]) : lowest;
        T highest = op_max(best[i], across_lanes(found, 31, combine_max()));
        T shift = highest == lowest ? T(0) : highest, scale = op_exp(best[i] - shift);
        own.items[i] = op_exp(found - shift);
        best[i] = highest;
        total[i] = total[i] * scale + own.items[i];
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) sums[i][c] *= scale;
      }
      __syncwarp();
      weights[warp][lane] = own;
      __syncwarp();
#pragma unroll 8
      for (int j = 0; j < int(op_min(keys - first, 32LL)); ++j) {
        Four<T> four = weights[warp][j];
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
          T item = 32 * c + lane < WIDTH ? value(batch, first + j, 32 * c + lane) : T(0);
#pragma unroll
          for (int i = 0; i < 4; ++i) sums[i][c] = multiply_add(four.items[i], item, sums[i][c]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      T divisor = across_lanes(total[i], 31, combine_add());
      if (divisor == T(0) && (IS_SAFE || keys == 0)) divisor = T(1);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        if (top + i < rows && 32 * c + lane < WIDTH)
          store(batch, top + i, 32 * c + lane, sums[i][c] / divisor);
    }
  }
}
