"""Writes a compiled program as a shared library for C, C++ and TVM. See docs/c-library.md."""
