"""The parts of the benchmarks that run a language model."""
