"""The generated part of a library: its tables, its exported functions, objects and weights."""

from typing import Any

from tensorscript.archive.container import checksum
from tensorscript.archive.safetensors import TensorWriter
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.c_library.c_text import string
from tensorscript.c_library.c_types import DLPACK_CODES
from tensorscript.c_library.interface import Function, Interface
from tensorscript.c_library.messages import check_row
from tensorscript.c_library.state_image import state_image
from tensorscript.c_library.symbols import renamed
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.coroutines import Point

_TVM_PREFIX = "__tvm_ffi_"
_COPIED_BYTES = 16 << 10  # a larger result takes over its block
_FUNCTIONS = """
#pragma GCC visibility push(default)

{name}_error *{name}_open(const char *weights, {name}_model **model) {{
    return ({name}_error *)open_model(&program, weights, false, (Model **)model);
}}

{name}_error *{name}_open_mapped(const char *weights, {name}_model **model) {{
    return ({name}_error *)open_model(&program, weights, true, (Model **)model);
}}

void {name}_close({name}_model *model) {{ close_model((Model *)model); }}

void {name}_free(const void *answer) {{ free_answer(answer); }}
"""
_METHOD = """
{prototype} {{
    {arguments} arguments = {{{values}}};
    return ({name}_error *){call}((Model *)model, {method}, &arguments, {result});
}}

int from_tvm{number}(void *, const void *, int, void *) __asm__({tvm_symbol});
int from_tvm{number}(void *handle, const void *arguments, int count, void *result) {{
    return call_from_tvm(&program, {method}, arguments, count, result);
}}
"""
_STREAM_CALLS = {
    "next": "next_item((Stream *)stream, has_item, {item})",
    "result": "take_result((Stream *)stream, result)",
    "close": "close_stream((Stream *)stream)",
}


def abi_header() -> str:
    """A C header of the numbers that native code and the host agree on."""
    numbers: dict[str, int] = {
        f"{group.__name__.upper()}_{name}": member.value
        for group in (abi.Block, abi.Context, abi.Status, Point)
        for name, member in group.__members__.items()
    }
    numbers |= {f"DTYPE_{family.upper()}": code for family, code in DLPACK_CODES.items()}
    numbers |= {"COPIED_BYTES": _COPIED_BYTES, "HOLE_FLAGS": specs.HOLE_FLAGS}
    numbers["SIZE_LIMIT"] = SIZE_MAX
    for name in (
        "HEADER_BYTES",
        "LIST_WORDS",
        "IMMORTAL",
        "UNDEFINED_OWNER",
        "FIRST_FOREIGN_OWNER",
    ):
        numbers[name] = getattr(abi, name)
    return "".join(f"#define {name} ({int(number)}L)\n" for name, number in numbers.items())


class Sources:
    """The generated C source, objects and weights of one library.

    `codes` has each method's code for each target, the best first.
    """

    def __init__(
        self, interface: Interface, codes: dict[str, list[NativeCode]], state: list[Any]
    ) -> None:
        self._interface, self._tables = interface, interface.tables
        self.objects: list[bytes] = []
        self.weights_name = f"{interface.name}.safetensors"
        self._entries: list[str] = []
        self._tensors = TensorWriter()
        constants = {
            code: [self._tensors.add(code.constants[it]) for it in code.metadata["constants"]]
            for listed in codes.values()
            for code in listed
        }
        inputs = next(iter(constants)).metadata["inputs"]
        self._image = self._tensors.add(state_image(inputs[len(inputs) - len(state) :], state))
        self.weights = self._tensors.pieces()
        self._weights_bytes = sum(map(len, self.weights))
        builds = {
            key: [self._build(code, constants[code]) for code in listed]
            for key, listed in codes.items()
        }
        self.text = self._text(builds)

    def _offset(self, reference: dict[str, Any]) -> int:
        return self._weights_bytes - self._tensors.distance_from_end(reference)

    def _build(self, code: NativeCode, constants: list[dict[str, Any]]) -> str:
        prefix, tables = f"code{len(self.objects)}_", self._tables
        self.objects.append(renamed(code.object_code, lambda name, is_own: prefix * is_own + name))
        names = [abi.RUN, abi.FINISH, abi.TRIM]
        names += [abi.RELEASE, abi.ABANDON] if "stream" in code.metadata else []
        entries = [f"{prefix}{_TVM_PREFIX}{name}" for name in names]
        self._entries += entries
        checks = [check_row(it, self._interface.types, tables) for it in code.metadata["checks"]]
        members = [
            string(code.target),
            tables.array("char *const", [*map(string, code.features), "NULL"]),
            *[*entries, "NULL", "NULL"][:5],
            code.metadata["value_words"],
            len(constants),
            tables.array("Word", list(map(self._offset, constants))),
            tables.array("Check", checks),
        ]
        return f"{{{', '.join(map(str, members))}}}"

    def _text(self, builds: dict[str, list[str]]) -> str:
        interface, tables = self._interface, self._tables
        rows = [
            f"{{{string(key)}, {interface.arguments_of(it).table}, {it.result.table}, "
            f"{it.stream.item.table if it.stream else 'NULL'}, "
            f"{it.stream.sent.table if it.stream else 'NULL'}, "
            f"{it.named_sizes}, {len(builds[key])}, {tables.array('Build', builds[key])}}}"
            for key, it in interface.functions.items()
        ]
        methods = tables.array("Method", rows)
        state = next(iter(interface.functions.values())).method.signature.state.leaves
        program = [
            *(string(self.weights_name), self._weights_bytes, checksum(self.weights)),
            *(self._offset(self._image), len(state), len(rows), tables.layouts(state), methods),
        ]
        functions = [
            self._function(key, function, number, f"{methods} + {number}")
            for number, (key, function) in enumerate(interface.functions.items())
        ]
        lines = [
            '#include "tables.h"\n#include "interface.h"',
            *interface.types.declarations,
            f"Entry {', '.join(self._entries)};",
            *tables.lines(),
            f"static const Program program = {{{', '.join(map(str, program))}}};",
            _FUNCTIONS.format(name=interface.name),
            *functions,
        ]
        return "\n".join(lines)

    def _function(self, key: str, function: Function, number: int, method: str) -> str:
        interface = self._interface
        names = [f"given{n}" for n in range(len(interface.parameter_names(function)))]
        # TVM looks a function up by its own name, where an assembler can spell that.
        plain = key if key.isidentifier() else function.symbol.removeprefix(f"{interface.name}_")
        stream, result = function.stream, "result" if function.result.spelling else "NULL"
        text = _METHOD.format(
            name=interface.name,
            prototype=interface.prototype(function, names),
            arguments=interface.arguments_of(function).spelling or "int",
            values=", ".join(names) or 0,
            method=method,
            call="open_stream" if stream else "call_from_c",
            result="(Stream **)result" if stream else result,
            number=number,
            tvm_symbol=string(_TVM_PREFIX + plain),
        )
        for action, prototype in interface.stream_prototypes(function).items() if stream else ():
            item = "item" if stream and stream.item.spelling else "NULL"
            call = _STREAM_CALLS[action].format(item=item)
            text += f"\n{prototype} {{ return ({interface.name}_error *){call}; }}\n"
        return text
