"""Python's operators, through each operand's special methods."""

import contextlib
import enum
import operator
from collections.abc import Callable

from tensorscript.frontend.core.calls import installed, stand_ins
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.objects import references, type_errors
from tensorscript.frontend.core.objects.attributes import class_member, special_method
from tensorscript.frontend.core.objects.mixed_numbers import mixed_comparison
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    Boxed,
    BuiltinMethod,
    Bundle,
    HeapObject,
    ListObject,
    Union,
    Value,
    is_static,
    python_type,
    type_name,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    Bool,
    BoolLike,
    IntLike,
    Number,
    NumberLike,
    Staged,
    is_float,
    is_number,
    logical_not,
    to_bool,
    to_int,
)
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_plain_class
from tensorscript.ir.signature.marshal import is_torch_tensor

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMBERS = (bool, int, float)
_PLAIN = frozenset({*_NUMBERS, str, type(None)})
_NATIVE: dict[str, Callable[..., Value]] = {
    "divmod": divmod,
    "and": operator.and_,
    "or": operator.or_,
    "round": round,
}


def _native(name: str) -> Callable[..., Value]:
    return _NATIVE.get(name) or getattr(operator, name)


def _is_value(value: Value) -> bool:
    """Whether operators on it are pure and need no source: it is known and immutable."""
    if type(value) in _PLAIN:
        return True
    if isinstance(value, tuple):
        return (
            all(map(_is_value, value))
            and class_member(type(value), "__add__").__class__ is BuiltinMethod
        )
    if isinstance(value, Tensor):
        return value.known is not None
    if isinstance(value, type | enum.Enum) or type(value).__module__ == "typing":
        return True
    return is_static(value) and not is_plain_class(type(value)) and not is_torch_tensor(value)


def _run_on_values(name: str, *operands: Value) -> Value:
    found = stand_ins.concrete_arguments(operands, {}) if all(map(_is_value, operands)) else None
    return (
        MISSING
        if found is None
        else stand_ins.from_library(stand_ins.run_now(_native(name), *found))
    )


def _unmodelled_owner(method: Value) -> type | None:
    function = method.function if isinstance(method, BoundMethod) else None
    if isinstance(function, BuiltinMethod) and not function.implementations:
        return function.owner
    return None


def is_unmodelled(method: Value) -> bool:
    """Whether it is a bound method that is written in C and has no stand-in."""
    return _unmodelled_owner(method) is not None


def _try_methods(attempts: list[tuple[Value, str, Value]], otherwise: Callable[[], Value]) -> Value:
    """Call each receiver's method until one gives something other than NotImplemented."""
    if not attempts:
        return otherwise()
    (receiver, name, other), *rest = attempts
    method = special_method(receiver, f"__{name}__")
    if method is None or is_unmodelled(method):
        return _try_methods(rest, otherwise)
    result = invoke(method, other)
    declined = unions.ask(result, lambda option: option is NotImplemented)
    return paths.branch(
        declined, lambda: _try_methods(rest, otherwise), lambda: heap.resolve(result)
    )


def binary(name: str, left: Value, right: Value, *, in_place: bool = False) -> Value:
    """An arithmetic operator or a comparison, by its name in `operator`."""
    left, right = stand_ins.usable(left), stand_ins.usable(right)
    if isinstance(left, Union) or isinstance(right, Union):
        if name in _MIRRORED and (found := mixed_comparison(name, left, right)) is not MISSING:
            return found
        union = left if isinstance(left, Union) else right
        return unions.split(union, lambda _: binary(name, left, right, in_place=in_place))
    if (known := _run_on_values(name, left, right)) is not MISSING:
        return known
    if is_number(left) and is_number(right) and name not in ("matmul", "divmod"):
        return _on_numbers(name, left, right)
    attempts = [(left, name, right), (right, _reflected(name), left)]
    if python_type(right) is not python_type(left) and issubclass(
        python_type(right), python_type(left)
    ):
        attempts.reverse()
    if in_place:
        attempts.insert(0, (left, f"i{name}", right))
    return _try_methods(attempts, lambda: _without_methods(name, left, right))


def _on_numbers(name: str, left: NumberLike, right: NumberLike) -> Value:
    if name in ("lshift", "rshift", "and", "or", "xor") and (is_float(left) or is_float(right)):
        raise type_errors.for_operator(name, left, right)
    return _native(name)(left, right)


def _reflected(name: str) -> str:
    return _MIRRORED.get(name, f"r{name}")


def _may_answer(name: str, owners: set[type], are_alike: bool) -> bool:
    """Whether the operators of these classes, which have no stand-ins, may give a result."""
    if name in ("eq", "ne") and not are_alike:
        # A built-in or a setting of PyTorch's is equal only to its own kind.
        return any(owner.__module__ not in ("builtins", "collections", "torch") for owner in owners)
    # A dict has the slots for `<` and its kin, and declines them all.
    return bool(owners - {dict} if name in ("lt", "le", "gt", "ge") else owners)


