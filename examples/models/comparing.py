"""What the examples share: compile a program, check it against Python, and time both."""

import statistics
import time

import torch

import tensorscript as ts


def compile_timed(program, examples, **options):
    started, cpu = time.perf_counter(), time.process_time()
    fast = ts.compile(program, examples, **options)
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu
    print(f"compiled in {wall:.0f} s ({cpu:.0f} s of CPU time)")
    return fast


@torch.no_grad()
def compare(title, program, fast, *arguments, rounds=5):
    """Gives the compiled result, which must be Python's."""
    result, wanted = fast(*arguments), program(*arguments)
    if isinstance(wanted, torch.Tensor):
        torch.testing.assert_close(result, wanted, rtol=1e-4, atol=1e-4)
    elif result != wanted:
        raise AssertionError(f"{title}: got {result}, but Python gives {wanted}")
    eager, compiled = (_milliseconds(run, arguments, rounds) for run in (program, fast))
    print(
        f"{title}: matches Python; eager {eager:.1f} ms, compiled {compiled:.1f} ms, "
        f"{eager / compiled:.2f} times as fast"
    )
    return result


def _milliseconds(run, arguments, rounds):
    # The other side's idle threads spin for a moment after their last call.
    time.sleep(0.3)
    times = []
    while len(times) < rounds or sum(times) < 0.5:
        started = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)
