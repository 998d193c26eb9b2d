"""The fastest path into native code, for NumPy's arrays and scalars and Python's numbers.

Checking and converting those in Python takes several times as long as a small program runs. So
they get a stub, which reads the objects as a C extension would and hands on any other call.
"""

import ctypes
import math
import sys
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy._core import multiarray

from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import WORD, Context, Step
from tensorscript.backends.runtime.encoding import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.fast_path.stubs import Slot, Stub
from tensorscript.backends.runtime.native import CallContext, NativeRunner
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Call

# Offsets in Python's objects. `_CONTENT` is a float's or NumPy scalar's value, or else a length.
_TYPE, _CONTENT, _LIST_ITEMS, _BYTES, _TUPLE_ITEMS = 8, 16, 24, 32, tuple.__basicsize__
# Offsets in an array, and places in NumPy's table of functions. Its C interface fixes both.
_DATA, _RANK, _SIZES, _STRIDES, _DTYPE, _FLAGS = 16, 24, 32, 40, 56, 64
_NEW_SCALAR, _NEW_ARRAY = 60, 94
_WRITEABLE_BIT, _C_CONTIGUOUS = 10, 1
_C_INT = 0xFFFFFFFF
# A build of Python without the interpreter's lock has longer headers.
_HAS_USUAL_OBJECTS = object.__basicsize__ == _CONTENT


