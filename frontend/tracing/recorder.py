"""One run of a traced function: its calls go to the evaluator, and its branches fork the path.

The other side of a branch is reached by running the function again. Up to the branch, that run
is answered from a log, so nothing is emitted twice.
"""

import ast
import itertools
import operator
import sys
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths, tree
from tensorscript.frontend.core.control.unions import refuse_at_run_time
from tensorscript.frontend.core.objects import attributes, containers, operators
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.session import CallFrame, invoke, session
from tensorscript.frontend.core.state.values import (
    Instance,
    ListObject,
    Text,
    Union,
    Value,
    Variables,
    expect,
    type_name,
)
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.exceptions import Raises, Untraceable
from tensorscript.frontend.staging.numbers import Bool, BoolLike, Number
from tensorscript.frontend.staging.stage import Node, stage
from tensorscript.frontend.syntax.source.definitions import Definition
from tensorscript.frontend.tracing import effect_guard
from tensorscript.frontend.tracing.gradients import TracedModes
from tensorscript.frontend.tracing.mirror import Mirror
from tensorscript.frontend.tracing.proxies import TRACER, Proxy, as_index
from tensorscript.ir.errors import CompileError

# In one run: in all, and at one branch on data.
_MOST_BRANCHES, _MOST_VISITS = 200, 8
_SCRIPT_IT = (
    "Put that part in a function of its own under `@ts.script`, which keeps loops and branches."
)
# What these give of a tensor tells nothing of its elements.
_ABOUT_SIZES = {"shape", "size", "numel", "nelement", "ndim", "dim", "__len__", "len"}
T = TypeVar("T")
_CONVERSIONS: dict[str, Callable[..., object]] = {
    "__bool__": bool,
    "__len__": len,
    "__int__": int,
    "__float__": float,
    "__index__": operator.index,
}
_GO_BETWEENS = ("tensorscript", "contextlib", "torch", "logging", "warnings", "_py_warnings")


class Unwind(BaseException):
    """Carries one of the evaluator's own exceptions through the traced code's handlers."""


class _Raised(Exception):
    """Carries an exception of the program to the traced code."""


@dataclass
class Version:
    """Where a run begins to emit, and the answers that lead there."""

    node: Node
    log: list[tuple[str, Any]] = field(default_factory=list)
    branches: int = 0


