"""Recursion. It is inlined while it is static, and becomes a `ts.call` when data decides it."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from tensorscript.frontend.core.control import outcomes, paths, tree
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.joins.leaves import (
    defined,
    holds,
    leaf_types,
    rebuild,
    stored_leaves,
)
from tensorscript.frontend.core.joins.value_specs import Describer, settled
from tensorscript.frontend.core.objects import random_generators
from tensorscript.frontend.core.state import autocast, heap
from tensorscript.frontend.core.state.session import CallFrame, Label, require_shallow, session
from tensorscript.frontend.core.state.values import Closure, Instance, Value, expect, is_static
from tensorscript.frontend.staging.exceptions import PathEnded, Restart
from tensorscript.frontend.staging.stage import Node, stage
from tensorscript.frontend.syntax.functions import run_function
from tensorscript.frontend.syntax.variables import CELL, new_cell
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs

# How deep a recursion is inlined: with a branch on data in it, and with none.
_DEPTH_UNDER_DATA, _STATIC_DEPTH = 4, 64
_MOST_INLINED_CALLS = 2000
_ITSELF = ...


def call_function(closure: Closure, arguments: tuple[Value, ...]) -> Value:
    here, site = session(), hash(session().site())
    active = [
        frame
        for frame in here.frames
        if frame.definition is closure.definition
        and _same_objects(frame.arguments, arguments)
        # One decorator's wrappers share a definition, and differ in what they wrap.
        and _same_objects(tuple(frame.cells[name] for name in frame.definition.free), closure.cells)
    ]
    for definition, started in reversed(here.recursion.building):
        if definition is closure.definition and any(frame.site == started for frame in active):
            return _staged_call(started, closure, arguments)
    if (site, closure.definition) in here.speculation.recursions:
        return _staged_call(site, closure, arguments)
    if active and _must_be_staged(active, arguments):
        here.speculation.recursions[active[0].site, closure.definition] = specs.NEVER, specs.NEVER
        raise Restart(None)
    return run_function(closure, arguments)


def _same_objects(first: tuple[Value, ...], second: tuple[Value, ...]) -> bool:
    """A method that reaches itself on another module is walking a tree, which ends."""

    def is_object(value: Value) -> bool:
        return is_static(value) and not isinstance(value, (tuple, *specs.LITERALS))

    return all(a is b for a, b in zip(first, second, strict=True) if is_object(a) and is_object(b))


def _must_be_staged(active: list[CallFrame], arguments: tuple[Value, ...]) -> bool:
    if len(active) >= _STATIC_DEPTH:
        return True
    if active[-1].definition.is_ours:
        return False
    session().recursion.inlined_calls += 1
    if session().recursion.inlined_calls > _MOST_INLINED_CALLS:
        return True
    if not _has_forked_since(active[-1].entered):
        return False
    before, now = (_stored_spec(values) for values in (active[-1].arguments, arguments))
    return len(active) >= _DEPTH_UNDER_DATA or len(specs.join(before, now).leaves) == len(
        now.leaves
    )


def _has_forked_since(entered: Node) -> bool:
    for node in stage().node.chain():
        if node is entered:
            break
        if node.block.args or (node.parent is not None and node in node.parent.children):
            return True
    return False


def _stored_spec(value: Value) -> specs.Spec:
    return settled(Describer().describe(value), stored=True)


def _passed(closure: Closure, arguments: tuple[Value, ...]) -> tuple[Value, ...]:
    """All that the function needs from its caller. Its own name it can make itself."""

    def names_itself(cell: Value) -> bool:
        held = heap.read(cell, CELL) if isinstance(cell, Instance) else None
        return isinstance(held, Closure) and held.definition is closure.definition

    cells = tuple(_ITSELF if names_itself(cell) else cell for cell in closure.cells)
    return (
        replace(closure, cells=cells),
        arguments,
        pools.current(),
        random_generators.handed_down(),
    )


def _layouts(key: Hashable) -> list[specs.Spec]:
    return [settled(spec, stored=True) for spec in session().speculation.recursions[key]]


def _crossing(key: Hashable, side: int, value: Value) -> list[SSAValue]:
    """The leaves of the arguments (side 0) or the result (side 1), whose spec may have to grow."""

    def layout(own: specs.Spec) -> specs.Spec:
        both = _layouts(key)
        if not holds(both[side], own):
            both[side] = specs.join(both[side], own)
            require_shallow(both[side])
            session().speculation.recursions[key] = both[0], both[1]
            raise Restart(None)
        return both[side]

    return stored_leaves(value, layout)[1]


def _staged_call(site: Hashable, closure: Closure, arguments: tuple[Value, ...]) -> Value:
    """Inside `try`, the callee is a version that returns the exceptions that are caught."""
    here, caught = session(), _caught_classes()
    key = (site, closure.definition, *caught, *(autocast.settings() if autocast.is_on() else ()))
    here.speculation.recursions.setdefault(key, (specs.NEVER, specs.NEVER))
    leaves = _crossing(key, 0, _passed(closure, arguments))
    if key not in here.recursion.functions:
        _build(key, site, closure, caught)
    _, given = _layouts(key)
    name = here.recursion.functions[key].sym_name.data
    results = stage().builder.add(ops.CallOp, *leaves, types=leaf_types(given), callee=name)
    if given == specs.NEVER:
        stage().node.dead = True
        raise PathEnded
    found = rebuild(given, iter(results), shared=True)
    return outcomes.result(found) if caught else found


def _caught_classes() -> tuple[type, ...]:
    named = {cls for handler in session().handlers for cls in handler.catches}
    if RecursionError in named:
        raise CompileError(
            "compiled code cannot catch the RecursionError of a recursion on run-time values",
            "Pass the depth as an argument and test it, or catch the error in Python.",
        )
    widest = (cls for cls in named if named.isdisjoint(cls.__mro__[1:]))
    return tuple(sorted(widest, key=repr))


def _build(key: Hashable, site: Hashable, closure: Closure, caught: tuple[type, ...]) -> None:
    here, caller, callers_pools = session(), stage().node, pools.current()
    taken, given = _layouts(key)
    block = Block(arg_types=leaf_types(taken))
    name = f"{closure.definition.name.strip('<>')}.{len(here.recursion.functions)}"
    here.recursion.functions[key] = FuncOp(
        name, (leaf_types(taken), leaf_types(given)), Region(block), "private"
    )
    root = stage().node = Node(None, block)
    leave_function = here.outside.enter_function(block, is_entry=False)
    here.recursion.building.append((closure.definition, site))

    def run() -> Value:
        return _run_body(rebuild(taken, iter(block.args), shared=True))

    try:
        returned = Label()
        with here.switched(here.frames, ()):
            paths.arrive(returned, partial(outcomes.outcome, run, caught) if caught else run)
        if paths.has_arrivals(returned):
            leaves = _crossing(key, 1, paths.resume(returned))
        else:
            tree.close(root, {}, [])
            leaves = defined([None] * len(given.leaves), leaf_types(given))
        stage().builder.insert(ReturnOp(*leaves))
    except BaseException:
        del here.recursion.functions[key]
        raise
    finally:
        here.recursion.building.pop()
        leave_function()
        here.pooling.lists = callers_pools
        stage().node = caller


def _run_body(passed: Value) -> Value:
    closure, arguments, session().pooling.lists, drawing = expect(tuple, passed)
    random_generators.receive(drawing)
    own = new_cell(None)
    closure = replace(closure, cells=tuple(own if c is _ITSELF else c for c in closure.cells))
    own.initial[CELL] = closure
    return run_function(closure, arguments)
