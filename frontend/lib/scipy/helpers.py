"""SciPy's helpers for other array libraries, of which compiled code has none."""

import inspect
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from scipy._lib import _array_api, array_api_extra

from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.lib.scipy.arguments import twin, unsupported
from tensorscript.frontend.staging.registry import from_source, implements, method, pure


@implements(_array_api.is_lazy_array, _array_api.is_jax_array, _array_api.is_torch_array)
@definite
def _is_foreign(x: Any) -> bool:
    if python_type(x).__module__.startswith("torch"):
        unsupported("passing a PyTorch tensor to this function of SciPy")
    return False


implements(_array_api.xp_device, _array_api.xp_result_device)(definite(lambda *arrays: None))
implements(_array_api.xp_size)(lambda x: x.numel())


@twin(array_api_extra.apply_where)
def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    """Both functions get all the elements, since compiled code gives no warnings."""
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))
    return np.where(cond, f1(*arrays), fill_value if f2 is None else f2(*arrays))


pure(inspect.getfullargspec, normalize_axis_index, normalize_axis_tuple)


@twin(_array_api.xp_promote)
def _promote(*args: Any, broadcast: bool = False, force_floating: bool = False, xp: Any) -> Any:
    arrays = [x if x is None or np.isscalar(x) else np.asarray(x) for x in args]
    given = [x for x in arrays if x is not None]
    dtype = np.result_type(*given, 1.0) if force_floating else np.result_type(*given)
    found = [x if x is None else np.asarray(x, dtype) for x in arrays]
    if broadcast and len(given) > 1:
        shape = np.broadcast_shapes(*[np.shape(x) for x in given])
        found = [x if x is None else np.broadcast_to(x, shape) for x in found]
    return found[0] if len(found) == 1 else tuple(found)


def _register_update(name: str, combine: Any) -> None:
    @method(array_api_extra.at, name)
    @from_source
    def update(self: Any, y: Any, /, copy: Any = None, xp: Any = None) -> Any:
        x = self._x
        if copy or not isinstance(x, np.ndarray) or (copy is None and not x.flags.writeable):
            x = np.array(x)
        x[self._idx] = y if combine is None else combine(x[self._idx], y)
        return x


_register_update("set", None)
for _name, _combine in (
    ("add", "iadd"),
    ("subtract", "isub"),
    ("multiply", "imul"),
    ("divide", "itruediv"),
):
    _register_update(_name, getattr(operator, _combine))
