"""Writes the Python source of the fast path's function, for one signature.

Only numbers go from the signature into the text.
"""

import functools
import marshal
import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import CONSTANT_OWNER, UNCOUNTED_OWNER, WORD
from tensorscript.backends.runtime.encoding import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.fast_path.shared_outputs import ParkedState, SharedOutputs
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.dtypes import DTYPES
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Signature

CODES: dict[specs.Spec, str] = {specs.BOOL: "q", specs.INT: "q", specs.FLOAT: "d"}
CLASSES: dict[specs.Spec, type] = {spec: cls for cls, spec in specs.SCALARS.items()}

# The state's values follow the arguments. Each entry that the program assigns is a cell: a list
# of one item, which lies in `cells` during the call. A state with `parking` keeps those words
# between calls, and the function that takes a parked state has it in the place of the cells.
_TEMPLATE = """\
def make(start, otherwise, weights, weight_words, weights_by_key, is_tracked, write, parking):
    def unpark(parked, write):
        {unpark}

    def call(args, kwargs):
        try:
            [{arguments}] = args
            if {wrong_types}:
                raise ValueError
            if {needs_autograd}:
                raise ValueError
            {measurements}
            if {wrong_sizes}:
                raise ValueError
            {fill_cells}
            row = pack({words}){weights}
        except (ValueError, RuntimeError, OverflowError, struct_error):
            row = None
        if row is None:
            return otherwise(args, kwargs)
        try:
            frame = idle.pop()
        except IndexError:
            frame = runner.new_frame()
        address, values = frame.address, frame.values
        BYTES[values : values + {row_bytes}] = row
        {share_outputs}
        try:
            if status := start(address, getrecursionlimit()):
                raise runner.failure(status, frame, Crossing())
            words = unpack(BYTES, values)
            return {result}
        finally:
{afterwards}

    call.weights = weights
    return call
"""


def row_layout(leaves: Sequence[specs.Spec]) -> struct.Struct:
    """The layout of these values' words. A cell is its address."""
    codes = (
        f"{2 + 2 * len(leaf.dims)}q" if isinstance(leaf, specs.Tensor) else CODES.get(leaf, "q")
        for leaf in leaves
    )
    return struct.Struct("".join(codes))


def listed(texts: Sequence[str]) -> str:
    return "".join(f"{text}, " for text in texts)


def _indented(lines: Sequence[str], levels: int) -> list[str]:
    return ["    " * levels + line for line in lines]


def _address_of(variable: str) -> str:
    return f"WORDS[id({variable}) // {WORD} + {memory.DATA_FIELD}]"


def _adopted(dtype: np.dtype[Any], words: tuple[int, ...]) -> NDArray[Any]:
    return Crossing().decode_tensor(dtype, words)


