"""Generator functions, each with a use of it whose outcome must be the same when it is compiled."""

import collections
import contextlib
import dataclasses
import gc
import itertools
from collections.abc import Generator

import numpy as np
import torch

import tensorscript as ts

CASES = {}


def case(*example, use=None):
    """`use` takes the function, plain or compiled, and gives what it has observed."""

    def register(function):
        CASES[function.__name__] = function, example, use or (lambda f: drained(f(*example)))
        return function

    return register


def plain(value):
    """A copy that can be compared with `==`, and that keeps the types."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return type(value).__name__, str(value.dtype), value.tolist()
    if isinstance(value, list | tuple | collections.deque):
        return type(value).__name__, [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return plain(vars(value)) if dataclasses.is_dataclass(value) else (type(value), value)


def outcome(action):
    try:
        return plain(action())
    except Exception as error:
        return type(error), plain(error.args)


def drained(generator):
    """Each item as it was when it came, and then how the generator ended."""
    found = []
    while True:
        try:
            found.append(plain(next(generator)))
        except Exception as error:
            return found, type(error), plain(error.args), outcome(lambda: next(generator))


@case(5)
def counts(n):
    total = 0
    for i in range(n):
        total += i
        yield i * i
    return total, "done"


@case(3)
def mixes_types(n):
    yield None
    for i in range(n):
        yield i if i % 2 else f"<{i}>"
    yield {"last": 1.5, "array": np.arange(n)}


@case(0, use=lambda f: [plain(list(itertools.islice(f(3), 4))), drained(f(-1))])
def is_endless(start):
    if start < 0:
        raise ValueError(f"{start} is negative")
    while True:
        yield start
        start += 2


def _is_lazy(f):
    log = [0]
    generator = f(log, 4)
    seen = [log.copy(), outcome(lambda: f(log, -1) and None), log.copy()]
    return [*seen, next(generator), log.copy(), drained(generator), log]


@case([0], 4, use=_is_lazy)
def returns_an_expression(log, n):
    log.append(n)
    if n < 0:
        raise KeyError(n)
    return (12 // (2 - i) + len(log) for i in range(n))


@case(3, True, use=lambda f: [drained(f(3, True)), plain(f(3, False))])
def streams_on_request(n, stream):
    if stream:
        return map(float, range(n))
    return [i + 0.5 for i in range(n)]


class Span:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, kind, error, trace):
        self.log.append("exit" if kind is None else kind.__name__)


@contextlib.contextmanager
def noting(log):
    try:
        yield
    finally:
        log.append("noted")


def _stops_in_each_way(f):
    logs = []
    for taken, how in itertools.product((0, 1, 2, 9), ("close", "drop")):
        logs.append(log := [""])
        generator = f(log, 3)
        log.append(str(list(itertools.islice(generator, taken))))
        if how == "close":
            log.append(str(outcome(generator.close)))
        del generator
        log.append("end")
    logs.append(log := [""])
    gc.collect(1)  # so that no collection comes too early, and makes the cycle old
    cycle = [f(log, 3)]
    cycle += next(cycle[0]), cycle
    del cycle
    gc.collect(1)
    return logs


@case([""], 3, use=_stops_in_each_way)
def cleans_up(log, n):
    try:
        with Span(log), noting(log):
            yield -1
        for i in range(n):
            try:
                yield 6 // (1 - i)
            except ZeroDivisionError:
                yield 0
    finally:
        log.append("finally")


def _inner(log, n):
    try:
        with Span(log):
            yield from range(n)
    except GeneratorExit:
        log.append("swallowed")
    return n


@case([""], 3, use=_stops_in_each_way)
def delegates(log, n):
    log.append(f"got {(yield from _inner(log, n))}")


def _notes_any_error(log):
    try:
        yield 7
    except BaseException as error:
        log.append(type(error).__name__)
        raise


def _guarded(log, n):
    try:
        yield from range(n)
    finally:
        log.append("inner")


@case([""], 3, use=_stops_in_each_way)
def wraps_a_generator_that_cleans_up(log, n):
    for i, item in enumerate(_guarded(log, n + 5)):
        if i == n:
            break
        yield item * 2
    log.append(f"after {next(_notes_any_error(log))}")
    yield from (-item for item in _guarded(log, n))


@case([""], 3, use=_stops_in_each_way)
def ignores_closing(log, n):
    try:
        yield n
    except GeneratorExit:
        log.append("ignored")
    if log[-1] != "ignored":
        yield n + 1


def _throws(f):
    generator = f(log := [""], 3)
    return next(generator), outcome(lambda: generator.throw(KeyError(1))), log, drained(generator)


@case([""], 3, use=_throws)
def has_a_finally(log, n):
    yield from _guarded(log, n)


def _sends(f):
    generator = f(np.ones(2))
    early = outcome(lambda: generator.send(np.ones(2)))
    given = np.array([2.0, 3.0])
    seen = [early, plain(next(generator)), plain(generator.send(given))]
    given += 10
    return seen, plain(generator.send(np.zeros(2))), drained(generator)


@case(np.ones(2), use=_sends)
def accumulates(first) -> Generator[np.ndarray, np.ndarray | None, int]:
    kept = [first]
    while (more := (yield sum(kept, first * 0))) is not None:
        kept.append(more)
    return len(kept)


def _writes_into_items(f):
    generator = f(torch.zeros(3))
    first, view = next(generator), next(generator)
    first[0] = 100
    second = next(generator)
    return first is second, plain([first, view, second]), drained(generator), plain(first)


@case(torch.zeros(3), use=_writes_into_items)
def reuses_a_buffer(x):
    buffer = x + 1
    for _ in range(2):
        buffer += 1
        yield buffer
        yield buffer[1:]
    return buffer.sum().item()


@case(torch.ones(2), use=lambda f: [plain(list(f(torch.ones(2)))), _clears_items(f)])
def makes_new_tensors(x):
    history, joined = [], x[:0]
    for i in range(40):
        history.append(x * i)
        joined = torch.cat([joined, x[:1] * i])
        yield history[-1]
        yield torch.tensor([1.0, 2.0])
        yield joined
    yield torch.stack(history).sum(0) + joined.sum()


def _clears_items(f):
    return [(plain(item), item.mul_(0.5) is None) for item in f(torch.ones(2))]


def _edits_arguments(f):
    x, queue, table = np.arange(6.0)[::2], [1, 2], {1: 1.0}
    generator = f(x, queue, table)
    x[0] = 7
    seen = [next(generator)]
    x *= 2
    queue += [3, 4, 5]
    table[2] = 5.0
    seen += [next(generator), next(generator)]
    del queue[3:], table[1]
    return plain(seen), drained(generator), plain([x, queue, table])


@case(np.ones(3), [1], {1: 1.0}, use=_edits_arguments)
def reads_arguments_late(x, queue, table):
    for key in queue:
        yield float(x.sum()) + table.get(key, -1.0) + len(table)
        x[1] += key
        table[-key] = 0.0


def _edits_a_strided_matrix(f):
    matrix = np.arange(18.0).reshape(6, 3)[::2].T
    return [(plain(it), matrix.__iadd__(1) is None) for it in f(matrix, 3)]


@case(np.ones((3, 3)), 1, use=_edits_a_strided_matrix)
def multiplies_by_an_argument(matrix, n):
    row = matrix[1]
    for _ in range(n):
        yield matrix @ matrix + row


@dataclasses.dataclass
class Request:
    name: str
    is_cancelled: bool = False
    served: int = 0


def _cancels(f):
    request, waiting = Request("a"), collections.deque([1, 2])
    generator = f(request, waiting)
    seen = [next(generator), request.served, list(waiting)]
    request.name = "other"
    waiting.append(3)
    seen += [next(generator), next(generator), list(waiting)]
    request.is_cancelled = True
    waiting.append(4)
    return seen, drained(generator), plain(request)


@case(Request("a"), collections.deque([1]), use=_cancels)
def serves(request, waiting):
    while waiting and not request.is_cancelled:
        request.served += 1
        yield f"{request.name} {waiting.popleft()}"


def _edits_containers(f):
    generator = f(3)
    tokens, record, table = next(generator)
    tokens.append(50)
    record.served += 10
    table["seen"] += 100
    again = next(generator)
    same = [a is b for a, b in zip(again, (tokens, record, table), strict=True)]
    return same, drained(generator), plain([tokens, record, table])


@case(3, use=_edits_containers)
def yields_its_own_containers(n):
    tokens, record, table = [], Request("r"), {"seen": 0}
    for i in range(n):
        tokens.append(i + record.served + table["seen"])
        yield tokens, record, table
    return len(tokens)


def _draws_between(f):
    torch.manual_seed(1)
    generator, other = f(rng := np.random.default_rng(2), 3), f(rng, 2)
    steps = (generator, other, generator, other, generator)
    return [(next(it), rng.random(), torch.rand(()).item()) for it in steps]


@case(np.random.default_rng(0), 3, use=_draws_between)
def draws(rng, n):
    for _ in range(n):
        yield rng.random(), torch.rand(()).item()


def _modes(f):
    x = torch.ones(2, requires_grad=True)

    def settings():
        found = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return *found, torch.is_autocast_enabled("cpu")

    return [(it.requires_grad, it.dtype, settings()) for it in f(x)], settings()


@case(torch.ones(2), use=_modes)
def yields_without_gradients(x):
    yield x.detach() * 2
    with torch.no_grad():
        yield x * 2
    with torch.inference_mode(), torch.autocast("cpu"):
        yield x[None] @ x[:, None]


def _interleaves(f):
    seen = []
    for is_whole in True, False:
        with torch.enable_grad():
            first, second = f(torch.ones(2), 1, is_whole), f(torch.ones(2), 3, is_whole)
            for stream in first, second, first, second, second, second:
                seen.append((next(stream, None), torch.is_grad_enabled()))
    return seen


@case(torch.ones(2), 1, True, use=_interleaves)
def shares_the_gradient_mode(x, n, is_whole):
    if is_whole:
        with torch.no_grad():
            for i in range(n):
                yield int(x.sum()) + i
        return
    for i in range(n):
        with torch.no_grad():
            yield i


def _needs_an_old_item(f):
    generator = f(torch.ones(2))
    loss = (next(generator) * torch.ones(2, requires_grad=True)).sum()
    next(generator)
    return outcome(loss.backward)[0]


@case(torch.ones(2), use=_needs_an_old_item)
def overwrites_an_item(x):
    yield (buffer := x * 2)
    yield buffer.add_(1) * 2


@case(3, use=lambda f: [drained(f(n)) for n in (1, 3)])
def chooses_a_generator(n):
    def stops_wrongly():
        yield n
        raise StopIteration

    def catches():
        try:
            yield from stops_wrongly()
        except RuntimeError:
            yield -1

    return catches() if n > 2 else (str(i) for i in range(n))


@case(torch.ones(2), use=_modes)
def yields_with_gradients(x):
    yield x * 2


@case(torch.ones(2), use=_modes)
@torch.no_grad()
def is_decorated(x):
    for i in range(2):
        yield x * i


def _turns_complex_items(f):
    generator = f(np.ones(2))
    first = next(generator)
    first *= 1j
    return drained(generator), plain(first)


@case(np.ones(2), use=_turns_complex_items)
def yields_complex_arrays(x):
    z = x + 2j
    for _ in range(2):
        yield z
        z += 1


def _report(log, n, callback):
    try:
        for i in range(n):
            callback(i)
    finally:
        log.append("reported")
    return n


@case([""], 3, use=lambda f: [_stops_in_each_way(f), drained(f([""], 2))])
def turns_a_callback_around(log, n):
    return ts.yielding(lambda put: _report(log, n, lambda i: put(i * 3)))


def _fib(n):
    return n if n < 2 else _fib(n - 1) + _fib(n - 2)


@case(12)
def recurses_and_forks(n):
    future = ts.fork(_fib, n)
    yield _fib(n - 1)
    yield ts.wait(future)
