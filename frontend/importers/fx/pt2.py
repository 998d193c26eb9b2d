"""Reads a file from `torch.export.save`.

`torch.export.load` unpickles whatever a file holds, evaluates its sizes and guards as Python, and
imports the modules that it names. This reader does none of that.
"""

import io
import json
import pickle
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import nn

from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.fx.exported import Exported
from tensorscript.frontend.importers.fx.guards import Symbolic, TensorInput
from tensorscript.frontend.importers.fx.pt2_graphs import (
    DTYPES,
    GraphReader,
    Json,
    name_in,
    only_item,
)
from tensorscript.frontend.importers.fx.trees import Tree
from tensorscript.ir.errors import ArchiveError

Read = Callable[[str], bytes]

_SCHEMA = 8
# Until PyTorch 2.7, a file had these entries.
_OLD_PROGRAM = "serialized_exported_program.json"
_OLD_TENSORS = {"weights": "serialized_state_dict.pt", "constants": "serialized_constants.pt"}
_MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, RuntimeError),
    *(SyntaxError, StopIteration, OverflowError, AssertionError),
)
_TRUST = "If you trust the file, open it with torch.export.load, and compile that."


def module_in(names: Collection[str], read: Read) -> nn.Module:
    models = [found[1] for it in names if (found := re.fullmatch(r"models/(.*)\.json", it))]
    if not models and _OLD_PROGRAM not in names:
        raise ArchiveError(
            "it holds no exported program. A package from AOTInductor has only machine code: "
            "save the program with torch.export.save."
        )
    if len(models) > 1 and "model" not in models:
        raise ArchiveError(f"it holds several programs, {', '.join(models)}. Save one by itself.")
    model = models[0] if len(models) == 1 else "model"
    try:
        stored = json.loads(read(f"models/{model}.json" if models else _OLD_PROGRAM))
        if (schema := stored["schema_version"]["major"]) != _SCHEMA:
            raise ArchiveError(
                f"it has version {schema} of torch.export's format, and only {_SCHEMA} is read. "
                "Export it again with this PyTorch."
            )
        tensors = _tensors("weights", model, names, read) | _tensors(
            "constants", model, names, read
        )
        return _Reader(stored, tensors).module()
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ArchiveError(f"its program cannot be read: {reason}") from error


def _unpickled(data: bytes, what: str) -> Any:
    """PyTorch's restricted unpickler makes only tensors and plain containers."""
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True) if data else {}
    except pickle.UnpicklingError:
        raise ArchiveError(f"{what} is a pickled object, which is not opened. {_TRUST}") from None


def _tensors(kind: str, model: str, names: Collection[str], read: Read) -> dict[str, torch.Tensor]:
    folder = f"data/{kind}"
    for pickled in (f"{folder}/{model}.pt", _OLD_TENSORS[kind]):
        if pickled in names:
            return dict(_unpickled(read(pickled), f"one of its {kind}"))
    storages: dict[str, torch.Tensor] = {}
    found = {}
    for name, entry in json.loads(read(f"{folder}/{model}_{kind}_config.json"))["config"].items():
        path, meta = f"{folder}/{entry['path_name']}", entry["tensor_meta"]
        if meta is None:
            raise ArchiveError(f"{name} is a pickled object, which is not opened. {_TRUST}")
        if entry["use_pickle"]:
            found[name] = _unpickled(read(path), name)
            continue
        if path not in storages:
            storages[path] = torch.frombuffer(bytearray(read(path) or bytes(16)), dtype=torch.uint8)
        sizes, strides = ([it["as_int"] for it in meta[key]] for key in ("sizes", "strides"))
        elements = storages[path].view(DTYPES[meta["dtype"]])
        found[name] = elements.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        if entry["is_param"]:
            found[name] = nn.Parameter(found[name], bool(meta["requires_grad"]))
    return found


