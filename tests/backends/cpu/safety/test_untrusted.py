"""IR from elsewhere stays within its memory, whatever it leaves out or claims."""

import io
import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from api_programs import rewrite_archive
from captured import graph_of
from conformance import cases_reaching, check
from graph_text import parse
from guarded import guarding

import tensorscript as ts
from tensorscript.ir import ops
from tensorscript.ir.dialect import make_context
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter
from tensorscript.passes.hardening import harden
from tensorscript.passes.hardening.preconditions import RULES
from tensorscript.passes.pipeline import optimize

ARGUMENTS = "(%x: f64[?], %y: f64[?], %m: f64[?, ?], %i: int)"
WINDOWS = "strides = [1], dilations = [1], before = [0], after = [0]"
IMAGE = "%c = ts.unsqueeze(%m) {axis = 0} : f64[1, ?, ?]\n"
# Each makes %r. The arguments have the sizes 4, 5 and (4, 5), and %i is 1000.
UNSAFE = {
    "select": "%r = ts.select(%x, %i) {axis = 0} : f64[]",
    "negative select": "%r = ts.select(%x, #-1) {axis = 0} : f64[]",
    "slice": "%r = ts.slice(%x, #1, #4, #1) {axis = 0} : f64[4]",
    "wrapping slice": f"%r = ts.slice(%y, #0, #5, #{2**62}) {{axis = 0}} : f64[5]",
    "window": "%r = ts.window(%x, %i, #1) {axis = 0} : f64[?, ?]",
    "expand": "%r = ts.expand(%x, %i) : f64[?]",
    "reshape": "%r = ts.reshape(%x, %i) : f64[?]",
    "wrapping reshape": f"%r = ts.reshape(%x, #{2**62 + 1}, #4) : f64[?, 4]",
    "diagonal": "%t = ts.transpose(%m) {order = [1, 0]} : f64[?, ?]\n%r = ts.diagonal(%t) : f64[?]",
    "add": "%r = ts.add(%y, %x) : f64[?]",
    "write": "ts.write(%y, %x)\n%r = ts.copy(%y) : f64[?]",
    "matmul": "%r = ts.matmul(%m, %m) : f64[?, ?]",
    "negative size": "%n = ts.sub(#0, %i) : int\n%r = ts.full(#0, %n) : f64[?]",
    "wrapping size": f"%n = ts.mul(%i, #{2**62}) : int\n%r = ts.full(#0, %n) : f64[?]",
    "gather": "%k = ts.iota(%i) : i64[?]\n%r = ts.gather(%x, %k) {axis = 0} : f64[?]",
    "scatter": """%k = ts.full(#0, %i) : i64[?]
        ts.scatter(%y, %x, %k) {axis = 0, combine = "set"}
        %r = ts.copy(%y) : f64[?]""",
    "sort": "%r = ts.arg_sort(%x, %i) {descending = false} : i64[?]",
    "conv": f"""{IMAGE}%w = ts.full(#1, #1, #4, %i) : f64[1, 4, ?]
        %r = ts.conv(%c, %w) {{{WINDOWS}, groups = 1}} : f64[1, 1, ?]""",
    "pool": f'{IMAGE}%r = ts.pool(%c) {{{WINDOWS}, window = [9], combine = "max"}} : f64[1, ?, ?]',
    "get": "%l = ts.list(%x) : list<f64[?]>\n%r = ts.get(%l, %i) : f64[?]",
    "set": "%r = ts.list(%i) : list<int>\nts.set(%r, %i, %i)",
    "truncate": "%r = ts.list(%i) : list<int>\nts.truncate(%r, %i)",
    "stack": """%l = ts.list(%y, %x) : list<f64[?]>
        %r = ts.concat_list(%l) {axis = 0, stack = true} : f64[?, ?]""",
    "undefined list": "%l = ts.undefined() : list<int>\n%r = ts.get(%l, #0) : int",
    "claimed result": "%r = ts.copy(%x) : f64[1000]",
    "claimed item": "%l = ts.list(%x) : list<f64[1000]>\n%r = ts.get(%l, #0) : f64[1000]",
    "claimed length": "%l = ts.list(%i) : list<int>\n%r = ts.from_list(%l) : i64[1000]",
    "claimed branch": "%r = ts.if(#True) : f64[1000] do {\nts.yield(%x)\n} {\nts.yield(%y)\n}",
    "claimed loop": """%r = ts.loop(#2, #True, %x) : f64[1000] do {
        ^b(%t: int, %v: f64[?]):
        ts.yield(#True, %v)
        }""",
}