def _numpy_function(place: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = pointer_in(vars(multiarray)["_ARRAY_API"], None)
    return ctypes.c_int64.from_address(table + place * WORD).value


def stub_calls(
    runner: NativeRunner,
    parameters: Sequence[specs.Spec],
    results: Sequence[specs.Spec],
    ordering: Collection[int],
    *,
    is_tuple: bool,
) -> Callable[[bytes, Call], Call] | None:
    """What makes a stub, from the weights' words and the call for whatever it does not take.

    The program must have no state, and give only new and dense results. Those take their order
    from the inputs at the positions `ordering`, so these must be contiguous.
    """
    has_torch = any(getattr(it, "kind", None) == "torch" for it in (*parameters, *results))
    # The runner wraps its entry point if the program draws random numbers.
    if has_torch or not _HAS_USUAL_OBJECTS or type(runner.start) is not types.BuiltinFunctionType:
        return None
    writer = _Writer(runner)
    writer.take_arguments(parameters, ordering)
    writer.run()
    writer.make_results(results, is_tuple=is_tuple)
    writer.add_other_ends(_completion(runner, results, is_tuple))
    if (make := writer.stub.maker(runner.module)) is None:
        return None
    weights, fallback = writer.weight_words, writer.otherwise
    return lambda words, otherwise: make({weights: words, fallback: otherwise})


def _completion(
    runner: NativeRunner, results: Sequence[specs.Spec], is_tuple: bool
) -> Callable[[CallContext, int], object]:
    """What ends a call that has failed, or whose results are too large to copy."""
    layouts = runner.code.metadata["outputs"]
    is_scalar = [getattr(it, "kind", None) == "scalar" for it in results]

    def complete(frame: CallContext, status: int) -> object:
        try:
            if status:
                raise runner.failure(status, frame, Crossing())
            leaves = Crossing().decode_all(layouts, frame.values)
            made = [it[()] if flag else it for it, flag in zip(leaves, is_scalar, strict=True)]
            return tuple(made) if is_tuple else [*made, None][0]
        finally:
            runner.finish(frame.address)
            runner.idle.append(frame)

    return complete


class _Writer:
    """Writes the stub of one signature, part by part."""

    def __init__(self, runner: NativeRunner) -> None:
        self.stub, self._runner = Stub(), runner
        self._words: list[Slot] = []
        self._named_sizes: dict[str, Slot] = {}
        self._scratch, self._result = self.stub.new_slot(), self.stub.new_slot()
        self.weight_words, self.otherwise = self.stub.new_slot(), self.stub.new_slot()

    def _require(self, found: Slot, wanted: Slot) -> None:
        self.stub.jump_unless_equal(found, wanted, "decline")

    def _require_field(self, owner: Slot, offset: int, wanted: Slot) -> None:
        self._require(self.stub.load(owner, offset, self._scratch), wanted)

    def _masked(self, value: Slot, mask: int) -> Slot:
        return self.stub.compute(Step.AND, value, self.stub.constant(mask), self._scratch)

    def _release(self, *references: Slot) -> None:
        for reference in references:
            self.stub.call("Py_DecRef", reference, into=self._scratch)

    def take_arguments(self, parameters: Sequence[specs.Spec], ordering: Collection[int]) -> None:
        stub = self.stub
        args, kwargs = stub.load(stub.ARGUMENTS, 0), stub.load(stub.ARGUMENTS, WORD)
        for given, cls, length in (args, tuple, len(parameters)), (kwargs, dict, 0):
            self._require_field(given, _TYPE, stub.pointer_to(cls))
            self._require_field(given, _CONTENT, stub.constant(length))
        self._input_count = sum(not isinstance(it, specs.Constant) for it in parameters)
        for position, spec in enumerate(parameters):
            x = stub.load(args, _TUPLE_ITEMS + position * WORD)
            if isinstance(spec, specs.Constant):
                self._require(x, stub.pointer_to(spec.value))
            elif not isinstance(spec, specs.Tensor):
                self._words.append(self._number(x, spec))
            elif spec.kind == "array":
                is_ordering = len(specs.leaves_of(parameters[:position])) in ordering
                self._words += self._array(x, spec, only_contiguous=is_ordering)
            else:
                self._require_field(x, _TYPE, stub.pointer_to(np.dtype(spec.dtype).type))
                content = stub.compute(Step.ADD, x, stub.constant(_CONTENT), x)
                self._words += [stub.constant(abi.CONSTANT_OWNER), content]

    def _number(self, x: Slot, spec: specs.Spec) -> Slot:
        stub = self.stub
        (cls,) = (cls for cls, found in specs.SCALARS.items() if found == spec)
        self._require_field(x, _TYPE, stub.pointer_to(cls))
        if cls is float:
            return stub.load(x, _CONTENT, x)
        overflow = stub.new_slot()
        stub.call("PyLong_AsLongLongAndOverflow", x, stub.address_of(overflow), into=x)
        self._require(overflow, stub.constant(0))
        return x

    def _array(self, x: Slot, spec: specs.Tensor, *, only_contiguous: bool) -> list[Slot]:
        stub, dtype = self.stub, np.dtype(spec.dtype)
        self._require_field(x, _TYPE, stub.pointer_to(np.ndarray))
        self._require_field(x, _DTYPE, stub.pointer_to(dtype))
        if only_contiguous:
            flags = stub.load(x, _FLAGS, self._scratch)
            stub.jump_if_zero(self._masked(flags, _C_CONTIGUOUS), "decline")
        rank = self._masked(stub.load(x, _RANK, self._scratch), _C_INT)
        self._require(rank, stub.constant(len(spec.dims)))
        sizes, strides = self._row(x, _SIZES, spec), self._row(x, _STRIDES, spec)
        for size, dim in zip(sizes, spec.dims, strict=True):
            if isinstance(dim, str):
                self._require(size, self._named_sizes.setdefault(dim, size))
            elif dim is not None:
                self._require(size, stub.constant(dim))
        for stride in strides:
            self._require(self._masked(stride, dtype.itemsize - 1), stub.constant(0))
            stub.compute(Step.SHIFT, stride, stub.constant(int(math.log2(dtype.itemsize))), stride)
        owner = stub.constant(abi.CONSTANT_OWNER)
        if self._runner.code.metadata["writes_arguments"]:
            flags = stub.load(x, _FLAGS, self._scratch)
            bit = self._masked(
                stub.compute(Step.SHIFT, flags, stub.constant(_WRITEABLE_BIT), flags), 1
            )
            change = stub.constant(abi.UNCOUNTED_OWNER - abi.CONSTANT_OWNER)
            owner = stub.compute(Step.ADD, owner, stub.compute(Step.MULTIPLY, bit, change, bit))
        return [owner, stub.load(x, _DATA, x), *sizes, *strides]

    def _row(self, x: Slot, offset: int, spec: specs.Tensor) -> list[Slot]:
        row = self.stub.load(x, offset, self._scratch)
        return [self.stub.load(row, axis * WORD) for axis in range(len(spec.dims))]

    def run(self) -> None:
        """Take the last idle frame, fill it and start the program."""
        stub, scratch = self.stub, self._scratch
        idle = stub.pointer_to(self._runner.idle)
        stub.jump_if_zero(count := stub.load(idle, _CONTENT), "decline")
        stub.store(stub.compute(Step.ADD, count, stub.constant(-1), count), idle, _CONTENT)
        offset = stub.compute(Step.MULTIPLY, count, stub.constant(WORD), count)
        items = stub.load(idle, _LIST_ITEMS, scratch)
        self._frame = stub.load(stub.compute(Step.ADD, items, offset, scratch), 0)
        self._address = stub.call("PyObject_GetAttr", self._frame, stub.pointer_to("address"))
        # The frame keeps it alive.
        self._release(self._address)
        address = stub.call("PyLong_AsLongLong", self._address)
        self._values = stub.compute(
            Step.ADD, address, stub.constant(Context.VALUES * WORD), address
        )
        for position, word in enumerate(self._words):
            stub.store(word, self._values, position * WORD)
        if len(self._runner.code.metadata["inputs"]) > self._input_count:
            end = stub.compute(Step.ADD, self._values, stub.constant(len(self._words) * WORD))
            words = stub.compute(Step.ADD, self.weight_words, stub.constant(_BYTES))
            self._copy(end, words, stub.load(self.weight_words, _CONTENT))
        stub.jump_if_zero(limit := stub.call_object(sys.getrecursionlimit), "raise")
        self._status = stub.call_object(self._runner.start, self._address, limit)
        self._release(limit)
        stub.jump_if_zero(self._status, "raise")
        stub.jump_unless_equal(self._status, stub.pointer_to(0), "complete")

    def _copy(self, destination: Slot, source: Slot, count: Slot) -> None:
        move = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
        self.stub.call(move, destination, source, count, into=self._scratch)

    def make_results(self, results: Sequence[specs.Spec], *, is_tuple: bool) -> None:
        stub, start = self.stub, 0
        if is_tuple:
            stub.call("PyTuple_New", stub.constant(len(results)), into=self._result)
            stub.jump_if_zero(self._result, "complete")
        elif not results:
            stub.compute(Step.ADD, stub.pointer_to(None), stub.constant(0), self._result)
            stub.call("Py_IncRef", self._result, into=self._scratch)
        for position, spec in enumerate(results):
            made = stub.new_slot() if is_tuple else self._result
            if isinstance(spec, specs.Tensor):
                self._make_tensor(spec, start, made)
            else:
                self._make_number(spec, stub.load(self._values, start), made)
            if is_tuple:
                stub.call("PyTuple_SetItem", self._result, stub.constant(position), made, into=made)
            start += WORD * (2 + 2 * len(spec.dims) if isinstance(spec, specs.Tensor) else 1)
        self._release(stub.call_object(self._runner.finish, self._address))
        stub.call(
            "PyList_Append", stub.pointer_to(self._runner.idle), self._frame, into=self._scratch
        )
        self._release(self._frame, self._status)
        stub.give(self._result)

    def _make_number(self, spec: specs.Spec, word: Slot, made: Slot) -> None:
        names: dict[specs.Spec, str] = {
            specs.BOOL: "PyBool_FromLong",
            specs.INT: "PyLong_FromLongLong",
        }
        self.stub.call(names.get(spec, "PyFloat_FromDouble"), word, into=made)
        self.stub.jump_if_zero(made, "complete")
        if spec == specs.FLOAT:
            # A step cannot pass a double, so the new object gets its value afterwards.
            self.stub.store(word, made, _CONTENT)

    def _make_tensor(self, spec: specs.Tensor, start: int, made: Slot) -> None:
        stub, scratch, zero = self.stub, self._scratch, self.stub.constant(0)
        data, dtype = stub.load(self._values, start + WORD), stub.pointer_to(np.dtype(spec.dtype))
        if spec.kind == "scalar":
            stub.call(_numpy_function(_NEW_SCALAR), data, dtype, zero, into=made)
            stub.jump_if_zero(made, "complete")
            return
        sizes = stub.compute(Step.ADD, self._values, stub.constant(start + 2 * WORD))
        count = stub.compute(Step.ADD, stub.constant(np.dtype(spec.dtype).itemsize), zero)
        for axis in range(len(spec.dims)):
            stub.compute(Step.MULTIPLY, count, stub.load(sizes, axis * WORD, scratch), count)
        excess = stub.compute(
            Step.SHIFT, count, stub.constant(int(math.log2(COPIED_BYTES))), scratch
        )
        stub.jump_unless_equal(excess, zero, "complete")
        stub.call("Py_IncRef", dtype, into=scratch)
        form = stub.pointer_to(np.ndarray), dtype, stub.constant(len(spec.dims)), sizes
        stub.call(_numpy_function(_NEW_ARRAY), *form, zero, zero, zero, zero, into=made)
        stub.jump_if_zero(made, "complete")
        self._copy(stub.load(made, _DATA, scratch), data, count)

    def add_other_ends(self, complete: Callable[..., Any]) -> None:
        stub = self.stub
        stub.place("complete")
        # If memory has run out, Python's code meets that again.
        stub.call("PyErr_Clear", into=self._scratch)
        self._release(self._result)
        completed = stub.call_object(complete, self._frame, self._status)
        self._release(self._frame, self._status)
        stub.give(completed)
        stub.place("raise")
        self._release(self._frame)
        stub.give(stub.constant(0))
        stub.place("decline")
        given = self.otherwise, stub.ARGUMENTS, stub.constant(2), stub.constant(0)
        stub.give(stub.call("PyObject_Vectorcall", *given))
