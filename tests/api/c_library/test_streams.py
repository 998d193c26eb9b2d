"""A method that returns a generator, called from C."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from c_programs import build_caller, needs_c, run

import tensorscript as ts

pytestmark = [pytest.mark.slow, needs_c]


class Source:
    def __init__(self):
        self.level, self.closed = np.zeros(4000), 0

    def follow(self, step, n):
        if n < 0:
            raise ValueError(f"cannot take {n} steps")
        # The state drops these while the stream still holds them.
        seen = [self.level]
        try:
            for _ in range(n):
                self.level = self.level + step.sum()
                seen.append(self.level)
                yield seen[0] + seen[-2] + self.level
        finally:
            self.closed += 1
        return float(sum(it[0] for it in seen))

    def reset(self):
        self.level = np.ones(4000)
        return self.closed

    def words(self, prefix, n):
        return (prefix + str(i % 7) for i in range(n))


def expected_lines():
    def show(stream):
        try:
            item = next(stream)
        except StopIteration as end:
            returned.extend([end.value] if end.value else [])
            return "end"
        return f"{item[0]} {item[-1]}"

    source, step, returned = Source(), np.array([1.0, 2.0]), []
    first, second = source.follow(step, 3), source.follow(step, 9)
    lines = [show(first), show(second)]
    step[0] = 10
    source.reset()
    lines += [*(show(first) for _ in range(4)), show(second), f"returned {returned[0]}"]
    second.close()
    lines += ["ValueError: cannot take -1 steps", "end", "end", f"closed {source.reset()}"]
    total = sum(ord(word[2]) for word in source.words("ab", 50))
    return [*lines, f"{total} {total} {total}", show(source.follow(step, 2))]


def _caller(folder, target, compiler="cc"):
    methods = {"follow": [(np.ones(n), 1) for n in (2, 3)], "reset": [()], "words": [("a", 1)]}
    ts.compile(Source(), methods=methods, target=target).save_library(folder / "source")
    return build_caller(Path(__file__).with_name("streams.c"), folder / "source", compiler)


def test_streams_take_turns_with_the_state_and_leak_nothing(tmp_path):
    # Valgrind cannot run AVX-512.
    caller = _caller(tmp_path, "x86-64-v2" if platform.machine() == "x86_64" else "cpu")
    # The search of a stream's stack reads words that were never written. What the C library keeps
    # for the pool's workers counts as possibly lost.
    checker = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"]
    checker += ["--undef-value-errors=no", "--errors-for-leak-kinds=definite,indirect"]
    done = run(*(checker if shutil.which("valgrind") else []), caller)
    assert done.stdout.splitlines() == expected_lines()


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
def test_aarch64_switches_stacks_too(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    caller = _caller(tmp_path, "aarch64", "aarch64-linux-gnu-gcc")
    done = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", caller)
    assert done.stdout.splitlines() == expected_lines()


def test_a_result_that_is_only_sometimes_a_generator_is_refused(tmp_path):
    def program(n):
        return iter(range(n)) if n else 0

    with pytest.raises(ts.CompileError, match="on only some calls"):
        ts.compile(program, [(1,)]).save_library(tmp_path / "either")
