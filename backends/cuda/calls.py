"""Calls NVIDIA's driver from a host program, through the pointers in `abi.Device`."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.backends.native import tir
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.runtime.abi import Context, Status
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import Device


def device_of(context: tir.Pointer) -> tir.Pointer:
    return words_at(context[Context.DEVICE])


def address_of(context: tir.Pointer, function: str) -> tir.Value:
    return device_of(context)[Device.FUNCTIONS + abi.DRIVER_FUNCTIONS.index(function)]


def call_at(address: tir.Value, *arguments: tir.Index) -> tir.Value:
    """Call a function of NVIDIA's, and give its error's number.

    Each argument is a word, since C passes a narrower integer as the low part of one.
    """
    number: tir.Value = tir.call_address(address, "int32", *arguments)
    return number.cast("int64")


def call(context: tir.Pointer, function: str, *arguments: tir.Index) -> tir.Value:
    return call_at(address_of(context, function), *arguments)


@tir.routine([WORDS, "int64"], ["bool"])
def succeeded(context: tir.Pointer, number: tir.Value) -> tir.Value:
    """Whether an error's number is 0. Any other sets the status."""
    with tir.if_(number != 0, likely=False):
        device_of(context)[Device.ERROR] = number
        is_full = number == abi.OUT_OF_MEMORY
        context[Context.STATUS] = tir.select(is_full, Status.OUT_OF_MEMORY, Status.STOPPED)
    return number == 0


@contextmanager
def current(context: tir.Pointer) -> Iterator[None]:
    """A block in which the GPU's context is current. Nothing may return from within it."""
    found, wanted = tir.stack("int64", 1), device_of(context)[Device.CONTEXT]
    found[0] = 0
    call(context, "cuCtxGetCurrent", found.address)
    is_other = found[0] != wanted
    with tir.if_(is_other, likely=False):
        call(context, "cuCtxPushCurrent_v2", wanted)
    yield
    with tir.if_(is_other, likely=False):
        call(context, "cuCtxPopCurrent_v2", found.address)


@tir.routine([WORDS, "int64"], ["int64"])
def hash_of(words: tir.Pointer, count: tir.Value) -> tir.Value:
    mixed = tir.Variable(count)
    with tir.loop(0, count) as at:
        product = tir.wrapping("mul", mixed.get() ^ words[at], 0x2545F4914F6CDD1D)
        mixed.set(product ^ product >> 29)
    return mixed.get()
