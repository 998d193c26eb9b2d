"""Compiles a graph to a host program and the CUDA kernels that it launches."""
