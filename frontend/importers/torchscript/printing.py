"""The text of a tensor in TorchScript, which is that of PyTorch's C++ library."""

import math

import torch

from tensorscript.ir.errors import UnsupportedLimitError

_LINE_WIDTH = 80
_TYPE_NAMES = {
    torch.bool: "Bool",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
}


class Printing:
    """Methods, which the evaluator compiles and Python can run too."""

    @staticmethod
    def tensor_text(x: torch.Tensor) -> str:
        if x.dtype not in _TYPE_NAMES:
            raise UnsupportedLimitError("compiled code cannot print this dtype as TorchScript does")
        values: list[float] = x.detach().double().reshape(-1).tolist()
        sizes = ",".join([str(size) for size in x.shape])
        end = f"[ {'CUDA' if x.is_cuda else 'CPU'}{_TYPE_NAMES[x.dtype]}Type{{{sizes}}} ]"
        if x.ndim == 0:
            return f"{repr(values[0]).removesuffix('.0')}\n{end}"
        if not values:
            return end
        if x.ndim == 1:
            texts, _, scale = Printing.cells(values)
            return scale + "\n".join(texts) + "\n" + end
        if x.ndim == 2:
            return Printing.matrix(values, x.shape[1], "") + end
        count, blocks = x.shape[-2] * x.shape[-1], []
        for number in range(len(values) // count):
            # The first axis counts fastest.
            place, rest, start, step = "", number, 0, len(values)
            for size in x.shape[:-2]:
                step //= size
                place, start = f"{place}{rest % size + 1},", start + rest % size * step
                rest //= size
            body = Printing.matrix(values[start : start + count], x.shape[-1], " ")
            blocks.append(f"({place}.,.) = \n{body}")
        return "\n".join(blocks) + end

    @staticmethod
    def matrix(values: list[float], columns: int, indent: str) -> str:
        texts, width, scale = Printing.cells(values)
        per_line, parts = (_LINE_WIDTH - len(indent)) // (width + 1), []
        for first in range(0, columns, per_line):
            last = min(first + per_line, columns)
            part = f"Columns {first + 1} to {last}{indent}" if per_line < columns else ""
            rows = [" ".join(texts[at + first : at + last]) for at in range(0, len(texts), columns)]
            start = scale + indent if scale else ""
            parts.append(part + start + ("\n" + indent + (" " if scale else "")).join(rows) + "\n")
        return "\n".join(parts)

    @staticmethod
    def cells(values: list[float]) -> tuple[list[str], int, str]:
        """Each number in a notation that suits them all, its width, and a common factor's line."""
        sizes = [abs(it) for it in values if math.isfinite(it)] or [0.0]
        least, most = Printing.digits(min(sizes)), Printing.digits(max(sizes))
        is_whole = all([it % 1 == 0 for it in sizes])  # noqa: C419
        scale, width = 1.0, max(most, 1) + 6
        if is_whole and most <= 9:
            texts, width = [f"{it:g}" for it in values], most + 1
        elif is_whole or most - least > 4:
            texts = [f"{it:.4e}" for it in values]
            width = 11 + (not is_whole and max(abs(least), abs(most)) > 99)
        else:
            if most > 5 or most < 0:
                scale, width = 10.0 ** (most - 1), 7
            texts = [f"{it / scale:.4f}" for it in values]
        line = "" if scale == 1 else f"{repr(scale).removesuffix('.0')} *\n"
        return [it.rjust(width) for it in texts], width, line

    @staticmethod
    def digits(size: float) -> int:
        return math.floor(math.log10(size)) + 1 if size else 1
