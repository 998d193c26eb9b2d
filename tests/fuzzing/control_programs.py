"""Writes random Python programs: nested control flow over numbers, containers and tensors.

Floats stay small whole numbers, NaN or infinite, so no result depends on rounding. Some programs
also outgrow 64-bit integers inside handlers, or draw from the libraries' random generators.
"""

import random

import numpy as np
import torch
from fuzzing.programs import Program, Statement, library_head, line

PRELUDE = """
import contextlib
import random

import numpy as np
import torch

class Box:
    def __init__(self, value):
        self.value = value

class Stop(Exception):
    pass

def halves(count):
    for i in range(count):
        if i % 3 != 1:
            yield i // 2
"""

# Each kind's variables. A vector has 3 items, and a matrix has any number of such rows.
VARIABLES = {
    "int": ["i0", "i1", "i2"],
    "flag": ["flag"],
    "maybe": ["maybe"],
    "list": ["xs", "ys"],
    "dict": ["table"],
    "box": ["b0", "b1"],
    "boxes": ["boxes"],
    "rows": ["rows"],
    "vector": ["v0", "v1"],
    "matrix": ["m0", "m1"],
    "counts": ["counts"],
    "vectors": ["saved"],
    "wide": ["h0", "h1"],
}
PARAMETERS = "i0, i1, flag, xs, v0, m0, counts"
START = [
    "i2, maybe, ys, table = 2, None, [1, 2], {1: 5}",
    "b0, b1, boxes, saved = Box(i0), Box(3), [Box(1), Box(2)], [v0 * 2, -v0]",
    "rows = [[0, 1], [2, 3], ys]",
    "v1, m1 = v0 + 1, m0 * 2",
    "h0, h1 = 0x1F2E3D4C5B + i0, 7 - i1",
]
START_OF_DRAWS = [
    "rng, legacy, own = np.random.default_rng(i1), np.random.RandomState(i1), random.Random(i0)",
    "generator = torch.Generator().manual_seed(i1)",
]
RESULTS = {
    "scalars": "i0, i1, i2, flag",
    "tensors": "v0, v1, m0, m1, counts, saved",
    "containers": "maybe, xs, ys, rows, list(table), list(table.values()), b0.value, b1.value, "
    "[b.value for b in boxes]",
    "limits": "h0, h1",
    "draws": "xs, ys",
}

