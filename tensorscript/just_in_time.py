"""`ts.jit`: native code for each signature, compiled when it is first called."""

import dataclasses
import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.archive.contents import CALL
from tensorscript.compiled import Method
from tensorscript.compiling import compile
from tensorscript.frontend import signatures
from tensorscript.frontend.core.values import unwrap_script
from tensorscript.frontend.entry import translate
from tensorscript.ir import specs
from tensorscript.ir.errors import CompileError
from tensorscript.ir.inference import spec_of
from tensorscript.ir.marshal import is_torch_tensor
from tensorscript.programs import finished


class Jitted:
    # A program that calls this one compiles what this holds as a part of itself.
    __tensorscript_program__: Any = None

    def __init__(self, program: Callable[..., Any]) -> None:
        functools.update_wrapper(self, program, updated=())
        self.__tensorscript_program__ = program
        self._versions: dict[tuple[object, ...], Method] = {}
        self._lock = threading.Lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_function = isinstance(self.__tensorscript_program__, types.FunctionType)
        return types.MethodType(self, instance) if is_function and instance is not None else self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key = *kwargs, *map(_type_key, (*args, *kwargs.values()))
        if key not in self._versions:
            with self._lock:
                if key not in self._versions:
                    self._versions[key] = self._compile(args, kwargs)
        return self._versions[key].call(args, kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Method:
        program = self.__tensorscript_program__
        exact = signatures.parameters_for(program, [(args, kwargs)])
        parameters = [dataclasses.replace(p, spec=specs.of_any_size(p.spec)) for p in exact]
        graph = finished(translate(program, parameters).graph)
        if graph.schema.state.keys:
            raise CompileError(
                f"ts.jit cannot keep state, and the program writes {', '.join(graph.state)}",
                "Pass that as an argument, or use ts.compile, which keeps a copy of the state.",
                signatures.definition_place(program),
            )
        return compile(graph).methods[CALL]


def _type_key(value: Any) -> object:
    """Equal for the arguments that one version takes. The usual kinds need no spec."""
    cls = type(value)
    if cls in specs.SCALARS:
        return cls
    if cls is np.ndarray or is_torch_tensor(value):
        return cls, value.dtype, value.ndim
    return specs.of_any_size(spec_of(value))


def jit(program: Callable[..., Any]) -> Jitted:
    """Compile to native code on the first call with each signature. Also a decorator.

    Every dimension is dynamic. Globals and weights are frozen when a signature is compiled.
    """
    program = unwrap_script(program)
    signatures.require_program(program)
    return Jitted(program)
