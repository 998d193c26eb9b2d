"""Whether two mutable values are one object, which may be known only at run time."""

from tensorscript.frontend.core.joins import identity, pools
from tensorscript.frontend.core.joins.value_specs import instance_fields
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    Boxed,
    HeapObject,
    Instance,
    RunTimeDict,
)
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import (
    BoolLike,
    IntLike,
    number_of,
)
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops


def are_distinct(left: Tensor, right: Tensor) -> bool:
    """Whether they are certainly two objects, and not one that has come through a join."""
    if (left.dtype, left.ndim) != (right.dtype, right.ndim):
        return True
    earlier, later = sorted((left, right), key=lambda tensor: tensor.born)
    value = later.parts()[-1].value
    if later.is_another or value is earlier.parts()[-1].value:
        return later.is_another
    owner = value.owner
    is_new = isinstance(owner, ops.Op) and owner.ALIASING.name in ("FRESH", "VIEW", "CONSTANT")
    return is_new or isinstance(owner, ops.ReshapeOp)


def _reference(target: HeapObject) -> RunTimeList | None:
    """The run-time list that stands for the object's identity, if it has one."""
    if isinstance(target, Instance):
        fields = sorted(instance_fields(target).items(), key=lambda item: item[0])
        return next((value.box for _, value in fields if isinstance(value, Boxed)), None)
    found = heap.read(target, CONTENT)
    if isinstance(found, RunTimeDict):
        return found.keys
    return found if isinstance(found, RunTimeList) else None


def address_of(target: HeapObject) -> IntLike:
    """A number that is equal for values that are one object at run time."""
    if (reference := _reference(target)) is None:
        return 0
    found: IntLike = number_of(stage().builder.value(ops.ListAddressOp, reference.columns[0]))
    return found


def same_object(left: HeapObject, right: HeapObject) -> BoolLike:
    rows = [row for row in map(pools.row_of, (left, right)) if row is not None]
    if rows:
        same: BoolLike = len(rows) == 2 and rows[0] == rows[1]
        return same
    if not max(left, right, key=lambda target: target.born).is_copy:
        return False
    first, second = _reference(left), _reference(right)
    for target, reference in (left, first), (right, second):
        if reference is None and target.is_copy:
            # A copy has no identity, so objects of its origin must be references.
            key = next(iter(target.initial), "<identity>")
            session().speculation.by_reference[identity.reference_key(target.origin, key)] = None
            raise Restart(None)
    if first is None or second is None:
        return False
    return same_list(first, second)


def same_list(first: RunTimeList, second: RunTimeList) -> BoolLike:
    found: BoolLike = number_of(
        stage().builder.value(ops.SameListOp, first.columns[0], second.columns[0])
    )
    return found
