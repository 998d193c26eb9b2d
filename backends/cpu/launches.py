"""Calls a kernel from the host program, and emits its code the first time."""

from collections.abc import Callable

from tensorscript.backends.cpu.vectorize.reductions import emit_loop
from tensorscript.backends.cpu.vectorize.scope import Scope, Services
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import Axis, walk
from tensorscript.backends.native.plan.kernels import Parts, close, parameter_type, roots_of

# In cycles. A call costs more where it is repeated, and LLVM's time grows with what is inline.
_INLINE_IN_LOOP = 400
_INLINE_ELSEWHERE = 8
# Beside products that take so many times as long, a kernel's last few percent do not show.
_HIDING_FACTOR = 400


def host_scope(frame: FunctionLowering) -> Scope:
    """A scope outside all loops."""
    return Scope(Services(frame.weight_pointer, emit_loop))


def launch(
    frame: FunctionLowering,
    name: str,
    parts: Parts,
    emit: Callable[[Scope], None],
    settings: str = "",
    cost: int | None = None,
) -> None:
    """Run the kernel that `emit` writes from these expressions: inline if it is tiny.

    `emit` may depend on nothing but `parts` and `settings`, since it runs only once for equal ones.
    """
    scope, roots = host_scope(frame), roots_of(parts)
    is_cheap = cost is not None and cost <= (
        _INLINE_IN_LOOP if frame.loop_depth else _INLINE_ELSEWHERE
    )
    if is_cheap and all(n.extent.constant is not None for n in walk(roots) if isinstance(n, Axis)):
        scope.hoist(roots, loops=False)
        emit(scope)
        return
    kernel = close(name, parts, settings)
    frame.program.kernels[kernel.text] = None
    is_hidden = cost is not None and cost * _HIDING_FACTOR < frame.product_cycles

    def body(*parameters: tir.Value) -> None:
        if is_hidden:
            tir.mark_direct()
        given = dict(zip(kernel.arguments, parameters, strict=True))
        inner = host_scope(frame).inside({}, given=given)
        inner.hoist(roots, loops=False)
        emit(inner)

    types = list(map(parameter_type, kernel.arguments))
    tir.function((name, kernel.text, is_hidden), types, [], body)(
        *map(scope.value, kernel.arguments)
    )
