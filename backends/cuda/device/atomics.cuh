// Combines an element with memory that other threads may be changing.

template <class Word, class T, class F> TS_INLINE void swap_in(T* place, T value, F combine) {
  uint64 address = reinterpret_cast<uint64>(place);
  Word* word = reinterpret_cast<Word*>(address - address % sizeof(Word));
  unsigned shift = 8 * (address % sizeof(Word));
  Word others = ~((~Word(0) >> 8 * (sizeof(Word) - sizeof(T))) << shift);
  for (Word seen = *word, old;;) {
    old = seen;
    Word item = bitcast<Word>(combine(bitcast<T>(old >> shift), value));
    if ((seen = atomicCAS(word, old, (old & others) | item << shift)) == old) return;
  }
}

template <class T, class F> TS_INLINE void combine_into(T* place, T value, F combine) {
  if constexpr (is_same<F, combine_add> && is_float<T>)
    atomicAdd(place, value);
  else if constexpr (is_same<F, combine_add> && is_same<T, int64>)
    atomicAdd(reinterpret_cast<uint64*>(place), uint64(value));
  else if constexpr (is_same<F, combine_max> && is_same<T, int64>)
    atomicMax(place, value);
  else if constexpr (sizeof(T) == 8)
    swap_in<uint64>(place, value, combine);
  else
    swap_in<uint32>(place, value, combine);
}
