"""PyTorch's functions, methods and attributes, as compositions of the dialect's operations.

Importing this package registers them all. `binding/definitions.py` says how one is written.
"""
# ruff: noqa: F401

import torch.distributed.rpc

from tensorscript.frontend.lib.torch.aten import fallback
from tensorscript.frontend.lib.torch.autograd import (
    backward,
    checkpoint,
    custom,
    leaves,
    modes,
    optimizers,
    transforms,
)
from tensorscript.frontend.lib.torch.binding import bfloat16
from tensorscript.frontend.lib.torch.linalg import (
    factorisations,
    functions,
    grouped_mm,
    ldl,
    products,
)
from tensorscript.frontend.lib.torch.math import (
    bessel,
    binary,
    complexes,
    fourier,
    reductions,
    segments,
    special,
    statistics,
    unary,
)
from tensorscript.frontend.lib.torch.nn import (
    activations,
    attention,
    convolution,
    distributions,
    embeddings,
    layers,
    losses,
    modules,
    normalization,
    pooling,
    recurrent,
    resampling,
)
from tensorscript.frontend.lib.torch.system import (
    autocast,
    compiled_programs,
    control_flow,
    environment,
    jit,
)
from tensorscript.frontend.lib.torch.tensor import (
    arranging,
    conversion,
    creation,
    indexing,
    joining,
    rebinding,
    sampling,
    sorting,
    strides,
    text,
    views,
)

# isort: split
# These build on, or wrap, what the others have registered.
from tensorscript.frontend.lib.torch import older_forms, quantization, vision
from tensorscript.frontend.lib.torch.aten import fused_layers, graph_operators, script_objects
from tensorscript.frontend.lib.torch.math import operators
from tensorscript.frontend.lib.torch.system import cuda
from tensorscript.frontend.lib.torch.tensor import sparse

if torch.distributed.rpc.is_available():
    from tensorscript.frontend.lib.torch.system import rpc
