"""Feeds damaged input to our parsers. Each must give a result or one of our errors.

PYTHONPATH=tests:tests/support python -m fuzzing.parsers --count 20000 archive ir pipeline input
"""

import argparse
import functools
import io
import json
import random
import re
import traceback
import warnings
import zipfile
import zlib
from typing import NamedTuple

import numpy as np

import tensorscript as ts
from tensorscript.archive.container import MANIFEST, write_entries
from tensorscript.archive.reader import read_archive
from tensorscript.cli.failures import UsageError
from tensorscript.cli.values import ArrayType, Input
from tensorscript.passes.pipeline import DEFAULT_PIPELINE, OUR_PASSES
from tensorscript.runtime.compiled import Compiled

WEIGHT = np.arange(400.0).reshape(4, 100)
TOKEN = re.compile(r"[%@!^]?[\w.]+|\s+|.", re.DOTALL)
ODD_TOKENS = [
    *["0", "-1", "2", "64", "1e999", "0x", "0xFF", "nan", "true", '""', "\\ff", "9" * 20],
    *'?"\\()[]{}<>,:=%@^#!-\0\ud800é٣²\n',
    *["9" * 5000, "[" * 2000, "(" * 300, "-" * 9000],
]
ODD_VALUES = [None, True, -1, 0, 1, 2**63, 1.5, "", "x", "\0", "../x", [], [-1], [[]], {}, {"": 0}]


class Pair(NamedTuple):
    total: float
    label: str


class Stateful:
    def __init__(self):
        self.seen, self.sums = np.zeros(4), [1.0]

    def __call__(self, x, scale: float | None = None):
        self.seen += x
        self.sums.append(float(x.sum()))
        return Pair((x @ WEIGHT).max() * (scale or 1.0), "done")


def arrays(x, n: int):
    rows = []
    while x.sum() < n:
        x = np.tanh(x[::-1].T @ x) + np.arange(2.0)
        x[0, 1:] = x.argmax()
        rows.append(np.sort(x.reshape(-1)).cumsum()[x.ravel() > 0])
    return np.concatenate(rows), x.astype("int8")[[0, 1]]


def recursive(n: int):
    if n < 0:
        raise ValueError(n, "negative")
    return 1.5 if n == 0 else recursive(n - 1) * n


PROGRAMS = [(Stateful(), (np.ones(4),)), (arrays, (np.ones((2, 2)), 1)), (recursive, (3,))]


@functools.cache
def _texts():
    graphs = [ts.script(program).graph_for(*example) for program, example in PROGRAMS]
    for graph in graphs:
        ts.run_passes(graph, DEFAULT_PIPELINE)
    return [graph.text(locations=graph is graphs[-1]) for graph in graphs]


@functools.cache
def _archive():
    file = io.BytesIO()
    ts.compile(Stateful(), [(np.ones(4),)]).save(file, {"note": b"text"})
    return file.getvalue()


def damaged_text(rng, text):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(tokens) or 1), rng.choice(tokens or [""])
        # A token of the same kind gets past the syntax, to the rules behind it.
        kind = re.escape("".join(tokens[at : at + 1])[:1])
        kind = r"\d" if kind.isdigit() else kind
        alike = rng.choice([token for token in tokens if re.match(kind, token)] or [other])
        choices = [[], [other], [alike], [alike], [alike], [rng.choice(ODD_TOKENS)]]
        tokens[at : at + rng.choice([0, 1, 1, 1, 1, 3])] = rng.choice(choices)
    return "".join(tokens)


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        # The directory at the end, and the headers at the start, are where a reader has choices.
        at = rng.choice([rng.randrange(len(data)), rng.randrange(200), -rng.randrange(1, 500)])
        at %= len(data)
        data[at : at + rng.choice([1, 1, 4])] = rng.choice([b"\xff" * 4, b"\0", rng.randbytes(1)])
    return bytes(data[: rng.choice([None, None, None, rng.randrange(len(data))])])


