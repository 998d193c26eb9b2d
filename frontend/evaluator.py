"""The partial evaluator's centre: what a call does, for each kind of callee."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from tensorscript.frontend import markers
from tensorscript.frontend.calls import arrays, callbacks, classes, third_party
from tensorscript.frontend.core.calls import folding, installed, stand_ins
from tensorscript.frontend.core.calls.stand_ins import Arguments, Keywords
from tensorscript.frontend.core.control import exceptions, unions
from tensorscript.frontend.core.memo.questions import RecordingOutside
from tensorscript.frontend.core.memo.table import Memo, note_stand_in
from tensorscript.frontend.core.objects import attributes, operators, unmodelled
from tensorscript.frontend.core.state.session import Session, Speculation
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    BuiltinMethod,
    Closure,
    Instance,
    Union,
    Value,
    expect,
    is_static,
    python_type,
    type_name,
    unwrap_script,
)
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import Bool
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.registry import SourceStandIn
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.syntax import functions, generators, recursion
from tensorscript.frontend.syntax.source.type_comments import commented_types
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.signature.inference import tensor_spec

# Their methods are pure, so they run when compiling if the arguments are known.
_IMMUTABLE = (str, bytes, int, float, complex, tuple, range, slice, np.dtype, np.generic)
_MUTABLE = ("Tensor", "ScriptObject")
# Their wrappers only give a function to PyTorch's own compiler, or hide it from that.
_DYNAMO = ("torch._compile", "torch._dynamo.eval_frame")
_ELSEWHERE = (
    "Write it with supported functions, compute it outside the compiled function, or mark a "
    "function around it with `ts.ignore` to have the interpreter call Python."
)


class Evaluator(Session):
    """The `Session` that evaluates all of the language, by dispatching each call on its callee."""

    def __init__(self, speculation: Speculation) -> None:
        super().__init__(speculation)
        self.outside = RecordingOutside()
        self._memo = Memo()

    def call(self, function: Value, args: Arguments, kwargs: Keywords) -> Value:
        named = {name: stand_ins.from_library(value) for name, value in kwargs.items()}
        return stand_ins.to_library(
            self.invoke(function, *map(stand_ins.from_library, args), **named)
        )

    def check(self, condition: Bool, failure: Raises) -> None:
        exceptions.check(condition, failure)

    def fail(self, failure: Raises) -> NoReturn:
        exceptions.fail(failure)

    def run_generator(
        self, closure: Closure, arguments: tuple[Value, ...], on_yield: Callable[[Value], Value]
    ) -> Value:
        return functions.run_function(closure, arguments, on_yield)

    def invoke(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        callee = unwrap_script(stand_ins.usable(callee))
        if isinstance(callee, Union):
            return unions.split(callee, lambda option: self.invoke(option, *args, **kwargs))
        if isinstance(callee, BoundMethod):
            return self.invoke(callee.function, callee.receiver, *args, **kwargs)
        if isinstance(callee, Closure):
            return self._call_closure(callee, args, kwargs)
        if isinstance(callee, BuiltinMethod):
            return self._call_builtin_method(callee, args, kwargs)
        if isinstance(callee, SourceStandIn):
            source = expect(types.FunctionType, callee.function)
            return self._call_closure(functions.closure_of(source), args, kwargs)
        if id(callee) in registry.PURE and (known := stand_ins.concrete_arguments(args, kwargs)):
            result = stand_ins.run_now(registry.PURE[id(callee)], *known)
            # A graph has no constants of some dtypes that a stand-in can still compute with.
            if not isinstance(result, np.ndarray | np.generic) or tensor_spec(result):
                return stand_ins.from_library(result)
        if id(callee) in registry.FOLDABLE:
            folded = folding.fold(registry.FOLDABLE[id(callee)], args, kwargs)
            if folded is not MISSING:
                return folded
        if id(callee) in registry.FUNCTIONS:
            implementations = registry.FUNCTIONS[id(callee)][1]
            note_stand_in(implementations[0], args, kwargs)
            made = arrays.call_stand_ins(callee, _name(callee), implementations, args, kwargs)
            # `reversed` gives whatever its argument's class chooses.
            if isinstance(callee, type) and callee is not reversed and unmodelled.is_iterator(made):
                self.library.iterator_classes[made.origin] = callee
            return made
        if id(callee) in registry.PURE and (union := unions.first_union(args)) is not None:
            return unions.split(union, lambda _: self.invoke(callee, *args, **kwargs))
        return self._call_object(callee, args, kwargs)

    def _call_object(self, callee: Value, args: Arguments, kwargs: Keywords) -> Value:
        lift = self.outside.lift
        if isinstance(callee, types.FunctionType):
            return self._call_function(callee, args, kwargs)
        if isinstance(callee, types.MethodType):
            return self.invoke(callee.__func__, lift(callee.__self__), *args, **kwargs)
        if isinstance(callee, functools.partial):
            self.outside.watch_table(callee, "keywords")
            named = {name: lift(value, name) for name, value in callee.keywords.items()}
            bound = self.invoke(functools.partial, callee.func, *lift(callee.args), **named)
            return self.invoke(bound, *args, **kwargs)
        if isinstance(callee, functools._lru_cache_wrapper):
            if third_party.is_computed_once(callee, args, kwargs):
                return lift(stand_ins.run_now(callee, args, kwargs), _name(callee))
            self.library.cached_calls += 1
            try:
                return self.invoke(callee.__wrapped__, *args, **kwargs)
            finally:
                self.library.cached_calls -= 1
        if isinstance(origin := typing.get_origin(callee) if is_static(callee) else None, type):
            return self.invoke(origin, *args, **kwargs)
        if isinstance(callee, type):
            return classes.instantiate(callee, args, kwargs)
        if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
            return self.invoke(
                attributes.class_member(callee.__objclass__, callee.__name__), *args, **kwargs
            )
        receiver = getattr(callee, "__self__", None) if is_static(callee) else None
        name = getattr(callee, "__name__", "")
        is_method = receiver is not None and bool(name) and hasattr(type(receiver), name)
        if is_method and not isinstance(receiver, types.ModuleType | type):
            return self.invoke(attributes.get_attribute(lift(receiver), name), *args, **kwargs)
        method = attributes.special_method(callee, "__call__")
        if method is None:
            raise Raises(TypeError, "'{}' object is not callable", type_name(callee))
        if operators.is_unmodelled(method):
            return self._call_unregistered(callee, args, kwargs)
        return self.invoke(method, *args, **kwargs)

    def _call_function(
        self, function: types.FunctionType, args: Arguments, kwargs: Keywords
    ) -> Value:
        marker = markers.marker_of(function)
        if marker == "unused" and not installed.is_built_in(function.__globals__):
            # A package's mark is about TorchScript's limits, and Python calls the function.
            if installed.is_packaged(function.__globals__) and not markers.is_our_mark(function):
                call = functools.partial(self._call_unmarked, function, args, kwargs)
                return third_party.unless_refused(function.__name__, call)
            message = "{} is marked as unused, but it was called. Remove the mark to compile it."
            raise Raises(UnsupportedLimitError, message, function.__name__)
        if marker == "ignore" and not function.__module__.startswith("torch."):
            third_party.before_calling_python()
            return callbacks.call_python(function, args, kwargs)
        return self._call_unmarked(function, args, kwargs)

    def _call_unmarked(
        self, function: types.FunctionType, args: Arguments, kwargs: Keywords
    ) -> Value:
        if function.__globals__.get("__name__") in _DYNAMO and "__wrapped__" in vars(function):
            return self.invoke(vars(function)["__wrapped__"], *args, **kwargs)
        if (wrapper := generators.WRAPPERS.get(function.__code__)) is not None:
            return self.invoke(wrapper(function), *args, **kwargs)
        if _is_library_code(function):
            note_stand_in(function, args, kwargs)
            return stand_ins.call_directly(function, args, kwargs)
        if (
            classes.is_generated(function)
            and args
            and dataclasses.is_dataclass(python_type(args[0]))
        ):
            return classes.call_generated(function, args, kwargs)
        if third_party.is_hint(function):
            return None
        is_lenient = self.speculation.is_lenient and not installed.is_built_in(function.__globals__)
        if is_lenient or third_party.may_be_traced(function, args):
            from_source = functools.partial(self._call_source, function, args, kwargs)
            return third_party.call(function, args, kwargs, from_source)
        try:
            return self._call_source(function, args, kwargs)
        except CompileError as error:
            third_party.note_refusal((*args, *kwargs.values()), error)
            raise

    def _call_source(
        self, function: types.FunctionType, args: Arguments, kwargs: Keywords
    ) -> Value:
        closure = functions.closure_of(function)
        if not (installed.is_built_in(home := function.__globals__) or installed.is_packaged(home)):
            commented_types(closure.definition)
        return self._call_closure(closure, args, kwargs)

    def _call_closure(self, closure: Closure, args: Arguments, kwargs: Keywords) -> Value:
        def evaluate() -> Value:
            return recursion.call_function(
                closure, functions.bind_parameters(closure, args, kwargs)
            )

        if not closure.definition.scope.is_generator:
            follows_index = bool(self.frames) and self.frames[-1].passing is not None
            return evaluate() if follows_index else self._memo.call(closure, args, kwargs, evaluate)
        arguments, site = functions.bind_parameters(closure, args, kwargs), self.site()
        if site not in self.speculation.stepped:
            # With a field of its own name, it joins the generator of another function as a union.
            name = f"{closure.definition.name} {id(closure.definition)}"
            return Instance(types.GeneratorType, site, {"call": (closure, arguments), name: None})
        generators.require_no_cleanup(closure.definition)
        return Instance(types.GeneratorType, site, {"step": generators.stepper(closure, arguments)})

    def _call_builtin_method(
        self, method: BuiltinMethod, args: Arguments, kwargs: Keywords
    ) -> Value:
        real, receiver = getattr(method.owner, method.name, None), args[0] if args else None
        is_value = isinstance(receiver, _IMMUTABLE) or (
            type(receiver).__module__ == "torch" and type(receiver).__name__ not in _MUTABLE
        )
        if is_value and real is not None and (known := stand_ins.concrete_arguments(args, kwargs)):
            return stand_ins.from_library(stand_ins.run_now(real, *known))
        name = f"{method.owner.__name__}.{method.name}"
        if method.implementations:
            note_stand_in(method.implementations[0], args, kwargs)
            return arrays.call_stand_ins(real, name, method.implementations, args, kwargs)
        if isinstance(receiver, Tensor) and receiver.kind == "torch":
            return self._call_unregistered(real, args, kwargs, from_torch=True)
        raise CompileError(f"the method {name} is not supported", _ELSEWHERE)

    def _call_unregistered(
        self, callee: Value, args: Arguments, kwargs: Keywords, *, from_torch: bool = False
    ) -> Value:
        if from_torch or str(getattr(callee, "__module__", "")).startswith("torch"):
            return self.decompose(callee, args, kwargs)
        refusal = CompileError(f"{_name(callee)} is not supported in compiled code", _ELSEWHERE)
        return arrays.call_source(callee, args, kwargs, refusal)


def _name(callee: Value) -> str:
    module = getattr(callee, "__module__", None) or "builtins"
    name = getattr(callee, "__name__", None) or repr(callee)
    public = ".".join(part for part in module.split(".") if not part.startswith("_"))
    return name if module == "builtins" or not public else f"{public}.{name}"


def _is_library_code(function: types.FunctionType) -> bool:
    """Whether it is ours and runs on staged values. The methods of our classes are compiled."""
    owner = function.__qualname__.rpartition(".")[0]
    is_method = bool(owner) and not owner.endswith("<locals>")
    return is_front_end(function.__globals__.get("__name__")) and not is_method
