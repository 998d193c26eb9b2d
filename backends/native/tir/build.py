"""Compiles a module to object code: each function by itself, on all cores, unless it is cached."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from tensorscript.backends.native.tir import elf, llvm, python_call, units
from tensorscript.backends.native.tir.cache import Cache, key_of
from tensorscript.backends.native.tir.helpers import Helpers, helping
from tensorscript.backends.native.tir.nodes import Definition, Module
from tensorscript.backends.native.tir.printer import module_text
from tensorscript.backends.native.tir.target import Target
from tensorscript.backends.native.tir.units import Unit

# A unit costs LLVM as much as this many nodes do, so a smaller or cold function joins its parts.
_SMALL_NODES = 150
# The parts of any other share one, unless there are enough of them to keep the cores busy.
_MOST_JOINED_PARTS = 4


class _Jobs:
    """Compiles sources on helper threads."""

    def __init__(self, target: Target, helpers: Helpers) -> None:
        self._target, self._cache, self._helpers = target, Cache(), helpers
        self._codes: dict[str, bytes | None] = {}

    def add(self, source: llvm.Source) -> str:
        key = key_of(source, self._target)
        if key not in self._codes:
            self._codes[key] = self._cache.get(key)
            if self._codes[key] is None:
                llvm.open_compiler()  # not by several helpers at once
                self._helpers.start(partial(self._compile, key, source))
        return key

    def _compile(self, key: str, source: llvm.Source) -> None:
        text = llvm.optimised(source, self._target)
        code = self._codes[key] = llvm.machine_code(text, self._target, source.is_quick)
        self._cache.put(key, code)

    def finish(self) -> dict[str, bytes]:
        self._helpers.finish()
        return {key: code for key, code in self._codes.items() if code is not None}


class Build:
    """The compiling of one module."""

    def __init__(self, module: Module, helpers: Helpers) -> None:
        self._module, self._jobs = module, _Jobs(module.target, helpers)
        self._added: dict[str, tuple[Unit, str]] = {}

    def add(self, definition: Definition) -> None:
        """Begin to compile a function, unless it is inline or what it needs is not finished."""
        functions = self._module.functions
        if definition.is_inline or definition.symbol in self._added:
            return
        if definition.whole and definition.whole.body.is_open:
            return
        group = _group_of(definition)
        if any(it.body.is_open for member in group for it in units.with_inlined(member, functions)):
            return
        unit = _unit_of(group, self._module)
        added = unit, self._jobs.add(unit.source)
        self._added.update((member.symbol, added) for member in group)
        for part in definition.parts:
            self.add(part)

    def object_code(self) -> bytes:
        """A relocatable object file, which needs only the C library."""
        module = self._module
        if not module.target.is_elf:
            return _whole_object(module)
        needed = _needed(module)
        for definition in needed:
            self.add(definition)
        parts = [self._added[it.symbol] for it in needed if _group_of(it)[0] is it]
        variables = {data for unit, _ in parts for data in unit.variables}
        for unit in units.variables_unit(variables), Unit(python_call.SOURCE, {}):
            parts.append((unit, self._jobs.add(unit.source)))
        codes, names = self._jobs.finish(), _final_names(needed)
        objects = (
            (codes[key], {name: names.get(it, it) for name, it in unit.symbols.items()})
            for unit, key in parts
        )
        exported = {it.symbol for it in needed if it.is_exported}
        return elf.joined(objects, exported | {python_call.SYMBOL})


def _group_of(definition: Definition) -> list[Definition]:
    """The functions that are in one unit with this one."""
    whole = definition.whole or definition
    alike = [part for part in whole.parts if part.is_cold == definition.is_cold]
    if definition.is_cold == whole.is_cold and (whole.is_cold or whole.own_nodes < _SMALL_NODES):
        return [whole, *alike]
    return [definition] if definition is whole or len(alike) > _MOST_JOINED_PARTS else alike


def _unit_of(group: list[Definition], module: Module) -> Unit:
    """A routine's definition serves many modules, and is printed only once."""
    if not isinstance(group[0].printed, Unit):
        group[0].printed = units.unit_of(group, module.functions)
    return group[0].printed


def _needed(module: Module) -> list[Definition]:
    """The functions that the exported ones reach or share a unit with, but for inline ones."""
    found = module.reached_from(it for it in module.definitions if it.is_exported)
    while len(grown := dict.fromkeys(chain(found, *map(_group_of, found)))) > len(found):
        found = module.reached_from(grown)
    return [it for it in found if not it.is_inline]


def _final_names(definitions: list[Definition]) -> dict[str, str]:
    """Symbols that are numbered in order. A routine's own number depends on what came before."""
    return {
        it.symbol: f"{it.symbol.rpartition('_')[0]}_{number}"
        for number, it in enumerate(definitions)
        if not it.is_exported
    }


def _whole_object(module: Module) -> bytes:
    """For a format whose objects we cannot join."""
    source = units.whole_unit(_needed(module), module.functions).source
    text = llvm.optimised(source, module.target) + python_call.SOURCE.text
    return llvm.machine_code(text, module.target, is_quick=False)


@contextmanager
def building(module: Module) -> Iterator[Build]:
    """A block in which each function of the module is compiled as soon as it is finished."""
    with helping() as helpers:
        build = Build(module, helpers)
        module.on_defined = build.add if module.target.is_elf else None
        try:
            yield build
        finally:
            module.on_defined = None


def object_code(module: Module) -> bytes:
    """The object file of a finished module."""
    with building(module) as build:
        return build.object_code()


def listing(module: Module, language: str = "asm") -> str:
    """The module as "tir", as optimised LLVM ("ll") or as "asm", for people to read."""
    if language == "tir":
        return module_text(module)
    parts = []
    for definition in _needed(module):
        unit = units.unit_of([definition], module.functions)
        text = llvm.optimised(unit.source, module.target)
        if language != "ll":
            text = llvm.assembly(text, module.target, unit.source.is_quick)
        names = ", ".join(f"{name} is {symbol}" for name, symbol in unit.symbols.items())
        parts.append(f"; {names}\n{text}")
    return "\n".join(parts)