def damaged_json(rng, data):
    def places(holder):
        keys = range(len(holder)) if isinstance(holder, list) else holder
        for key in keys:
            yield holder, key
            if isinstance(holder[key], list | dict):
                yield from places(holder[key])

    found = list(places(data))
    (holder, key), (source, other) = rng.choice(found), rng.choice(found)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(rng.choice([*ODD_VALUES, *[source[other]] * 4])))
    return data


def _altered_archive(rng):
    """One whose checksums are right, so that the reader goes on to what they cover."""
    with zipfile.ZipFile(io.BytesIO(_archive())) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([MANIFEST] * 12 + list(entries))
    if name == MANIFEST:
        entries[name] = json.dumps(damaged_json(rng, json.loads(entries[name]))).encode()
    else:
        before, entries[name] = entries[name], damaged_bytes(rng, entries[name])
        sums = (str(zlib.crc32(data)).encode() for data in (before, entries[name]))
        entries[MANIFEST] = entries[MANIFEST].replace(*sums)
    file = io.BytesIO()
    write_entries(file, {name: [data] for name, data in entries.items()})
    return file.getvalue()


def archive(rng):
    data = damaged_bytes(rng, _archive()) if rng.random() < 0.3 else _altered_archive(rng)

    def read():
        # Its machine code is never linked: that runs with the user's rights, whatever it is.
        loaded = Compiled(read_archive(io.BytesIO(data)), arrays_for_tensors=True)
        return repr(loaded), dict(loaded.state), [it.graph for it in loaded.methods.values()]

    return f"{len(data)} bytes", read


def ir(rng):
    text = damaged_text(rng, rng.choice(_texts()))

    def read():
        graph = ts.Graph.parse(text)
        ts.run_passes(graph, DEFAULT_PIPELINE, verify=False)
        return str(graph), str(graph.schema)

    return text, read


def pipeline(rng):
    options = [
        "ts-shapes{symbols=false}",
        'ts-inline{keep="softmax",a}',
        "ts-canonicalize{rounds=2}",
    ]
    names = [name for name in (*OUR_PASSES, "cse", "dce") if name != "ts-alias"]
    text = damaged_text(rng, ",".join([rng.choice(options), rng.choice(names)]))
    graph = ts.Graph.parse(_texts()[-1])
    return text, lambda: ts.run_passes(graph, text)


def input_specification(rng):
    usual = ["float32[n,4]", "torch:int64[n=3, ?]", "bool[]", "0.5", "[1, (2, 'a'), {3: None}]"]
    text = damaged_text(rng, rng.choice(usual))

    def read():
        found = Input.parse(text)
        is_type = isinstance(found.value, ArrayType)
        return found.value.sample(found.given_sizes, 1, 0) if is_type else found.value

    return text, read


PARSERS = {"archive": archive, "ir": ir, "pipeline": pipeline, "input": input_specification}


def answer(name, seed):
    """Whether the parser took the input. Any exception but one of ours is let through."""
    shown, read = PARSERS[name](random.Random(seed))
    try:
        with warnings.catch_warnings(action="ignore"):
            read()
    except (ts.Error, UsageError) as error:
        assert str(error)
        return False
    except Exception as error:
        error.add_note(f"{name} with the seed {seed}: {shown!r:.200}")
        raise
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="+", choices=PARSERS)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    options, faults = parser.parse_args(), set()
    for name in options.parsers:
        counts = {True: 0, False: 0, None: 0}
        for seed in range(options.start, options.start + options.count):
            try:
                counts[answer(name, seed)] += 1
            except Exception as error:
                counts[None] += 1
                frames = traceback.extract_tb(error.__traceback__)
                ours = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                if (place := (ours.filename, ours.lineno, type(error))) not in faults:
                    faults.add(place)
                    print(f"{name} {seed}: {error!r:.150} at {ours.filename}:{ours.lineno}")
        print(f"{name}: {counts[True]} read, {counts[False]} refused, {counts[None]} faults")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
