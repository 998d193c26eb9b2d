"""The stand-in for `torch.Size`, which cannot hold staged ints."""

from typing import Any

from tensorscript.ir.signature.class_refs import ClassRef

TORCH_SIZE = ClassRef("torch:Size")


class Size(tuple[Any, ...]):
    """To a program its class is `torch.Size`, and it leaves the graph as one."""
