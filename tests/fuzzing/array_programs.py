"""Writes random array programs: broadcasting, views and writes over mixed dtypes and ranks.

A statement is kept if Python runs it on the examples, and if its values stay small multiples of
a sixteenth on every call. So no result depends on rounding, and any difference is a fault.
Some programs also take Fortran-ordered arguments, and write through reshapes and read-only views.
"""

import random

import numpy as np
import torch
from fuzzing.array_rules import ENDINGS, EXPRESSIONS, FLAT_WRITES, LAYOUTS, VIEWS, WRITES
from fuzzing.programs import Program, Statement, library_head, line

_TENSORS = ["a", "b", "c", "d", "e"]
_PARAMETERS = "a, b, c, picks, n, flag, scale"
_START = ["d, e, rounded = a * 1, b, None"]
_RESULT = "a, b, c, d, e, rounded, scale"
_DTYPES = ["float32"] * 5 + ["float64", "float64", "int64", "int64", "int32", "uint8", "bool"]
# Pairs of dynamic sizes. The first two are the examples', and 19 is past one vector.
_SIZES = [(3, 4), (4, 5), (1, 2), (0, 3), (2, 1), (19, 19)]
_HEADERS = ["if flag:", "if n > 0:", "if bool(({t} > {k}).any()):", "for _ in range(n + 1):"]
_HEADERS += ["for n in range(min(len({t}), 2)):"]
_MOST_TRIES = 40
_HELPERS = """
def cast(x, dtype):
    return x.{method}(dtype)

def filled(x):
    if 0 in x.shape:
        raise LookupError("empty")
    return x

def finite(x):
    if not lib.isfinite(filled(x)).all():
        raise LookupError("not finite")
    return x

def small(x):
    if len(x.flatten()) > 400:
        raise LookupError("large")
    return x
"""


def _random_calls(chance, library, orders):
    wrap = torch.from_numpy if library == "torch" else np.asarray
    last = chance.choice(["rows", "columns", 3, 2, 16])
    shapes = [
        [*chance.choices(["rows", "rows", "columns", 1, 3], k=chance.randint(0, 2)), last]
        for _ in range(3)
    ]
    shapes[0].insert(0, "rows")
    dtypes = chance.choices(_DTYPES, k=3)

    def tensor(shape, dtype, sizes, special):
        pool = [*range(-3, 4)] * 6
        pool += [0.5, -1.5, *[np.nan, np.inf, -np.inf] * special] if "float" in dtype else []
        dims = [sizes.get(dim, dim) for dim in shape]
        values = np.array(chance.choices(pool, k=int(np.prod(dims)))).reshape(dims)
        return wrap(
            (abs(values) if dtype == "uint8" else values).astype(dtype, chance.choice(orders))
        )

    def call(position, rows, columns):
        sizes, special = {"rows": rows, "columns": columns}, position > 1 and chance.random() < 0.5
        tensors = [tensor(*pair, sizes, special) for pair in zip(shapes, dtypes, strict=True)]
        # What PyTorch has stored by a bad index depends on its threads, so a bad one comes first.
        picks = chance.choices([0, 1, 1, -1], k=2)
        picks = wrap(np.array(sorted(picks, reverse=True) if library == "torch" else picks))
        return *tensors, picks, chance.randint(-1, 2), position % 2 == 0, position / 2

    return [call(position, *sizes) for position, sizes in enumerate(_SIZES)]


def _is_exact(tensor):
    values = np.asarray(tensor).astype("float64")
    finite = values[np.isfinite(values)]
    is_small = values.ndim <= 4 and values.size < 50_000 and (abs(finite) <= 255).all()
    return is_small and (finite * 16 % 1 == 0).all()


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.library = self.random.choice(["torch", "numpy"])
        method = "to" if self.library == "torch" else "astype"
        head = library_head(self.library) + _HELPERS.format(method=method)
        self.has_layouts = self.random.random() < 0.4
        calls = _random_calls(self.random, self.library, "CCF" if self.has_layouts else "C")
        self.program = Program(head, _PARAMETERS, _START, [], _RESULT, calls)

    def fill(self, template):
        chance, written = self.random, self.random.choice(_TENSORS)
        makers = {
            "t": lambda: chance.choice(_TENSORS),
            "T": lambda: written,
            "v": lambda: self.fill(chance.choice(VIEWS) if chance.random() < 0.35 else "{t}"),
            "f": lambda: self.fill("cast({v}, lib.float32)"),
            "d": lambda: chance.choice([0, 0, 1, -1, -1, -2]),
            "n": lambda: chance.choice(["n", "n", 0, 1, "(-1)"]),
            "k": lambda: chance.choice([0, 1, 2, "(-1)", 0.5]),
            "c": lambda: chance.choice([1, 2]),
            "dtype": lambda: f"lib.{chance.choice(_DTYPES)}",
        }

        class Fields(dict):
            def __missing__(self, kind):
                return makers[kind]()

        return template.format_map(Fields())

    def rule(self, table):
        return self.fill(self.random.choice(table["both"] + table[self.library]))

    def about_layout(self):
        if self.random.random() < 0.55:
            return line(f"{self.random.choice(_TENSORS)} = {self.rule(LAYOUTS)}")
        write = line(self.rule(self.random.choice([FLAT_WRITES, FLAT_WRITES, WRITES])))
        handler = "except (ValueError, RuntimeError):", [line("scale = scale + 1")]
        return Statement([("try:", [write]), handler]) if self.random.random() < 0.5 else write

    def simple(self):
        if self.has_layouts and self.random.random() < 0.6:
            return self.about_layout()
        if self.random.random() < 0.25:
            return line(self.rule(WRITES))
        return line(f"{self.random.choice(_TENSORS)} = {self.rule(EXPRESSIONS)}")

    def ending(self):
        return line(f"rounded = {self.rule(ENDINGS)}")

    def types(self):
        """Each variable's type at the end, or None if the program is not fit to compare."""
        results, found = self.program.results(), set()
        errors = [result for result in results if isinstance(result, Exception)]
        # PyTorch's `kron` takes a view of its own, and fails on some strides for that reason.
        is_for_strides = any("size and stride" in str(error) for error in errors)
        if is_for_strides and "kron" in self.program.source():
            return None
        if any(isinstance(result, Exception) for result in results[:2]):
            return None
        for *tensors, _, _ in (result for result in results if isinstance(result, tuple)):
            if not all(hasattr(tensor, "ndim") and _is_exact(tensor) for tensor in tensors):
                return None
            found.add(tuple((type(tensor), tensor.dtype, tensor.ndim) for tensor in tensors))
        return found.pop() if len(found) == 1 else None

    def extend(self, block, make, keeping=None):
        for _ in range(_MOST_TRIES):
            block.append(make())
            if (types := self.types()) and keeping in (None, types):
                return True
            block.pop()
        return False

    def add_statement(self):
        body, inner = self.program.body, []
        if self.random.random() < 0.8:
            self.extend(body, self.simple)
        elif self.extend(body, lambda: self.nested(inner)):
            # The examples may skip the block, so its statements are tried under a plain header.
            nested, body[-1] = body[-1], Statement([("if True:", inner)])
            for _ in range(self.random.randint(1, 3)):
                self.extend(inner, self.simple, self.types())
            body[-1] = nested
            if self.types() is None:
                body.pop()

    def nested(self, inner):
        return Statement([(self.fill(self.random.choice(_HEADERS)), inner)])


def random_program(seed):
    writer = _Writer(seed)
    for _ in range(writer.random.randint(4, 9)):
        writer.add_statement()
    writer.extend(writer.program.body, writer.ending)
    return writer.program