class CallSource:
    """The source of one function: the pieces of `_TEMPLATE`, and the objects that they name."""

    DTYPES = DTYPES  # of the PyTorch tensors that it takes
    IS_ON_HOST = True

    def __init__(self, runner: NativeRunner, signature: Signature, *, shares_outputs: bool) -> None:
        self._signature, self._shares_outputs = signature, shares_outputs
        self._writes: bool = runner.code.metadata["writes_arguments"]
        self._has_own_results: bool = runner.code.metadata["has_own_results"]
        self._arguments: list[str] = []
        self._wrong_types = ["kwargs"]
        self._tracked: list[str] = []
        # Among the input leaves, that of the next argument.
        self._position = 0
        self._measurements: list[str] = []
        self._wrong_sizes: list[str] = []
        self._words: list[str] = []
        self._named_sizes: dict[str, str] = {}
        # For each tensor that results take their order from: its position, sizes and strides.
        self._ordering: list[tuple[int, list[str], list[str]]] = []
        # By its variable, the key of each tensor or array in `SharedOutputs`.
        self._keys: dict[str, str] = {}
        # The layout of `cells`, its words, and the lines that take the new values out of it.
        self._cell_codes = ""
        self._cell_words: list[str] = []
        self._stores: list[tuple[str, str]] = []
        # Where in `cells` each tensor's owner lies, and the state's other variables.
        self._owners: list[int] = []
        self._rest: list[str] = []
        self._parked: list[str] = []
        self._globals: dict[str, Any] = {
            "BYTES": memory.BYTES,
            "WORDS": memory.WORDS,
            "Crossing": Crossing,
            "ParkedState": ParkedState,
            "SharedOutputs": SharedOutputs,
            "adopted": _adopted,
            "asarray": np.asarray,
            "finish": runner.finish,
            "getrecursionlimit": sys.getrecursionlimit,
            "idle": runner.idle,
            "ndarray": np.ndarray,
            "new_tuple": tuple.__new__,
            "runner": runner,
            "struct_error": struct.error,
        }

    def _name(self, value: object) -> str:
        name = f"constant{len(self._globals)}"
        self._globals[name] = value
        return name

    def add_input(self, spec: specs.Spec, state_key: str | None = None, tag: int = 0) -> None:
        """Take one more argument. Of a cell's union, take only the option `tag`."""
        x, item = f"x{len(self._arguments)}", specs.content_of(spec)
        self._arguments.append(x)
        options = specs.options_of(item)
        leaves = self._leaf_words(x, options[tag], is_state=state_key is not None)
        first = self._position
        self._require_tracking(x, options[tag], len(spec.leaves))
        if isinstance(item, specs.Union):
            before, after = (specs.leaves_of(it) for it in (options[:tag], options[tag + 1 :]))
            leaves = [[f"{tag}"], *map(self._absent, before), *leaves, *map(self._absent, after)]
        self._note_ordering(first, leaves, has_parts="complex" in getattr(spec, "dtype", ""))
        if isinstance(spec, specs.Cell):
            self._words += self._cell(x, item, leaves, state_key)
        else:
            self._words += [word for words in leaves for word in words]
            self._rest += [x] * (state_key is not None)

    def _note_ordering(self, first: int, leaves: Sequence[list[str]], *, has_parts: bool) -> None:
        for at, words in enumerate([*leaves] * (1 + has_parts), first):
            if at in self._signature.result_orders.inputs and not words[-1].isdigit():
                names, rank = [it.partition(" ")[0] for it in words[2:]], len(words) // 2 - 1
                self._ordering.append((at, names[:rank], names[rank:]))

    def _in_order(self, result: str) -> str:
        """Have a result copied into the order that strided inputs give it, or decline those."""
        orders = self._signature.result_orders
        are_falling = " and ".join(" >= ".join([*it, "0"]) for _, _, it in self._ordering)
        if orders.heeds_sizes:
            sizes = (size for _, shape, _ in self._ordering for size in shape if size != "1")
            are_falling += f" and 1 not in ({listed([*sizes])})" * bool(are_falling)
        measured = [f"({at}, ({listed(a)}), ({listed(b)}))" for at, a, b in self._ordering]
        inputs = f"({listed(measured)})"
        if self._shares_outputs or type(self) is not CallSource:
            self._wrong_sizes.append(
                f"not ({are_falling} or {self._name(orders.are_usual)}({inputs}))"
            )
            return result
        is_taken = f"(is_plain := {are_falling}) or {self._name(orders.are_best_copied)}({inputs})"
        self._wrong_sizes.append(f"not ({is_taken})")
        given = f"{result}, {inputs}, runner.packer"
        return f"{result} if is_plain else {self._name(orders.reordered)}({given})"

    def add_parked(self, spec: specs.Cell, state_key: str) -> None:
        """Take one more cell, from a parked state."""
        x = f"x{len(self._arguments)}"
        self._arguments.append(x)
        self._parked.append(x)
        self._position += len(spec.leaves)
        self._words += self._cell(x, spec.item, [*map(self._absent, spec.item.leaves)], state_key)

    def _require_tracking(self, x: str, item: specs.Spec, count: int) -> None:
        """Decline an input whose `requires_grad` is not what the program takes it to be."""
        signature, positions = self._signature, range(self._position, self._position + count)
        self._position += count
        for wanted, asked in (False, signature.gradient_free), (True, signature.gradient_needed):
            if any(position in asked for position in positions):
                is_tensor = isinstance(item, specs.Tensor)
                self._wrong_types.append(f"{x}.requires_grad is not {wanted}" if is_tensor else "1")

    def _absent(self, leaf: specs.Spec) -> list[str]:
        """The words of a leaf of an option that a union does not hold."""
        if not isinstance(leaf, specs.Tensor):
            return ["0"]
        return [f"{it}" for it in Crossing().encode(["tensor", leaf.dtype, len(leaf.dims)], None)]

    def _is_elsewhere(self, x: str) -> str:
        return f"not {x}.is_cpu"

    def _leaf_words(self, x: str, item: specs.Spec, *, is_state: bool) -> list[list[str]]:
        if isinstance(item, specs.Constant):
            self._wrong_types.append(f"{x} is not {self._name(item.value)}")
            return []
        if isinstance(item, specs.Tuple):
            count = f"{self._name(len)}({x}) != {len(item.items)}"
            self._wrong_types.append(f"type({x}) is not {self._name(tuple)} or {count}")
            leaves = []
            for at, part in enumerate(item.items):
                self._wrong_types.append(f"({x}_{at} := {x}[{at}]) is args")  # only names it
                leaves += self._leaf_words(f"{x}_{at}", part, is_state=is_state)
            return leaves
        if not isinstance(item, specs.Tensor):
            self._wrong_types.append(f"type({x}) is not {self._name(CLASSES[item])}")
            return [[x]]
        if item.kind == "torch":
            return [self._tensor_words(x, item, is_state=is_state)]
        if item.kind == "array":
            return [self._array_words(x, item)]
        self._wrong_types.append(f"type({x}) is not {self._name(np.dtype(item.dtype).type)}")
        self._measurements.append(f"{x}_array = asarray({x})")
        return [[f"{CONSTANT_OWNER}", _address_of(f"{x}_array")]]

    def _cell(
        self, x: str, item: specs.Spec, leaves: Sequence[Sequence[str]], key: str | None
    ) -> list[str]:
        """The address of a list with one item for each leaf, whose words these are."""
        addresses, starts = [], []
        for leaf, words in zip(item.leaves, leaves, strict=True):
            addresses.append(f"at + {len(self._cell_words) * WORD}")
            starts.append(len(self._cell_words) + abi.LIST_WORDS)
            header, is_tensor = ["0"] * abi.LIST_WORDS, isinstance(leaf, specs.Tensor)
            header[abi.Block.COUNT] = f"{abi.IMMORTAL}"
            header[abi.Block.ITEM_WORDS] = f"{len(words) if is_tensor else -1}"
            header[abi.Block.LENGTH] = header[abi.Block.CAPACITY] = "1"
            header[abi.Block.ITEMS] = f"at + {starts[-1] * WORD}"
            self._owners += starts[-1:] * is_tensor
            self._cell_words += [*header, *words]
            self._cell_codes += "q" * abi.LIST_WORDS + CODES.get(leaf, "q") * len(words)
        span = f"{starts[0]}:{len(self._cell_words)}"
        store = f"write({self._name(key)}, {x} := {self._stored(item, iter(starts))})"
        self._stores.append((f"cells[{span}] != before[{span}]", store))
        return addresses

    def _stored(self, item: specs.Spec, starts: Iterator[int]) -> str:
        """An expression for a cell's item, whose leaves begin at the next of these words."""
        if isinstance(item, specs.Constant):
            return self._name(item.value)
        if isinstance(item, specs.Tuple):
            return f"({listed([self._stored(part, starts) for part in item.items])})"
        if not isinstance(item, specs.Union):
            return self.decoded(item, next(starts), is_dense=False, is_result=False)
        tag, *options, last = next(starts), *(self._stored(it, starts) for it in item.options)
        choices = (f"{it} if words[{tag}] == {n} else " for n, it in enumerate(options))
        return f"({''.join(choices)}{last})"

    def _array_words(self, x: str, spec: specs.Tensor) -> list[str]:
        dtype, unit = self._name(np.dtype(spec.dtype)), np.dtype(spec.dtype).itemsize
        self._wrong_types.append(f"type({x}) is not ndarray")
        self._wrong_types.append(f"({x}.dtype is not {dtype} and {x}.dtype != {dtype})")
        sizes, strides = self._measure(x, spec, "strides")
        self._wrong_sizes += [f"{stride} % {unit}" for stride in strides]
        owner = f"{CONSTANT_OWNER}"
        if self._writes:
            owner = f"{UNCOUNTED_OWNER} if {x}.flags.writeable else {owner}"
        layout = [_address_of(x), *sizes, *(f"{stride} // {unit}" for stride in strides)]
        self._keys[x] = listed([dtype, *layout])
        return [owner, *layout]

    def _tensor_words(self, x: str, spec: specs.Tensor, *, is_state: bool) -> list[str]:
        torch = sys.modules["torch"]
        dtype, has = self._name(getattr(torch, spec.dtype)), self._name(hasattr)
        classes = [torch.Tensor, torch.nn.Parameter] if is_state else [torch.Tensor]
        self._wrong_types += [
            " and ".join(f"type({x}) is not {self._name(cls)}" for cls in classes),
            f"{x}.dtype is not {dtype} or {self._is_elsewhere(x)} or {x}.is_neg()",
            f"not ({x}_address := {x}.data_ptr())",
            *(f"{has}({x}, {self._name(name)})" for name in self._signature.absent_attributes),
        ]
        self._tracked.append(f"{x}.requires_grad")
        sizes, strides = self._measure(x, spec, "stride()")
        layout = [f"{x}_address", *sizes, *strides]
        self._keys[x] = listed([dtype, *layout])
        return [f"{UNCOUNTED_OWNER}", *layout]

    def _measure(self, x: str, spec: specs.Tensor, read: str) -> tuple[list[str], list[str]]:
        """The names of a tensor's sizes and strides. Unpacking them checks its rank."""
        sizes = [f"{x}_size{axis}" for axis in range(len(spec.dims))]
        strides = [f"{x}_stride{axis}" for axis in range(len(spec.dims))]
        self._measurements.append(f"[{listed(sizes)}] = {x}.shape")
        self._measurements.append(f"[{listed(strides)}] = {x}.{read}")
        for size, dim in zip(sizes, spec.dims, strict=True):
            wanted = self._named_sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            if isinstance(wanted, int | str) and wanted != size:
                self._wrong_sizes.append(f"{size} != {wanted}")
        return sizes, strides

    def decoded(
        self, spec: specs.Spec, start: int, *, is_dense: bool, is_result: bool = True
    ) -> str:
        """An expression for the result, or the cell's item, whose words begin at `start`."""
        if not isinstance(spec, specs.Tensor):
            return f"words[{start}] != 0" if spec == specs.BOOL else f"words[{start}]"
        dtype, rank = self._name(np.dtype(spec.dtype)), len(spec.dims)
        sizes = f"words[{start + 2}:{start + 2 + rank}]"
        view = f"ndarray({sizes}, {dtype}, BYTES[words[{start + 1}] :])"
        if spec.kind == "scalar":
            return f"{view}[()]"
        words = f"words[{start}:{start + 2 + 2 * rank}]"
        whole = f"adopted({dtype}, {words})"
        made = f"(view.copy() if (view := {view}).nbytes <= {COPIED_BYTES} else {whole})"
        made, torch = made if is_dense else f"({whole})", sys.modules.get("torch")
        shared = f"outputs.array({dtype}, {words})"
        if torch is not None and spec.kind == "torch":
            may_view = is_result and bool(self._signature.may_return_views)
            torch_dtype = self._name(getattr(torch, spec.dtype))
            shared = f"outputs.tensor({torch_dtype}, {dtype}, {words}, {may_view})"
            made = self._name(torch.from_numpy) + made
        if not self._shares_outputs:
            return made
        if not (is_result and self._has_own_results):
            return shared
        # Such a result shares nothing, unless the call has also stored it.
        return f"({shared} if words[{start}] in ({self._listed_owners()}) else {made})"

    def _listed_owners(self) -> str:
        return listed([f"cells[{at}]" for at in self._owners])

    def _filling_of_cells(self) -> str:
        """Most words are the same on each call, and come from a template."""
        words = self._cell_words
        fixed = {at: int(word) for at, word in enumerate(words) if word.lstrip("-").isdigit()}
        template = array("q", [fixed.get(at, 0) for at in range(len(words))])
        source = "parked.cells" if self._parked else self._name(template)
        lines = [f"cells = {source}[:]", "at = cells.buffer_info()[0]"]
        for at, (word, code) in enumerate(zip(words, self._cell_codes, strict=True)):
            if at not in fixed and code == "d":
                lines.append(f"{self._name(struct.pack_into)}('d', cells, {at * WORD}, {word})")
            elif at not in fixed:
                lines.append(f"cells[{at}] = {word}")
        return "; ".join(lines if self._parked else [*lines, "before = cells[:]"])

    def _storing(self, unpack: str) -> list[str]:
        """The lines that take the new values out of `cells`, or else park them."""
        stores = [f"if {is_changed}: {store}" for is_changed, store in self._stores]
        if self._parked:
            stores = ["parking[0] = None", *(store for _, store in self._stores)]
        stores = [f"words = {unpack}(cells)", *stores]
        if not (self.IS_ON_HOST and self._shares_outputs and self._owners):
            return stores
        owners, rest = self._listed_owners(), listed(self._rest)
        return [
            f"if parking and (blocks := outputs.blocks_to_park(({owners}))) is not None:",
            f"    parking[0] = new_tuple(ParkedState, (cells, blocks, ({rest}), unpark))",
            "else:",
            *_indented(stores, 1),
        ]

    def factory(
        self,
        given: struct.Struct,
        taken: struct.Struct,
        result: str,
        written: Sequence[int],
        *,
        has_weights: bool,
    ) -> Any:
        """Compile the source to the function that makes a fast path.

        `written` has the positions of the tensors whose version counters are to move.
        """
        tracked = ["True"] if self._signature.needs_no_grad else []
        if self._signature.concerns_autograd:
            tracked += ["is_tracked"] * has_weights + self._tracked
        torch, afterwards = sys.modules.get("torch"), ["finish(address)", "idle.append(frame)"]
        names = [f"x{position:d}" for position in written]
        if torch is not None and (tensors := listed([x for x in names if x not in self._parked])):
            afterwards.append(f"{self._name(torch._C._increment_version)}(({tensors}))")
        fill_cells, share_outputs, unpark = "", "", ["pass"]
        if self._stores:
            cells, fill_cells = struct.Struct(self._cell_codes), self._filling_of_cells()
            # A failed call keeps its stores too. They come before `finish` frees what they read.
            stores = self._storing(unpack := self._name(cells.unpack))
            unpark = [
                f"words = {unpack}(parked.cells)",
                "outputs = SharedOutputs({}, (), {}, parked.blocks)",
                *(store for _, store in self._stores),
            ]
            afterwards = ["try:", *_indented(stores, 1), "finally:", *_indented(afterwards, 1)]
        if self._shares_outputs:
            # Native code cannot tell two objects apart if they show the same memory alike.
            pairs = listed([f"({key}): {x}" for x, key in self._keys.items()])
            self._measurements.append(f"inputs = {{{pairs}}}")
            if len(self._keys) > 1:
                ids = listed([f"id({x})" for x in self._keys])
                self._wrong_sizes.append(f"len(inputs) != len({{{ids}}})")
            blocks = ", parked.blocks" if self._parked else ""
            share_outputs = f"outputs = SharedOutputs(inputs, weights, weights_by_key{blocks})"
        result = self._in_order(result) if self._ordering else result
        is_recording = self._name(torch.is_grad_enabled if torch else bool)
        needs_autograd = f"{is_recording}() and ({' or '.join(tracked)})" if tracked else "False"
        if torch is not None and self._signature.needs_recording:
            needs_autograd += f" or not {is_recording}()"
        arguments = [x for x in self._arguments if x not in self._parked]
        text = _TEMPLATE.format(
            needs_autograd=needs_autograd,
            weights=" + weight_words" if has_weights else "",
            row_bytes="len(row)" if has_weights else given.size,
            fill_cells=fill_cells,
            share_outputs=share_outputs,
            afterwards="\n".join(_indented(afterwards, 3)),
            unpark="; ".join(unpark),
            arguments=listed(arguments + ["parked"] * bool(self._parked)),
            wrong_types=" or ".join(self._wrong_types),
            measurements="; ".join(self._measurements),
            wrong_sizes=" or ".join(self._wrong_sizes) or "False",
            words=listed(self._words),
            result=result,
        )
        scope = {**self._globals, "pack": given.pack, "unpack": taken.unpack_from}
        exec(marshal.loads(_bytecode(text)), scope)
        # Left among its own globals, it would keep the runner alive until a collection.
        return scope.pop("make")


@functools.lru_cache(maxsize=256)
def _bytecode(text: str) -> bytes:
    """It is kept as bytes, since a code object adapts itself to the globals that it runs with."""
    return marshal.dumps(compile(text, "<call of native code>", "exec"))
