"""The CPU back end: a graph becomes one module of object code. `tir` is its kernels' builder."""

from tensorscript.backends.native import tir

__all__ = ["tir"]
