"""`torch.jit`'s special forms."""

from typing import Any

import torch
from torch.nn.utils import parametrize

from tensorscript.frontend import markers
from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.python import forks, objects
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.ir.objects import awaitables, futures

FAMILY = StandInFamily(may_be_probed=False)

_JIT: Any = torch.jit

implements(torch.jit.isinstance)(from_source(markers.has_type))
implements(torch.jit.fork)(forks.raising_fork)
implements(torch.jit.wait, _JIT._awaitable_wait)(forks.wait)
implements(_JIT._awaitable)(from_source(awaitables.awaitable))
implements(_JIT._awaitable_nowait)(from_source(awaitables.awaitable_nowait))
implements(torch.jit.annotate)(objects.annotated)
implements(_JIT.is_tracing, torch.compiler.is_compiling)(lambda: False)


@implements(_JIT.is_scripting)
def is_scripting() -> bool:
    """`torch.jit.is_scripting`. In a package it is false, unless the function is then refused.

    A package asks so as to avoid TorchScript's limits, and few of those hold here.
    """
    here = session()
    asking = here.frames[-1].definition
    if not installed.is_packaged(asking.globals) or asking in here.speculation.scripting:
        return asking.globals is not vars(parametrize)
    here.diagnostics.told_not_scripting.add(asking)
    return False


@implements(torch.futures.wait_all)
@from_source
def wait_all(pending: Any) -> Any:
    return [future.wait() for future in pending]


@implements(torch.futures.collect_all)
@from_source
def collect_all(pending: Any) -> Any:
    def collect() -> Any:
        wait_all(pending)
        return list(pending)

    return futures.fork(collect)
