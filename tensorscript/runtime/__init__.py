"""Loads and calls compiled programs, with no xDSL, TVM compiler or PyTorch."""
