"""Compares the programs of `programs.py` with Python: `python benchmarks/science/run.py [NAME...]`.

They run on the interpreter, or with `--native` as native code.
"""

import inspect
import sys
import time

import numpy as np
import programs

import tensorscript as ts
from tensorscript.frontend.translate import build_graph


def arguments(size):
    random = np.random.default_rng(size)
    return random.normal(size=size), random.normal(size=size), random.normal(size=(size, 3))


def compare(found, wanted):
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            compare(*pair)
    else:
        assert type(found) is type(wanted), f"a {type(found)} in place of a {type(wanted)}"
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-11, strict=True)


def interpreted(program, examples):
    return ts.Graph.of(build_graph(program, examples))


def verdict(program, is_native):
    examples = [arguments(20), arguments(23)]
    try:
        compiled = ts.compile(program, examples) if is_native else interpreted(program, examples)
        for size in (20, 31):
            compare(compiled(*arguments(size)), program(*arguments(size)))
    except (ts.CompileError, ts.LimitError) as error:
        where = [line for line in str(error).splitlines() if line.startswith("That is in")]
        return f"refused: {str(error).splitlines()[0]} {' '.join(where)}"
    except Exception as error:
        return f"WRONG: {error!r}"
    return "right"


def main():
    names = [it for it in sys.argv[1:] if it != "--native"]
    for name, program in vars(programs).items():
        if inspect.isfunction(program) and (not names or name in names):
            started = time.process_time()
            found = verdict(program, "--native" in sys.argv)
            print(f"{name} ({time.process_time() - started:.1f} s) {found}", flush=True)


if __name__ == "__main__":
    main()
