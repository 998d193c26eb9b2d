"""What the CPU and CUDA back ends share: the plan of kernels, and the host program."""

from tensorscript.backends.runtime.tvm_import import import_tvm

import_tvm()
