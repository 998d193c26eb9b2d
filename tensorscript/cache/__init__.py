"""The cache on disk. It imports none of the compiler, so that a hit does without it."""