# A rule is a template whose fields name kinds. `{kind}` is an expression and `{KIND}` a variable.
EXPRESSIONS = {
    "scalars": {
        "int": [
            "({int} + {int})", "({int} - {int})", "({int} * {int} % 97)", "({int} // {int})",
            "({int} % {int})", "({int} if {flag} else {int})", "min({int}, {int})", "abs({int})",
            "({int} & {int})", "({int} >> 1)", "({int} or {int})",
        ],
        "flag": [
            "({int} < {int})", "({int} == {int})", "({flag} and {flag})", "({flag} or {flag})",
            "(not {flag})", "({int} <= {int} < {int})",
        ],
    },
    "containers": {
        "int": [
            "len({list})", "{list}[{int}]", "sum({list})", "{box}.value", "({MAYBE} or 0)",
            "{DICT}.get({int}, -1)", "len({BOXES})", "max({list}, default=0)",
        ],
        "flag": ["({int} in {list})", "({MAYBE} is None)", "({int} in {DICT})", "({box} is {box})"],
        "maybe": ["None", "{int}", "({int} if {flag} else None)"],
        "list": [
            "{ROWS}[{int}]", "{ROWS}[{int}]",
            "[{int}, {int}]", "[]", "({list} + {list})[:6]", "{list}[{int}:]", "sorted({list})",
            "[k + {int} for k in {list} if k != {int}]", "({list} if {flag} else {list})",
        ],
        "box": ["Box({int})", "({box} if {flag} else {box})", "{BOXES}[{int}]"],
    },
    "tensors": {
        "int": ["len({matrix})", "int(({vector} > {int}).sum())", "int({counts}[{int} % 3] % 11)"],
        "flag": ["bool(({vector} > {vector}).any())", "bool({vector}[{int}] <= {int})"],
        "vector": [
            "({vector} + {vector})", "({vector} - {int})", "({vector} * {vector}).clip(-9, 9)",
            "{matrix}[{int}]", "{matrix}.sum(0)", "lib.where({vector} > {int}, {vector}, {vector})",
            "{vector}[[2, 0, 0]]", "lib.maximum({vector}, {vector})", "abs({vector})",
            "({vector} if {flag} else {vector})", "{VECTORS}[{int}]", "{vector}.cumsum(0)",
            "({vector} + ({counts} % 5 > 1))", "{vector}[{counts} % 3]", "(-{vector})",
        ],
        "matrix": [
            "({matrix} + {vector})", "{matrix}[{int}:]", "{matrix}[::2]", "{vector}[None]",
            "lib.concatenate([{matrix}, {matrix}])[:5]", "{matrix}[:{int}]", "copy({matrix})",
            "lib.stack([{vector}, {vector}])", "{MATRIX}[{MATRIX}[:, 0] > {int}]",
            "({matrix} - {matrix})", "({matrix}[:, :1] * {vector}).clip(-9, 9)",
        ],
        "counts": [
            "({counts} * {counts})", "({counts} + {int})", "({counts} // 3)",
            "({counts} ^ {counts})",
            "({counts} % 7 - ({vector} > 0) * 1)",
        ],
    },
    "limits": {
        "int": ["({wide} % 7)", "({wide} & 3)", "int(2 ** ({int} % 3 - 1) * 2)"],
        "flag": ["({wide} < {wide})", "({wide} == float({wide}))", "({wide} / 3 > {wide})"],
        "wide": [
            "({wide} * 31 + {int})", "({wide} * {wide} & 0xFFFFFFFF)", "({wide} ^ {wide} >> 7)",
            "(({wide} * {wide} + {int}) % 1000000007)", "({wide} << 29 & 0xFFFFFFFFFFFF)",
            "({wide} * 6364136223846793005 % (2**61 - 1))", "({wide} - {wide})", "(-{wide})",
            "(({wide} ^ {int}) * 16777619 % 2**32)", "pow({wide}, {int} % 5, 2**40 + 15)",
            "({wide} * {wide} % {int})", "({wide} % 9999 << {int} % 60)", "({wide} // {int})",
            "(({wide} % 999) ** ({int} % 8))",
        ],
    },
    "draws": {
        "int": [
            "random.randint(-1, {int})", "random.choice({LIST})", "own.randrange(3)",
            "int(own.random() * 4)", "own.getrandbits(2)", "int(random.gauss(0, 2))",
            "int(np.random.randint({int} % 5))", "int(np.random.rand(3).argmax())",
            "int(np.random.randn() * 2)", "int(legacy.choice(3))", "int(legacy.normal(1, 2))",
            "int(rng.integers(-2, {int}))", "int(rng.random() * 4)", "int(rng.normal() * 2)",
            "int(rng.choice(3, p=[0.25, 0.5, 0.25]))", "int(torch.randint(3, ()))",
            "int(torch.rand({int} % 20 + 1).argmax() % 4)", "int(torch.randn(17).argmin() % 4)",
            "int(torch.randn(2, generator=generator).argmax())",
            "int(torch.multinomial(torch.ones(4), 1))",
        ],
        "list": [
            "rng.permutation({int} % 4).tolist()", "np.random.permutation(3).tolist()",
            "torch.randperm({int} % 4).tolist()", "rng.integers(3, size={int} % 3).tolist()",
            "random.sample(range(4), {int} % 3)", "rng.choice(5, 2, replace=False).tolist()",
        ],
    },
}  # fmt: skip
STATEMENTS = {
    "scalars": ["{INT} = {int}", "{INT} += {int}", "{FLAG} = {flag}", "i0, i1 = i1, {int}"],
    "containers": [
        "{LIST} = {list}", "{LIST}.append({int})", "{LIST}[{int}] = {int}", "{INT} = {LIST}.pop()",
        "{MAYBE} = {maybe}", "{BOX} = {box}", "{box}.value += {int}", "{BOXES}.append({box})",
        "{DICT}[{int}] = {int}", "{DICT}.pop({int}, None)", "xs, ys = ys, xs",
        "{ROWS}.append({list})", "{ROWS}[{int}] = {list}", "{list}.append({int})",
    ],
    "tensors": [
        "{VECTOR} = {vector}", "{MATRIX} = {matrix}", "{COUNTS} = {counts}", "v0, v1 = v1, v0",
        "{VECTOR} += copy({vector})", "{VECTOR}[{int}] = {int}",
        "{MATRIX}[{int}] = copy({vector})",
        "{MATRIX}[:, 1] -= {int}", "{VECTOR}[1:] = copy({vector}[:-1])",
        "{VECTORS}.append({vector})",
        "{MATRIX}[{int}:] *= -1", "v0[v0 > {int}] = 0", "{COUNTS}[{int}] += {int}",
    ],
    "limits": ["{WIDE} = {wide}", "{WIDE} = {wide}", "{WIDE} *= {int}", "{WIDE} &= 0xFFFFFFFFFF"],
    "draws": [
        *["{INT} = {int}", "{LIST} = {list}", "{LIST}.append({int})"] * 3, "random.shuffle({LIST})",
        "random.seed({int})", "np.random.seed({int})", "torch.manual_seed({int})",
        "rng = np.random.default_rng({int})", "legacy.seed({int} % 9)",
    ],
}  # fmt: skip


