"""Lowers the functional form to TVM's Relax, and builds it for the CPU."""

from tensorscript.backends.runtime.tvm_import import import_tvm

import_tvm()