class _Reader:
    """Builds a module with the file's tensors, and a graph that reads and writes them there."""

    def __init__(self, stored: Json, tensors: Mapping[str, torch.Tensor]) -> None:
        self._stored, self._tensors = stored, tensors
        self._program = stored["graph_module"]
        self._nodes, self._root = GraphReader(), nn.Module()
        self._inputs: list[object] = []
        # The node for each parameter and buffer, by its path.
        self._held: dict[str, Any] = {}

    def module(self) -> nn.Module:
        graph, signature = self._program["graph"], self._program["signature"]
        for argument, spec in zip(graph["inputs"], signature["input_specs"], strict=True):
            self._add_input(argument, *only_item(spec))
        self._nodes.add_nodes(graph["nodes"])
        self._add_outputs(graph["outputs"], signature["output_specs"])
        call = self._program["module_call_graph"][0]["signature"]
        named_tuples = self._program.get("treespec_namedtuple_fields", {})
        arguments, result = (
            Tree.of_json(json.loads(call[key])[1], named_tuples) for key in ("in_spec", "out_spec")
        )
        ranges = {
            symbol: (found["min_val"], found["max_val"])
            for symbol, found in self._stored["range_constraints"].items()
        }
        names, guards = call.get("forward_arg_names"), self._stored.get("guards_code", [])
        exported = Exported(
            self._nodes.graph, arguments, names, result, self._inputs, ranges, guards
        )
        return exported.module(self._root.eval())

    def _add_input(self, argument: Json, kind: str, spec: Json) -> None:
        if kind in ("user_input", "constant_input"):
            self._nodes.add_input(argument)
            self._inputs.append(self._input_like(argument))
        elif kind == "token":
            # It only orders effects, which happen in the order of the nodes anyway.
            self._nodes.values[spec["arg"]["name"]] = None
        else:
            path = spec[f"{kind}_name"]
            self._held[path] = self._nodes.graph.get_attr(self._hold(path, kind, spec))
            self._nodes.values[spec["arg"]["name"]] = self._held[path]

    def _hold(self, path: str, kind: str, spec: Json) -> str:
        """Put a tensor in the module, and give its path there."""
        *parents, name = names = [python_name(part) for part in path.split(".")]
        owner, tensor = self._root, self._tensors[path]
        for parent in parents:
            if parent not in owner._modules:
                owner.add_module(parent, nn.Module())
            owner = owner.get_submodule(parent)
        if isinstance(tensor, nn.Parameter) and kind == "parameter":
            owner.register_parameter(name, tensor)
        else:
            owner.register_buffer(name, tensor, spec.get("persistent", kind == "parameter"))
        return ".".join(names)

    def _input_like(self, argument: Json) -> object:
        graph, name = self._program["graph"], name_in(argument)
        if name is None:
            return self._nodes.value(argument)
        if name in graph["tensor_values"]:
            meta = graph["tensor_values"][name]
            return TensorInput(DTYPES[meta["dtype"]], tuple(map(_size, meta["sizes"])))
        return _size(graph["sym_int_values"][name])

    def _add_outputs(self, outputs: list[Json], specs: list[Json]) -> None:
        """A functional graph gives the new values of what the program writes."""
        graph, results, writes = self._nodes.graph, [], []
        for output, (kind, spec) in zip(outputs, map(only_item, specs), strict=True):
            value = self._nodes.value(output)
            if kind == "user_input_mutation":
                writes.append((self._nodes.values[spec["user_input_name"]], value))
            elif kind.endswith("_mutation"):
                writes.append((self._held[spec[f"{kind.removesuffix('_mutation')}_name"]], value))
            elif kind != "token":
                results.append(value)
        written = {new: graph.call_method("copy_", (old, new)) for old, new in writes}
        graph.output(tuple(written.get(result, result) for result in results))


def _size(stored: Json) -> int | Symbolic:
    kind, value = only_item(stored)
    if kind == "as_int":
        return int(value)
    return Symbolic.parse(value["expr_str"], int((value.get("hint") or {}).get("as_int", 2)))