def untrusted(text):
    return ts.Graph.parse(parse(text).text())


def arguments():
    return np.ones(4), np.ones(5), np.ones((4, 5)), 1000


@pytest.mark.parametrize("name", UNSAFE)
def test_an_operation_checks_what_it_needs(name):
    graph = untrusted(f"{ARGUMENTS}\n{UNSAFE[name]}\nreturn %r")
    harden(graph)
    with pytest.raises((IndexError, ValueError), match="the IR is unsafe"):
        graph(*arguments())


@pytest.mark.parametrize("name", ["window", "diagonal"])
def test_the_interpreter_stays_in_bounds_without_checks(name):
    with pytest.raises(ValueError, match=name):
        parse(f"{ARGUMENTS}\n{UNSAFE[name]}\nreturn %r")(*arguments())


@pytest.mark.parametrize("name", ["add", "gather"])
def test_parsed_text_is_compiled_with_the_checks(name):
    graph = untrusted(f"{ARGUMENTS}\n{UNSAFE[name]}\nreturn %r")
    for program in graph, lambda *given: graph(*given):
        with pytest.raises((IndexError, ValueError), match="the IR is unsafe"):
            ts.compile(program, [arguments(), (np.ones(2), np.ones(2), np.ones((1, 1)), 1)])(
                *arguments()
            )


def test_an_undefined_tensor_has_memory():
    graph = untrusted(
        "(%i: int)\n%u = ts.undefined() : f64[100000]\n%r = ts.copy(%u) : f64[?]\nreturn %r"
    )
    with guarding():
        assert not ts.compile(graph, passes="")(0).any()


def test_every_operation_on_memory_has_a_rule():
    handled = (*RULES, ops.RegionOp, ops.CallOp, ops.YieldOp, ops.SuspendOp)
    known = [cls for cls in make_context().loaded_ops if issubclass(cls, ops.Op)]
    of_numbers = {"ts.overflows", "ts.seed", "ts.stream", "ts.device", "ts.has_lapack"}
    never_native = {"ts.python_call", "ts.scattered", "ts.replaced", "ts.appended", "ts.truncated"}
    never_native |= {"ts.gradient", "ts.tangent", "ts.custom_gradient"}
    assert {cls.name for cls in known if not issubclass(cls, handled)} <= of_numbers | never_native


def hardened(program, examples):
    graph = graph_of(program, examples)
    optimize(graph)
    graph.is_trusted = False
    harden(graph)
    graph.lint()
    return graph


@pytest.mark.parametrize("case", cases_reaching("native")[::8], ids=lambda case: case.name)
def test_a_valid_program_passes_the_checks(case):
    check(case, hardened)


def pick(x, i, extra=None):
    return x[i] + (0.0 if extra is None else extra[0][1])


@pytest.fixture(scope="module")
def picking():
    file = io.BytesIO()
    ts.compile(pick, [(np.ones(4), 0, None), (np.ones(4), 1, [np.ones(3)])]).save(file)
    return file


def edited(archive, old, new, *, in_manifest=False):
    def edit(manifest, entries):
        method = manifest["methods"]["forward"]
        if in_manifest:
            text, count = re.subn(old, new, json.dumps(method["signature"]))
            method["signature"] = json.loads(text)
        else:
            text, count = re.subn(old, new, entries[method["ir"]].decode())
            entries[method["ir"]] = text.encode()
        assert count

    return io.BytesIO(rewrite_archive(archive, io.BytesIO(), edit).getvalue())


