"""Counterparts of `torch.distributed.rpc`'s calls. They need PyTorch, and a call of `init_rpc`."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorscript.ir.objects.futures import Future, settle
from tensorscript.ir.objects.remote import RemoteFuture

Arguments = Sequence[Any] | None
Keywords = Mapping[str, Any] | None
Callee = Callable[..., Any]


def _rpc() -> Any:
    return importlib.import_module("torch.distributed.rpc")


def rpc_sync(
    to: Any, func: Callee, args: Arguments = None, kwargs: Keywords = None, timeout: float = -1.0
) -> Any:
    """Call `func` on a worker, and give its result. The default timeout is that of `init_rpc`."""
    return _rpc().rpc_sync(to, func, args, kwargs, timeout)


def rpc_async(
    to: Any, func: Callee, args: Arguments = None, kwargs: Keywords = None, timeout: float = -1.0
) -> Future[Any]:
    """Start a call of `func` on a worker, and give a future of its result."""
    future = RemoteFuture()
    started = _rpc().rpc_async(to, func, args, kwargs, timeout)
    started.add_done_callback(lambda done: settle(future, done.wait))
    return future


def remote(
    to: Any, func: Callee, args: Arguments = None, kwargs: Keywords = None, timeout: float = -1.0
) -> Any:
    """Start a call of `func` on a worker, and give an RRef to the result, which stays there."""
    return _rpc().remote(to, func, args, kwargs, timeout)
