"""Writes a compiled program as a shared library for C, C++ and TVM. See docs/guide/c-library.md."""
