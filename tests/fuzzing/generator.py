"""Writes random Python programs: nested control flow over numbers, containers and tensors.

Floats stay small whole numbers, NaN or infinite, so no result depends on rounding.
"""

import random
from dataclasses import dataclass, field

PRELUDE = """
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
}
PARAMETERS = "i0, i1, flag, xs, v0, m0, counts"
START = [
    "i2, maybe, ys, table = 2, None, [1, 2], {1: 5}",
    "b0, b1, boxes, saved = Box(i0), Box(3), [Box(1), Box(2)], [v0 * 2, -v0]",
    "rows = [[0, 1], [2, 3], ys]",
    "v1, m1 = v0 + 1, m0 * 2",
]
RESULTS = {
    "scalars": "i0, i1, i2, flag",
    "tensors": "v0, v1, m0, m1, counts, saved",
    "containers": "maybe, xs, ys, rows, table, b0.value, b1.value, [b.value for b in boxes]",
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
}  # fmt: skip


@dataclass
class Statement:
    """A line, or a header with a body for itself and for each clause that follows it."""

    clauses: list[tuple[str, list["Statement"]]] = field(default_factory=list)

    def lines(self, depth):
        for header, body in self.clauses:
            yield "    " * depth + header
            if header.endswith(":") and not body:
                yield "    " * (depth + 1) + "pass"
            for statement in body:
                yield from statement.lines(depth + 1)


def _line(text):
    return Statement([(text, [])])


@dataclass
class Program:
    library: str
    features: list[str]
    body: list[Statement]

    @property
    def result(self):
        return ", ".join(RESULTS[feature] for feature in self.features)

    def source(self):
        clone = "x.clone()" if self.library == "torch" else "x.copy()"
        head = [f"import {self.library} as lib", PRELUDE, f"def copy(x):\n    return {clone}\n"]
        body = [*map(_line, START), *self.body, _line(f"return {self.result}")]
        return "\n".join([*head, *Statement([(f"def program({PARAMETERS}):", body)]).lines(0), ""])


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        extra = self.random.choice([["containers"], ["tensors"], ["containers", "tensors"]])
        self.program = Program(self.random.choice(["torch", "numpy"]), ["scalars", *extra], [])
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
        rules = [rule for f in self.program.features for rule in EXPRESSIONS[f].get(kind, ())]
        if depth > 0 and self.random.random() < 0.55:
            return self.fill(self.random.choice(rules), depth - 1)
        if kind == "int" and self.random.random() < 0.45:
            return str(self.random.choice([0, 1, 1, 2, -1]))
        return self.random.choice(VARIABLES[kind])

    def block(self, depth, in_loop):
        return [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3))]

    def statement(self, depth, in_loop):
        if depth <= 0 or self.random.random() < 0.55:
            feature = self.random.choice(self.program.features[1:] * 2 + ["scalars"])
            return _line(self.fill(self.random.choice(STATEMENTS[feature]), 2))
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
        if "containers" in self.program.features:
            headers += ["for i1, i2 in enumerate({list}[:3]):", "for {BOX} in {BOXES}[-2:]:"]
        if "tensors" in self.program.features:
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
            f"return {self.program.result}",
            *["break", "continue"] * 2 * in_loop,
        ]
        return Statement(
            [(self.fill("if {flag}:", 2), [_line(self.fill(self.random.choice(jumps), 1))])]
        )

    def attempt(self, depth, in_loop):
        handlers = ["except (IndexError, ZeroDivisionError):", "except Stop:", "except Exception:"]
        clauses = ["try:", *self.random.sample(handlers[:2], self.random.randint(0, 2))]
        clauses += self.random.choice(
            [handlers[2:], ["finally:"], [handlers[2], "else:", "finally:"]]
        )
        return Statement([(c, self.block(depth if c == "try:" else 0, in_loop)) for c in clauses])


def random_program(seed):
    writer = _Writer(seed)
    writer.program.body = [writer.statement(3, False) for _ in range(writer.random.randint(3, 6))]
    return writer.program
