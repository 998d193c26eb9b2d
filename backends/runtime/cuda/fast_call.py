"""The fast path on a GPU, for arguments and results that are PyTorch's tensors there, or numbers.

As on the processor, it is one Python function with no loops, written for the signature. Only
numbers go from the signature into the text.
"""

import struct
import sys
from array import array
from collections.abc import Sequence
from typing import Any

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import CONSTANT_OWNER, UNCOUNTED_OWNER, WORD
from tensorscript.backends.runtime.call_source import CLASSES, CODES, listed, row_layout
from tensorscript.backends.runtime.cuda import new_tensors, plans
from tensorscript.backends.runtime.cuda.abi import Device
from tensorscript.backends.runtime.cuda.frames import DeviceContext
from tensorscript.backends.runtime.cuda.runner import CudaRunner
from tensorscript.backends.runtime.fast_call import decline, with_keywords
from tensorscript.backends.runtime.shared_outputs import OwnedWeight
from tensorscript.ir.dtypes import STORED, numpy_dtype
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.placement import Place
from tensorscript.ir.signature.schema import Call, Signature

_TEMPLATE = """\
def call(args, kwargs):
    try:
        [{arguments}] = args
        if {wrong_types}:
            raise ValueError
        {measurements}
        if {wrong_sizes}:
            raise ValueError
        row = pack({words}) + weight_words
    except (ValueError, RuntimeError, struct_error):
        row = None
    if row is None:
        return otherwise(args, kwargs)
    stream = raw_stream(index)
    try:
        frame = idle_on[stream].pop()
    except (KeyError, IndexError):
        frame = runner.take_frame(stream)
    address, values, state = frame.address, frame.values, frame.state
    try:
        if state.returned:
            state.hand_in_returned()
        state.words[ALLOWS_TF32] = allows_tf32()
        BYTES[values : values + len(row)] = row
        if status := start(address, getrecursionlimit()):
            raise failure(runner, status, frame)
        words = unpack(BYTES, values)
        return {result}
    finally:
        finish(address)
        idle_on[stream].append(frame)
        {afterwards}
"""


def _failure(runner: CudaRunner, status: int, frame: DeviceContext) -> BaseException:
    with runner.gpu.current():
        return runner.device_failure(status, frame, runner.crossing(frame, []))


def _is_plain(spec: specs.Spec) -> bool:
    if isinstance(spec, specs.Tensor):
        return spec.kind == "torch" and spec.dtype in STORED
    return spec in CODES


def _results_of(signature: Signature) -> tuple[list[specs.Spec], bool]:
    """Each result, and whether they are a tuple."""
    result = signature.result
    if isinstance(result, specs.Tuple) and result.cls == TUPLE:
        return list(result.items), True
    return [] if result == specs.NONE else [result], False


def _has_plain_calls(runner: CudaRunner, signature: Signature) -> bool:
    metadata, given = runner.code.metadata, [it.spec for it in signature.parameters]
    leaves = [spec for spec in given if not isinstance(spec, specs.Constant)]
    needs_more = (
        signature.contiguous,
        signature.gradient_free,
        signature.gradient_needed,
        signature.sets_requires_grad,
        signature.sets_grad_mode,
        signature.absent_attributes,
        signature.state.keys,
        signature.views,
        Place.HOST in runner.result_places,
    )
    return (
        not any(needs_more)
        and metadata["has_own_results"]
        and all(back is None or back < len(leaves) for back in metadata["passed_back"])
        and all(it.kind.startswith("POSITIONAL") for it in signature.parameters)
        and all(map(_is_plain, [*leaves, *_results_of(signature)[0]]))
        and any(isinstance(spec, specs.Tensor) for spec in leaves)
    )


