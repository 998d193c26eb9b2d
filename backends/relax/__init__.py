"""Lowers the functional form to TVM's Relax, and builds it for the CPU or for CUDA."""