def _without_methods(name: str, left: Value, right: Value) -> Value:
    left_type, right_type = python_type(left), python_type(right)
    if name == "ne" and not is_unmodelled(special_method(left, "__eq__")):
        return logical_not(truth(binary("eq", left, right)))
    methods = special_method(left, f"__{name}__"), special_method(right, f"__{_reflected(name)}__")
    owners = {owner for owner in map(_unmodelled_owner, methods) if owner is not None}
    if _may_answer(name, owners - {object, *_NUMBERS}, left_type is right_type):
        raise CompileError(
            f"the operator {name!r} is not supported between {type_name(left)} "
            f"and {type_name(right)}",
            "Write it out with a loop, or on the parts of the values.",
        )
    if name in ("eq", "ne"):
        same = is_same(left, right) if left_type is right_type else False
        return same if name == "eq" else logical_not(same)
    raise type_errors.for_operator(name, left, right)


def call_special(value: Value, name: str, *args: Value) -> Value:
    """Call a special method such as `__len__`, or raise Python's TypeError."""
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return unions.split(value, lambda option: call_special(option, name, *args))
    method = special_method(value, f"__{name}__")
    if method is None:
        raise type_errors.for_method(name, value)
    return invoke(method, *args)


def unary(name: str, value: Value) -> Value:
    """A unary operator, by its name in `operator`: `neg`, `pos`, `invert` or `abs`."""
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return unions.split(value, lambda option: unary(name, option))
    if (known := _run_on_values(name, value)) is not MISSING:
        return known
    if not isinstance(value, Number):
        return call_special(value, name)
    if name == "invert" and not is_float(value):
        return to_int(value) ^ -1 if value.IS_WIDE else -1 - value
    return (value if is_float(value) else to_int(value)) if name == "pos" else _native(name)(value)


def truth(value: Value) -> BoolLike:
    if type(value) in _PLAIN:
        return bool(value)
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return _union_truth(value)
    if isinstance(value, Number):
        return to_bool(value)
    if isinstance(value, tuple):
        return bool(len(value))
    if (known := _run_on_values("truth", value)) is not MISSING:
        return bool(known)
    if "__bool__" in vars(type(value)) and installed.is_packaged_class(type(value)):
        # A library's flag may work itself out on first use, in ways that cannot be compiled.
        with contextlib.suppress(Raises):
            stand_ins.run_now(bool, [value], {})
    for name in ("__bool__", "__len__"):
        if (method := special_method(value, name)) is not None:
            return truth(invoke(method))
    return True


def _union_truth(union: Union) -> BoolLike:
    found = unions.split(union, truth)
    if isinstance(found, bool):
        return found
    narrowing = Bool(found.value)
    present = [tag for tag, option in heap.live_options(union).items() if option is not None]
    narrowing.narrows[True] = heap.narrowing(union, present)
    return narrowing


def as_index(value: Value) -> IntLike:
    """`operator.index(value)`."""
    value = stand_ins.usable(value)
    if is_number(value) and not is_float(value):
        return to_int(value)
    if isinstance(value, Union):
        return unions.split(value, as_index)
    if special_method(value, "__index__") is None:
        raise Raises(TypeError, "'{}' object cannot be interpreted as an integer", type_name(value))
    return as_index(call_special(value, "index"))


def get_item(container: Value, key: Value) -> Value:
    container = stand_ins.usable(container)
    if isinstance(container, tuple) and isinstance(key, int):
        if not -len(container) <= key < len(container):
            raise Raises(IndexError, "tuple index out of range")
        return stand_ins.usable(container[key])
    if (known := _run_on_values("getitem", container, key)) is not MISSING:
        return known
    if isinstance(container, type) and (
        found := stand_ins.concrete_arguments([container, key], {})
    ):
        return stand_ins.run_now(operator.getitem, *found)
    return stand_ins.usable(call_special(container, "getitem", key))


def contains(container: Value, item: Value) -> BoolLike:
    container = stand_ins.usable(container)
    if isinstance(container, Union):
        return unions.split(container, lambda option: contains(option, item))
    if (known := _run_on_values("contains", container, item)) is not MISSING:
        return bool(known)
    method = special_method(container, "__contains__")
    if method is None or is_unmodelled(method):
        return truth(invoke(operator.contains, container, item))
    return truth(invoke(method, item))


def is_same(left: Value, right: Value) -> BoolLike:
    """`left is right`."""
    left, right = stand_ins.usable(left), stand_ins.usable(right)
    if left is right:
        return True
    if isinstance(right, Union):
        left, right = right, left
    if isinstance(left, Union):
        if is_static(right) and not is_number(right):
            return unions.ask(left, lambda option: option is right)
        return unions.split(left, lambda option: is_same(option, right))
    if python_type(left) is not python_type(right):
        return False
    if isinstance(left, HeapObject) and isinstance(right, HeapObject):
        return references.same_object(left, right)
    if isinstance(left, Bundle) and isinstance(right, Bundle):
        match left.parts(), right.parts():
            case (Boxed() as first,), (Boxed() as second,):
                return references.same_list(first.box, second.box)
    if isinstance(left, Bool) or isinstance(right, Bool):
        equal: BoolLike = left == right
        return equal
    if (
        isinstance(left, Tensor)
        and isinstance(right, Tensor)
        and references.are_distinct(left, right)
    ):
        return False
    if isinstance(left, Staged | ListObject) or isinstance(right, Staged):
        raise CompileError(
            f"`is` cannot compare two {type_name(left)} values that come at run time",
            "Compare them with `==`, or pass a flag that says whether they are the same.",
        )
    return False
