"""Native code for CPUs: one TIR module for the whole program."""

from tensorscript.backends.runtime.tvm_import import import_tvm

import_tvm()