class Recorder(TorchFunctionMode):
    """The tracer for one run of a traced function, which hands its calls to the evaluator."""

    def __init__(
        self,
        version: Version,
        pending: list[Version],
        hints: dict[int, list[object]],
        existed: Callable[[object], bool],
        follows_data: bool,
    ) -> None:
        super().__init__()
        self._version, self._pending, self._hints = version, pending, hints
        self._position, self._follows_data, self.existed = 0, follows_data, existed
        self.proxies: dict[int, Proxy] = {}
        self.mirror = Mirror(self)
        self._base: types.FrameType | None = None
        self._visits = Counter[Hashable]()
        self._modes = TracedModes()

    @contextmanager
    def running(self, around: effect_guard.Surroundings) -> Iterator[None]:
        """A context for the time that the traced code has control."""
        self._base, token = sys._getframe(2), TRACER.set(self)
        try:
            watch = effect_guard.watching(self._refuse_effect, around)
            with torch._C._EnableTorchFunction(), self._modes.following(), self, watch:
                yield
        finally:
            TRACER.reset(token)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """For the time that the evaluator has it back. The traced code's frames become its own."""
        here, token = session(), TRACER.set(None)
        with effect_guard.watching(None), torch._C.DisableTorchFunction():
            frames = here.frames
            here.frames = self._with_traced_frames(frames)
            try:
                here.locate()
                yield
            except _Raised as raised:
                raise raised.args[0] from None
            except Exception as signal:
                if isinstance(signal, CompileError):
                    here.note_chain(signal)
                raise Unwind(signal) from None
            finally:
                here.frames = frames
                TRACER.reset(token)

    def _with_traced_frames(self, outer: list[CallFrame]) -> list[CallFrame]:
        running, frame = [], sys._getframe()
        while frame is not None and frame is not self._base:
            if installed.package_of(frame.f_globals) not in _GO_BETWEENS:
                running.append(frame)
            frame = frame.f_back  # type: ignore[assignment]
        frames = list(outer)
        for frame in reversed(running):
            caller = frames[-1] if frames else None
            place = None
            if caller is not None:
                place = caller.user_place if caller.definition.is_library else caller.place
            site = hash((caller and caller.site, frame.f_code, frame.f_lasti))
            definition, node = _source_of(frame)
            path = caller.module_path if caller else ""
            frames.append(
                CallFrame(
                    definition, Variables(dict, None), {}, (), stage().node, site, path, place, node
                )
            )
        return frames

    def _logged(self, name: str, make: Callable[[], T]) -> T:
        log = self._version.log
        if self._position == len(log):
            log.append((name, make()))
        answer: T
        logged, answer = log[self._position]
        if logged != name:
            raise Untraceable(
                "the traced function does something else each time that it runs", _SCRIPT_IT
            )
        self._position += 1
        return answer

    def _decide(self, condition: Callable[[], BoolLike]) -> bool:
        """Go on where the condition holds, and leave the other side for a later run."""

        def fork() -> bool:
            found = paths.decided(condition())
            if not isinstance(found, Bool):
                return found
            version = self._version
            version.branches += 1
            if version.branches > _MOST_BRANCHES:
                raise CompileError(
                    "a trace cannot follow a loop whose length comes at run time", _SCRIPT_IT
                )
            stage().node, other = tree.fork(found)
            self._pending.append(
                Version(other, [*version.log, ("branch", False)], version.branches)
            )
            return True

        return bool(self._logged("branch", fork))

    def option(self, union: Union) -> object:
        tags = self._logged("options", lambda: list(heap.live_options(union)))
        for tag in tags[:-1]:
            if self._decide(partial(paths.tag_test, union, [tag])):
                return union.options[tag]
        return union.options[tags[-1]]

    def items(self, target: ListObject) -> tuple[object, ...]:
        found = self._logged("content", lambda: containers.content(target))
        if isinstance(found, tuple):
            return found
        length = self._logged("length", found.length)
        count = expect(int, self._one_of(length, target, "the length of a list"))
        return tuple(
            self._logged("items", lambda: [containers.load(found, i) for i in range(count)])
        )

    def fields(self, target: Instance) -> dict[str, object]:
        def read() -> dict[str, object]:
            names = containers.field_names(target)
            return {name: containers.get_field(target, name) for name in names}

        return dict(self._logged("fields", read))

    def constant(self, value: object) -> object:
        if not isinstance(value, Text):
            raise CompileError(f"a trace cannot take this {type_name(value)}", _SCRIPT_IT)
        return self._one_of(value, value, "a string")

    def _one_of(self, value: object, key: object, what: str) -> object:
        """There is a version for each value that the examples have, and any other is refused."""
        if id(key) not in self._hints:
            raise CompileError(f"a trace needs {what}, which comes at run time", _SCRIPT_IT)
        for candidate in self._hints[id(key)]:
            if self._decide(partial(_equals, value, candidate)):
                return candidate
        listed = " or ".join(map(repr, self._hints[id(key)]))
        refuse_at_run_time(CompileError(f"this was traced for {what} of {listed}", _SCRIPT_IT))

    def truth(self, proxy: Proxy) -> bool:
        with self._evaluating():
            if proxy.from_data and not self._follows_data:
                raise Untraceable(
                    "this branch depends on a tensor's values, so a trace cannot follow it",
                    _SCRIPT_IT,
                )
            self._visits[session().site()] += proxy.from_data
            if self._visits[session().site()] > _MOST_VISITS:
                raise CompileError("a trace cannot follow a loop that data ends", _SCRIPT_IT)
            return self._decide(lambda: operators.truth(proxy.staged))

    def plain(self, proxy: Proxy, use: str) -> float:
        with self._evaluating():
            value = proxy.staged
            if id(value) in self._hints:
                number = self._one_of(value, value, "a number")
                assert isinstance(number, int | float)
                return number
            what = "a tensor's value" if proxy.from_data else "a dynamic size or number"
            hint = f"Write `x.shape[0]` for `len(x)`, and leave out `int()`.\n{_SCRIPT_IT}"
            raise CompileError(f"{what} is used {use}, so a trace would freeze it", hint)

    def refuse(self, reason: str, hint: str) -> NoReturn:
        with self._evaluating():
            raise Untraceable(reason, hint)

    def _refuse_effect(self, effect: str) -> NoReturn:
        self.refuse(
            f"this {effect}, which a trace would do only once",
            "Do it outside the compiled function.",
        )

    def apply(self, function: object, /, *args: object, **kwargs: object) -> object:
        """Have the evaluator make a call. What it changes in containers is copied back to them."""
        is_named = function is getattr or function is _call_method
        name = str(args[1]) if is_named else getattr(function, "__name__", "")
        with self._evaluating():
            mirror = Mirror(self)
            given = (
                tuple(map(mirror.value, args)),
                {key: mirror.value(it) for key, it in kwargs.items()},
            )
            mode = self._modes.mode(gradients().mode)
            with nullcontext() if mode is gradients().mode else gradients().switched(mode):
                result, twins = self._logged(
                    name, lambda: (_outcome(function, *given), mirror.twins())
                )
            mirror.refresh(twins)
            if isinstance(result, Raises):
                raise _Raised(_exception(result))
            from_data = name not in _ABOUT_SIZES and any(
                map(_holds_data, tree_leaves((args, kwargs)))
            )
            return mirror.real(result, from_data)

    def evaluate(self, name: str, action: Callable[[], object]) -> object:
        """Act in the evaluator, unless an earlier run has done so, and mirror the result."""
        with self._evaluating():
            return self.mirror.real(self._logged(name, action))

    def __torch_function__(
        self,
        func: Any,
        classes: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            descriptor = func.__self__
            return self.apply(
                getattr, args[0], getattr(descriptor, "__name__", None) or descriptor.fget.__name__
            )
        if name == "__set__":
            return self.apply(setattr, args[0], func.__self__.__name__, args[1])
        if name == "__hash__":
            return id(args[0])
        if func is torch._C._set_grad_enabled:
            return func(bool(*args))  # `TracedModes` follows it.
        if name in _CONVERSIONS:
            found = self.apply(_CONVERSIONS[name], *args)
            return as_index(found) if name == "__len__" else _CONVERSIONS[name](found)
        if func in (getattr(torch.Tensor, name, None), getattr(torch._C.TensorBase, name, None)):
            return self.apply(_call_method, args[0], name, *args[1:], **kwargs)
        has_tensors = any(
            isinstance(it, torch.Tensor | Proxy) for it in tree_leaves((args, kwargs))
        )
        if not has_tensors and id(func) not in registry.FUNCTIONS:
            result = func(*args, **kwargs)
            if not any(isinstance(it, torch.Tensor) for it in tree_leaves(result)):
                return result
        return self.apply(func, *args, **kwargs)


@registry.raw
def _call_method(receiver: object, name: str, /, *args: object, **kwargs: object) -> object:
    return invoke(attributes.get_attribute(receiver, name), *args, **kwargs)


def _outcome(function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
    try:
        return invoke(function, *args, **kwargs)
    except Raises as failure:
        return failure
    except CompileError as refusal:
        # Tracing a caller would only make this call again.
        raise Untraceable.like(refusal) from None


def _equals(value: Value, candidate: object) -> BoolLike:
    return operators.truth(operators.binary("eq", value, candidate))


def _exception(failure: Raises) -> BaseException:
    details = ["?" if isinstance(detail, Number) else detail for detail in failure.details]
    return failure.error(failure.template.format(*details) if details else failure.template)


def _holds_data(value: object) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, Proxy) and value.from_data)


def _source_of(frame: types.FrameType) -> tuple[Definition, ast.stmt]:
    """Only the name, the file and the position: the code itself is never read."""
    code = frame.f_code
    _, _, column, _ = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    node: Any = ast.Pass(lineno=frame.f_lineno, col_offset=column or 0)
    node.name = code.co_name
    return Definition(node, code.co_filename, frame.f_globals, (), ""), node