def _random_calls(seed, library):
    chance = random.Random(seed)
    wrap = torch.from_numpy if library == "torch" else np.asarray

    def floats(*shape):
        pool = [*range(-3, 4)] * 6 + ([np.nan, np.inf, -np.inf] if chance.random() < 0.3 else [])
        return wrap(np.array(chance.choices(pool, k=int(np.prod(shape))), "float32").reshape(shape))

    def call(rows):
        counts = chance.choices([0, 1, 2, -5, 9, 2**63 - 1, -(2**63)], k=3)
        items = [chance.randint(-2, 2) for _ in range(rows + 1)]
        numbers = chance.randint(-1, 2), chance.randint(1, 2), chance.random() < 0.5
        return *numbers, items, floats(3), floats(rows, 3), wrap(np.array(counts))

    return [call(rows) for rows in (3, 4, 1, 0, 3, 4)]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        extra = self.random.choice([["containers"], ["tensors"], ["containers", "tensors"]])
        extra += self.random.choice([[], [], ["limits"], ["limits"], ["draws"]])
        self.library, self.features = self.random.choice(["torch", "numpy"]), ["scalars", *extra]
        self.result = ", ".join(RESULTS[feature] for feature in self.features)
        self.names = 0

    def fill(self, template, depth):
        writer = self

        class Fields(dict):
            def __missing__(self, kind):
                if kind.isupper():
                    return writer.random.choice(VARIABLES[kind.lower()])
                return writer.expression(kind, depth)

        return template.format_map(Fields())

    def expression(self, kind, depth):
        rules = [rule for f in self.features for rule in EXPRESSIONS[f].get(kind, ())]
        if depth > 0 and self.random.random() < 0.55:
            return self.fill(self.random.choice(rules), depth - 1)
        if kind == "int" and self.random.random() < 0.45:
            return str(self.random.choice([0, 1, 1, 2, -1]))
        return self.random.choice(VARIABLES[kind])

    def block(self, depth, in_loop):
        return [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3))]

    def statement(self, depth, in_loop):
        if depth <= 0 or self.random.random() < 0.55:
            feature = self.random.choice(self.features[1:] * 2 + ["scalars"])
            return line(self.fill(self.random.choice(STATEMENTS[feature]), 2))
        makers = [self.branch, self.branch, self.loop, self.loop, self.jump, self.attempt]
        return self.random.choice(makers)(depth - 1, in_loop)

    def branch(self, depth, in_loop):
        headers = ["if {flag}:", "elif {flag}:", "else:"]
        chosen = self.random.choice([headers[:1], headers[::2], headers])
        return Statement([(self.fill(h, 2), self.block(depth, in_loop)) for h in chosen])

    def loop(self, depth, in_loop):
        self.names += 1
        count = f"count{self.names}"
        headers = [
            "for {INT} in range({int} % 4):",
            "for _ in range(3):",
            "for {INT} in halves({int} % 5):",
        ]
        if "containers" in self.features:
            headers += ["for i1, i2 in enumerate({list}[:3]):", "for {BOX} in {BOXES}[-2:]:"]
        if "tensors" in self.features:
            headers.append("for {VECTOR} in {matrix}[:3]:")
        body = self.block(depth, True)
        otherwise = [("else:", self.block(0, in_loop))] * (self.random.random() < 0.2)
        if self.random.random() < 0.75:
            return Statement([(self.fill(self.random.choice(headers), 1), body), *otherwise])
        header = self.fill(f"while ({count} := {count} + 1) < 4 and {{flag}}:", 1)
        return Statement([(f"{count} = 0", []), (header, body), *otherwise])

    def jump(self, depth, in_loop):
        jumps = [
            "raise Stop({int})",
            f"return {self.result}",
            *["break", "continue"] * 2 * in_loop,
        ]
        return Statement(
            [(self.fill("if {flag}:", 2), [line(self.fill(self.random.choice(jumps), 1))])]
        )

    def attempt(self, depth, in_loop):
        classes = ["(IndexError, ZeroDivisionError)", "Stop", "(OverflowError, ValueError)"]
        if self.random.random() < 0.15:
            header = f"with contextlib.suppress({self.random.choice([*classes, 'Exception'])}):"
            return Statement([(header, self.block(depth, in_loop))])
        caught = self.random.sample(classes, self.random.randint(0, 2))
        clauses = ["try:", *(f"except {cls}:" for cls in caught)]
        clauses += self.random.choice(
            [["except Exception:"], ["finally:"], ["except Exception:", "else:", "finally:"]]
        )
        return Statement([(c, self.block(depth if c == "try:" else 0, in_loop)) for c in clauses])


def random_program(seed):
    """One that returns for an example, since a program that always raises is refused."""
    writer = _Writer(seed)
    head, calls = library_head(writer.library) + PRELUDE, _random_calls(seed, writer.library)
    draws = "draws" in writer.features
    start = START + START_OF_DRAWS * draws
    while True:
        body = [writer.statement(3, False) for _ in range(writer.random.randint(3, 6))]
        program = Program(head, PARAMETERS, start, body, writer.result, calls, draws)
        if not all(isinstance(result, Exception) for result in program.results()[:2]):
            return program
