"""What convolution and pooling share: settings, and windows whose settings come at run time."""

from collections.abc import Sequence
from typing import Any

from tensorscript.frontend.lib.torch.binding.axes import per_axis, require
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import SIZE_MAX


def window_settings(count: int, least: int, setting: Any) -> list[Any]:
    values = per_axis(setting, count)
    for value in values:
        is_valid = (value >= least) & (value <= SIZE_MAX)
        require(is_valid, f"a window's setting must be at least {least}, not {{}}", value)
    return [assume(value, least, SIZE_MAX) for value in values]


def are_static(*settings: Sequence[Any]) -> bool:
    """Whether all settings are static, as `ts.conv` and `ts.pool` require."""
    return all(isinstance(value, int) for setting in settings for value in setting)


def windows_of(
    padded: Tensor, widths: Sequence[Any], strides: Sequence[Any], dilations: Sequence[Any]
) -> Tensor:
    """The sliding windows of a padded tensor, as a view [batch, channels, *positions, *window]."""
    for axis, (width, step, gap) in enumerate(zip(widths, strides, dilations, strict=True), 2):
        require(width > 0, "the window must not be empty")
        padded = prims.window(padded, axis, (width - 1) * gap + 1, step)
        padded = prims.narrow(padded, -1, 0, width, gap)
    return padded