class _Source:
    """The pieces of `_TEMPLATE`, and the objects that they name."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.names: dict[str, object] = {}
        self.wrong_types, self.wrong_sizes = ["kwargs"], ["False"]
        self.measurements: list[str] = []
        self.words: list[str] = []
        self.tracked: list[str] = []
        self._named_sizes: dict[str, str] = {}

    def name(self, value: object) -> str:
        self.names[name := f"constant{len(self.names)}"] = value
        return name

    def add_input(self, x: str, spec: specs.Spec) -> None:
        if isinstance(spec, specs.Constant):
            self.wrong_types.append(f"{x} is not {self.name(spec.value)}")
        elif isinstance(spec, specs.Tensor):
            self._add_tensor(x, spec)
        else:
            self.wrong_types.append(f"type({x}) is not {self.name(CLASSES[spec])}")
            self.words.append(x)

    def _add_tensor(self, x: str, spec: specs.Tensor) -> None:
        self.wrong_types += [
            f"type({x}) is not {self.name(self.torch.Tensor)}",
            f"{x}.dtype is not {self.name(getattr(self.torch, spec.dtype))}",
            f"not {x}.is_cuda or {x}.get_device() != index or {x}.is_neg()",
            f"not ({x}_address := {x}.data_ptr())",
        ]
        self.tracked.append(f"{x}.requires_grad")
        sizes = [f"{x}_size{axis}" for axis in range(len(spec.dims))]
        strides = [f"{x}_stride{axis}" for axis in range(len(spec.dims))]
        self.measurements += [
            f"[{listed(sizes)}] = {x}.shape",
            f"[{listed(strides)}] = {x}.stride()",
        ]
        for size, dim in zip(sizes, spec.dims, strict=True):
            wanted = self._named_sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            if isinstance(wanted, int | str) and wanted != size:
                self.wrong_sizes.append(f"{size} != {wanted}")
        self.words += [f"{UNCOUNTED_OWNER}", f"{x}_address", *sizes, *strides]

    def decoded(self, spec: specs.Spec, start: int) -> str:
        if not isinstance(spec, specs.Tensor):
            return f"words[{start}] != 0" if spec == specs.BOOL else f"words[{start}]"
        end, dtype = start + 2 + 2 * len(spec.dims), self.name(numpy_dtype(spec.dtype))
        return f"new_tensor(state, {dtype}, words[{start}:{end}])"


def direct_call(
    runner: CudaRunner, signature: Signature, weights: Sequence[OwnedWeight], otherwise: Call
) -> Call:
    """A function that hands on the calls that it does not take. The `weights` are on the GPU."""
    torch = sys.modules.get("torch")
    raw_stream = getattr(torch and torch._C, "_cuda_getCurrentRawStream", None)
    if torch is None or raw_stream is None or not _has_plain_calls(runner, signature):
        return otherwise
    source, given = _Source(torch), [it.spec for it in signature.parameters]
    arguments = [f"x{at}" for at in range(len(given))]
    for x, spec in zip(arguments, given, strict=True):
        source.add_input(x, spec)
    inputs = [at for at, spec in enumerate(given) if not isinstance(spec, specs.Constant)]
    is_tracked = signature.needs_no_grad or any(it.requires_grad for _, it in weights)
    tracked = " or ".join([f"{is_tracked}", *source.tracked])
    source.wrong_types.append(f"({source.name(torch.is_grad_enabled)}() and ({tracked}))")
    results, is_tuple = _results_of(signature)
    decoded = [
        source.decoded(spec, row_layout(results[:n]).size // WORD)
        if back is None
        else arguments[inputs[back]]
        for n, (spec, back) in enumerate(
            zip(results, runner.code.metadata["passed_back"], strict=True)
        )
    ]
    written = listed([arguments[inputs[position]] for position in signature.written])
    text = _TEMPLATE.format(
        arguments=listed(arguments),
        wrong_types=" or ".join(source.wrong_types),
        measurements="; ".join(source.measurements),
        wrong_sizes=" or ".join(source.wrong_sizes),
        words=listed(source.words),
        result=f"({listed(decoded)})" if is_tuple else [*decoded, "None"][0],
        afterwards=written and f"{source.name(torch._C._increment_version)}(({written}))",
    )
    weight_words = array("q")
    for it, _ in weights:
        steps = [stride // it.itemsize for stride in it.strides]
        weight_words.extend([CONSTANT_OWNER, memory.address_of(it), *it.shape, *steps])
    names: dict[str, Any] = source.names | {
        "ALLOWS_TF32": int(Device.ALLOWS_TF32),
        "BYTES": memory.BYTES,
        "allows_tf32": plans.allows_tf32,
        "failure": _failure,
        "finish": runner.finish,
        "getrecursionlimit": sys.getrecursionlimit,
        "idle_on": runner.idle_on,
        "index": runner.gpu.index,
        "new_tensor": new_tensors.new_tensor,
        "pack": row_layout([given[at] for at in inputs]).pack,
        "raw_stream": raw_stream,
        "runner": runner,
        "start": runner.start,
        "struct_error": struct.error,
        "unpack": row_layout(results).unpack_from,
        "weight_words": weight_words.tobytes(),
        "weights": weights,
    }
    code = compile(text, "<call of code on a GPU>", "exec")

    def handing_on_to(other: Call) -> Call:
        exec(code, own := names | {"otherwise": other})
        # Left among its own globals, it would keep the runner alive until a collection.
        call: Call = own.pop("call")
        return call

    return handing_on_to(with_keywords(signature, handing_on_to(decline), otherwise))
