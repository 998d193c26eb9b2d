"""Arguments come from any producer of DLPack, in any layout, with no copy."""

import io

import numpy as np
import pytest
import torch
import tvm_ffi
from api_programs import halve_until
from numpy.testing import assert_equal

import tensorscript as ts

LAYOUTS = {
    "strided": lambda x: x[::3],
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[5:6], 7),
    "unaligned and read-only": lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float64, offset=1),
}


class Producer:
    """An array of a library that tensorscript has never heard of."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def double_in_place(x):
    x *= 2
    return x[1:]


def look_up(table, rows, sorted_values, wanted):
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_values[middle] < wanted else (low, middle)
    return table[rows], table[3].sum(), low


def is_tensor(x):
    return isinstance(x, torch.Tensor)


def reloaded(fast):
    file = io.BytesIO()
    fast.save(file)
    return ts.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("producer", [np.asarray, Producer])
def test_an_input_may_have_any_layout(halving, layout, producer):
    x = layout(np.arange(40.0))
    assert_equal(halving(producer(x), 0.5), halve_until(x, 0.5))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_the_program_writes_and_returns_the_producers_own_memory(kind):
    fast = reloaded(ts.compile(double_in_place, [(kind(np.ones(n)),) for n in (2, 3)]))
    for producer in (Producer, tvm_ffi.from_dlpack, torch.from_numpy, np.asarray):
        x = np.ones(8)
        result = fast(producer(x[::2]))
        assert_equal(x, [2, 1] * 4)
        assert np.shares_memory(np.asarray(result), x)
    with pytest.raises(ValueError, match="read-only"):
        fast(Producer(np.frombuffer(bytes(16))))


class CopyingProducer(Producer):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("only a copy can be exported")
        return super().__dlpack__(copy=True, **options)


class UnversionedProducer(Producer):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


@pytest.mark.parametrize("producer", [CopyingProducer, UnversionedProducer])
def test_memory_that_may_be_a_copy_is_only_read(halving, producer):
    x = np.arange(4.0)
    assert_equal(halving(producer(x), 0.5), halve_until(x, 0.5))
    with pytest.raises(ValueError, match="read-only"):
        ts.compile(double_in_place, [(x,)])(producer(x))


def test_an_argument_too_large_to_copy_is_read_where_it_lies():
    examples = [(np.ones((n, n)), np.zeros(n, int), np.ones(n), 1.0) for n in (4, 5)]
    table = np.broadcast_to(np.arange(6.0)[::-2], (2**44, 3))
    arguments = table, np.array([0, -1]), np.broadcast_to(1.0, 2**45), 2.0
    assert_equal(ts.compile(look_up, examples)(*arguments), look_up(*arguments))


def test_a_union_takes_the_option_of_the_values_own_kind():
    fast = reloaded(ts.compile(is_tensor, [(torch.ones(2),), (np.ones(2, np.float32),)]))
    assert [fast(torch.ones(2)), fast(np.ones(2, np.float32))] == [True, False]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones(4, np.dtype(np.float64).newbyteorder()), "[<>]f8"),
        (Producer(np.ones(4, np.dtype(np.float64).newbyteorder())), "byte order"),
        (Producer(np.ones(4, np.float32)), r"but got ndarray\[float32"),
        (np.ma.ones(4), "MaskedArray"),
        (torch.ones(4, dtype=torch.float64), "but got Tensor"),
    ],
)
def test_what_would_be_misread_is_refused(halving, value, message):
    with pytest.raises(ts.ArgumentError, match=f"'x'.*{message}"):
        halving(value, 0.5)