def test_an_archive_whose_checks_were_removed_is_safe(picking):
    with guarding():
        loaded, x = ts.load(edited(picking, r".*ts\.check.*\n", ""), native=False), np.arange(4.0)
        assert [loaded(x, -1, None), loaded(x, 2, [x[1:]])] == [3, 4]
        with pytest.raises(IndexError, match=r"out of bounds in ts\.select"):
            loaded(x, 4, None)


def test_an_archive_whose_types_claim_more_than_its_signature_is_safe(picking):
    loaded = ts.load(edited(picking, r"\[4\]", "[null]", in_manifest=True), native=False)
    assert loaded(np.arange(4.0), 3, None) == 3
    with pytest.raises(ValueError, match="lacks the sizes of its type"):
        loaded(np.ones(1), 3, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("float64", "int8", "does not fit the types"),
        ("builtins:list", "tensorscript.backends.runtime.memory:AdoptedBlock", "owns a resource"),
    ],
)
def test_an_archive_with_a_false_signature_is_refused(picking, old, new, message):
    with pytest.raises(ts.ArchiveError, match=message):
        ts.load(edited(picking, old, new, in_manifest=True), native=False)


def test_a_signature_cannot_pass_smaller_items_than_it_declares():
    graph = untrusted("(%re: f64[?], %im: f64[?, ?])\n%r = ts.copy(%im) : f64[?, ?]\nreturn %r")
    parts = specs.Tuple(tuple(it.spec for it in graph.schema.parameters), specs.COMPLEX_TENSOR)
    graph.schema = replace(graph.schema, parameters=(Parameter("z", parts),))
    with pytest.raises(ts.Error, match="does not fit the types"):
        ts.compile(graph)(np.ones(3, complex))


@pytest.mark.parametrize("name", ["select", "add", "gather", "get", "claimed result"])
def test_relax_gets_the_checks(name):
    graph = untrusted(f"{ARGUMENTS}\n{UNSAFE[name]}\nreturn %r")
    with pytest.raises((IndexError, ValueError), match="the IR is unsafe"):
        ts.compile(graph, backend="relax")(*arguments())


def test_a_name_does_not_make_two_sizes_equal():
    copies = '%a = ts.copy(%x) : f64["n"]\n%b = ts.copy(%y) : f64["n"]'
    graph = untrusted(f"{ARGUMENTS}\n{copies}\n%r = ts.add(%b, %a) : f64[?]\nreturn %r")
    with pytest.raises(ValueError, match="the IR is unsafe"):
        ts.compile(graph, backend="relax", passes="")(*arguments())


def saved_again(program):
    program.save(file := io.BytesIO())
    return ts.load(io.BytesIO(file.getvalue()))


def test_distrust_survives_saving_and_pickling(picking, tmp_path):
    loaded, x = ts.load(edited(picking, r".*ts\.check.*\n", ""), native=False), np.arange(4.0)
    copies = saved_again(loaded), saved_again(loaded.graph), pickle.loads(pickle.dumps(loaded))
    assert not any(it.graph.is_trusted for it in copies)
    assert not pickle.loads(pickle.dumps(loaded.graph)).is_trusted
    for backend in "tir", "relax":
        again = ts.compile(copies[0], backend=backend)
        assert again(x, 2, [x[1:]]) == 4
        with pytest.raises(IndexError, match="the IR is unsafe"):
            again(x, 4, None)
    with pytest.raises(ts.ArgumentError, match="cannot hold IR from elsewhere"):
        copies[0].save_library(tmp_path / "pick")
    assert not any(tmp_path.iterdir())


def test_a_saved_script_stays_distrusted():
    script = ts.script(pick)
    script(np.ones(4), 0)
    script.save(file := io.BytesIO())
    loaded = ts.load(io.BytesIO(file.getvalue()), native=False)
    for again in saved_again(loaded), pickle.loads(pickle.dumps(loaded)):
        assert not ts.compile(again).graph.is_trusted
