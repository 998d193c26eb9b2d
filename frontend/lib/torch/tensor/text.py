"""A tensor as text, laid out as PyTorch does it under its print options."""

import ast
import math

import torch
from torch._tensor_str import PRINT_OPTS

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.torch.autograd import leaves
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging.numbers import BoolLike
from tensorscript.frontend.staging.registry import call, from_source, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.placement import is_for_gpu

FAMILY = StandInFamily(may_be_probed=False)

_OPENING = "tensor("
_INDENT = len(_OPENING)


@from_source
def _float_texts(values: list[float]) -> tuple[list[str], int]:
    """Each number in the one notation that suits them all, and the width of a column."""
    is_whole, least, most = True, math.inf, 0.0
    for value in values:
        if math.isfinite(value) and value != 0:
            is_whole &= value % 1 == 0
            least, most = min(least, abs(value)), max(most, abs(value))
    is_wide = most / least > 1000 or most > 1e8 or least < 1e-4
    has_exponent = most > 0 and (is_wide if PRINT_OPTS.sci_mode is None else PRINT_OPTS.sci_mode)
    is_whole &= not has_exponent
    texts, width, digits = [], 1, 0 if is_whole else PRINT_OPTS.precision
    for value in values:
        text = f"{value:.{digits}e}" if has_exponent else f"{value:.{digits}f}"
        text += "." * (is_whole and math.isfinite(value))
        if math.isfinite(value) and value != 0:
            width = max(width, len(text))
        texts.append(text)
    return texts, width


@from_source
def _nested(texts: list[str], width: int, sizes: list[int], are_cut: list[bool]) -> str:
    """Puts brackets around the elements, one axis at a time, from the last."""
    rank = len(sizes)
    for axis in range(rank - 1, -1, -1):
        is_row, groups = axis == rank - 1, []
        per_line = max(1, (PRINT_OPTS.linewidth - _INDENT - axis) // (width + 2)) if is_row else 1
        new_line = "," + "\n" * max(rank - axis - 1, 1) + " " * (_INDENT + axis + 1)
        for start in range(0, len(texts), sizes[axis]):
            items = texts[start : start + sizes[axis]]
            if are_cut[axis]:
                items.insert(PRINT_OPTS.edgeitems, " ..." if is_row else "...")
            parts = ["["]
            for position, item in enumerate(items):
                parts.append((", " if position % per_line else new_line) * (position > 0) + item)
            groups.append("".join(parts) + "]")
        texts = groups
    return texts[0]


@from_source
def _edges(x: torch.Tensor, axis: int, is_long: bool) -> tuple[torch.Tensor, list[bool]]:
    """The elements that are shown along the axes from this one, and which of those lose some."""
    if axis == x.ndim:
        return x, []
    edge, size = PRINT_OPTS.edgeitems, x.shape[axis]
    is_cut = is_long & (size > 2 * edge)
    skipped = (size - 2 * edge) * is_cut
    kept = torch.arange(size - skipped)
    shown, are_cut = _edges(
        x.index_select(axis, kept + (kept >= edge) * skipped), axis + 1, is_long
    )
    return shown, [is_cut, *are_cut]


@from_source
def _elements(x: torch.Tensor) -> str:
    shown, are_cut = _edges(x, 0, x.numel() > PRINT_OPTS.threshold)
    if x.is_floating_point():
        texts, width = _float_texts(shown.reshape(-1).double().tolist())
    else:
        texts = [str(value) for value in shown.reshape(-1).tolist()]
        width = max([len(text) for text in texts])
    texts = [" " * (width - len(text)) + text for text in texts]
    return _nested(texts, width, list(shown.shape), are_cut) if x.ndim else texts[0]


@from_source
def _text(x: torch.Tensor, is_tracked: bool, device: str) -> str:
    is_empty, notes = x.numel() == 0, [f"device='{device}'"] if device else []
    text = _OPENING + ("[]" if is_empty else _elements(x))
    if is_empty and x.ndim != 1:
        notes.append(f"size={tuple(x.shape)}")
    if x.dtype != torch.get_default_dtype() and (
        is_empty or x.dtype not in (torch.int64, torch.bool)
    ):
        notes.append(f"dtype={x.dtype}")
    if is_tracked:
        notes.append("requires_grad=True")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = used + len(note) + 2 <= PRINT_OPTS.linewidth
        text += (", " if fits else ",\n" + " " * _INDENT) + note
        used = (used + 2 if fits else _INDENT) + len(note)
    return text + ")"


@from_source
def _parameter_text(x: torch.Tensor, is_tracked: bool, device: str) -> str:
    return "Parameter containing:\n" + _text(x, is_tracked, device)


def _is_for_exception() -> bool:
    """Whether a `raise` or an `assert` is making its message."""
    return any(
        node.lineno <= frame.node.lineno <= (node.end_lineno or node.lineno)
        for frame in session().frames
        if not frame.definition.is_ours
        for statement in frame.definition.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Raise | ast.Assert)
    )


def _is_tracked_leaf(x: Tensor) -> BoolLike:
    """Any other tensor that requires gradients would show its `grad_fn`, which has no name here."""
    value = leaves.value_of(x)
    is_recorded = value in gradients().leaves or leaves.source_of(x) is not None
    is_given = leaves.is_argument(value) and leaves.source_of(x) is None
    if is_recorded and not x.is_another and not is_given and leaves.is_made_as_leaf(x):
        return leaves.requires_grad(x)
    is_caught = not all(it.is_finally for it in session().handlers)
    has_own_leaves = any(gradients().is_own_leaf(it.tensor) for it in gradients().leaves.values())
    if _is_for_exception() and not (is_caught or has_own_leaves):
        # Asking would tie every call to a gradient mode, so only one that raises is checked.
        session().diagnostics.shows_tensors |= leaves.may_require_grad(x)
        return False
    message = (
        "compiled code cannot show the `grad_fn` of a tensor that requires gradients. "
        "Show `x.detach()`, or call the program under `torch.no_grad()`."
    )
    check(leaves.requires_grad(x) ^ True, UnsupportedLimitError, message)
    return False


@method(torch.Tensor, "__repr__", "__str__")
def tensor_text(x: Tensor) -> str:
    if is_complex(x) or not PRINT_OPTS.edgeitems:
        raise unsupported("this tensor as text", "Write `x.tolist()` instead.")
    write = _parameter_text if call(isinstance, x, torch.nn.Parameter) else _text
    is_on_gpu = is_for_gpu() and call(getattr, x, "is_cuda")
    device = f"cuda:{call(call(getattr, x, 'get_device'))}" if is_on_gpu else ""
    return write(x, _is_tracked_leaf(x), device)  # type: ignore[arg-type]
