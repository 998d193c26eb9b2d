"""Reading and editing a graph. An edit that fails must leave the text as it was."""

import contextlib
import xml.etree.ElementTree

import numpy as np
import pytest
from graph_text import FLOATS, named, parse

import tensorscript as ts
from tensorscript.ir.locations import make_location
from tensorscript.ir.types import INT


@pytest.fixture
def graph():
    return parse("""(%x: f32[4], %n: int)
        %a = ts.neg(%x) : f32[4]
        %b = ts.abs(%a) : f32[4]
        ts.write(%a, %x)
        %c = ts.add(%a, %b) : f32[4]
        return %c""")


@contextlib.contextmanager
def refused(graph, message):
    before = str(graph), {v: v.uses.get_length() for v in vars(named(graph)).values()}
    with pytest.raises(ts.GraphError, match=message):
        yield
    assert (str(graph), {v: v.uses.get_length() for v in vars(named(graph)).values()}) == before


def test_reading_nodes():
    graph = parse("""(%x: f32["n", 4], %c: bool)
        %y = ts.concat(%x, %x) {axis = 0} : f32["2*n", 4]
        %t = ts.transpose(%y) {order = [1, 0]} : f32[4, ?]
        ts.if(%c) do {
          %r = ts.random(#3) {distribution = "normal"} : f32[3]
          ts.yield()
        } { ts.yield() }
        return %t""")
    v = named(graph)
    joined, branch = graph.info(v.y.owner), graph.info(graph.find("ts.if"))
    assert joined.settings == {"axis": 0} and joined.schema == "ts.concat(*parts, axis=)"
    assert joined.matches(joined.schema) and joined.matches("ts.concat(*parts, axis=0)")
    assert not joined.matches("ts.concat(*parts, axis=1)")
    assert branch.is_random and branch.has_effects and not joined.has_effects
    assert graph.is_before(v.y.owner, v.r.owner) and not graph.is_before(v.r.owner, v.t.owner)
    assert graph.constant(v.r.owner.operands[0]) == 3 and graph.constant(v.y) is None
    assert graph.tensor_info(v.t).strides == (1, 4) and graph.tensor_info(v.y).symbols == {"n"}
    assert [op.name for op in graph.nodes][1:] == ["ts.concat", "ts.transpose", "ts.if"]


def test_inserting_and_replacing_later_uses(graph):
    v = named(graph)
    with graph.inserting_after(v.b.owner):
        scaled = graph.insert("ts.mul", v.b, graph.insert_constant(np.float32(10)))
    with refused(graph, "not defined before"):
        graph.replace_uses(v.b, scaled.result)
    graph.replace_uses(v.b, scaled.result, after=scaled)
    graph.set_name(scaled.result, "größer")
    np.testing.assert_array_equal(ts.Graph.parse(str(graph))(FLOATS, 0), FLOATS + 10 * abs(FLOATS))


def test_bad_edits_change_nothing(graph):
    v = named(graph)
    with refused(graph, "nearest are: ts.matmul"):
        graph.insert("ts.matmull", v.a, v.a)
    with refused(graph, r"ts.add\(lhs, rhs\)"):
        graph.insert("ts.add", v.a)
    with refused(graph, "ts.add"):
        graph.insert("ts.add", v.a, 1)
    with refused(graph, "not defined before"), graph.inserting_before(v.a.owner):
        graph.insert("ts.neg", v.c)
    with refused(graph, "not defined before"):
        graph.insert("ts.neg", graph.copy().inputs[0])
    with refused(graph, "cannot stand for"):
        graph.replace_uses(v.a, v.n)
    with refused(graph, "still uses"):
        graph.erase(v.b.owner)
    with refused(graph, "still used"):
        graph.erase_input(0)
    with refused(graph, "not an order"):
        graph.permute_inputs([0, 0])
    with refused(graph, "cannot have the sizes"):
        graph.refine(v.a, [5])


def test_moves_respect_uses_and_writes(graph):
    v, write = named(graph), graph.find("ts.write")
    with refused(graph, "writes memory that ts.abs uses"):
        graph.move(v.b.owner, write, after=True)
    assert not graph.can_move(v.c.owner, v.b.owner)
    apart = graph.insert("ts.exp", v.x)
    graph.move(apart, v.a.owner)
    assert graph.nodes[0] is apart


def test_nothing_moves_above_a_check_that_may_guard_it():
    graph = parse("""(%x: f32[?], %c: bool)
        ts.check(%c) {error = "IndexError", message = "no"}
        %item = ts.select(%x, #2) {axis = 0} : f32[]
        return %item""")
    assert not graph.can_move(graph.find("ts.select"), graph.find("ts.check"))


def test_inputs_and_outputs_keep_the_signature_in_step(graph):
    step = graph.add_input("step", INT)
    graph.add_output(graph.insert("ts.add", step, 1).result)
    graph.erase_input(1)
    graph.permute_inputs([1, 0])
    graph.permute_outputs([1, 0])
    graph.erase_output(1)
    assert graph(step=4, input0=FLOATS) == 5
    graph.pack_outputs()
    assert ts.Graph.parse(str(graph))(4, FLOATS) == (5,)


def test_new_blocks_and_clones(graph):
    v = named(graph)
    loop = graph.insert_loop(v.n, v.c)
    trip, carried = loop.body.block.args
    with graph.inserting_in(loop.body.block):
        branch = graph.insert_if(graph.insert("ts.lt", 0, trip).result, [carried.type])
    with graph.inserting_in(branch.then.block):
        added = graph.insert_clone(v.c.owner, {v.a: carried})
    graph.set_yield(branch.then.block, 0, added.result)
    with refused(graph, "not defined before"):
        graph.set_yield(branch.otherwise.block, 0, added.result)
    graph.set_yield(branch.otherwise.block, 0, carried)
    graph.set_yield(loop.body.block, 1, branch.results[0])
    graph.set_yield(graph.block, 0, loop.results[0])
    graph.lint()
    np.testing.assert_array_equal(graph(FLOATS, 3), FLOATS + 3 * abs(FLOATS))


def test_an_inserted_graph_keeps_its_own_weights():
    text = """(%x: f32[4])
        %w = ts.weight() {key = "w"} : f32[4]
        %y = ts.mul(%x, %w) : f32[4]
        return %y"""
    graph, other = (parse(text, {"w": np.full(4, n, "f")}) for n in (2, 3))
    graph.add_output(*graph.insert_graph(other, *graph.outputs))
    np.testing.assert_array_equal(graph(FLOATS), [2 * FLOATS, 6 * FLOATS])


def test_lint_finds_a_use_before_its_definition(graph):
    first = graph.nodes[0]
    first.detach()
    graph.block.insert_op_after(first, graph.nodes[0])
    graph.module.verify()
    with pytest.raises(ts.GraphError, match=r"ts\.abs: operand 0 is not defined"):
        graph.lint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ts.abs(%a)", "ts.abs(%z)", "line 4, column 17: .* not defined"),
        ("ts.abs", "ts.absolute", "line 4, column"),
        ("ts.abs(%a)", "ts.abs(%n)", "line 4, column 5: ts.abs"),
        ("ts.write(%a, %x)", "ts.write(%a, `)", "line 5, column 18"),
        ("ts.abs(%a)", 'ts.abs(%a) {note = "' + "x" * 80, "line 4, .* closing string"),
        ("ts.signature = ", 'ts.signature = "[]", other = ', "line 1, .* signature"),
    ],
)
def test_bad_text_gives_its_place(graph, old, new, message):
    with pytest.raises(ts.GraphError, match=message):
        ts.Graph.parse(str(graph).replace(old, new))


def test_text_beyond_ascii_survives():
    graph = parse("""(%x: f32["größe"], %c: bool)
        ts.check(%c) {error = "ValueError", message = "☃ \\22"}
        return %x""")
    graph.find("ts.check").location = make_location("/é/prög.py", 1, 0, "größe")
    parsed = ts.Graph.parse(graph.text(locations=True))
    assert parsed.info(parsed.find("ts.check")).source.file == "/é/prög.py"
    with pytest.raises(ValueError, match='☃ "'):
        parsed(FLOATS, False)


def test_pictures_nest_regions_and_show_shapes():
    graph = parse("""(%x: f32["n", 4], %c: bool)
        %r = ts.if(%c) : f32[?, 4] do {
          %y = ts.exp(%x) : f32[?, 4]
          ts.yield(%y)
        } { ts.yield(%x) }
        return %r""")
    check = ts.FileCheck().check("float32[n, 4]").check("if(%c)").check("subgraph cluster")
    check.check('"then"').check("exp(%x)").check('"else"').run(graph.to_dot())
    texts = [node.text for node in xml.etree.ElementTree.fromstring(graph.to_svg()).iter()]
    assert {"then", "exp(%x)", "%y: float32[?, 4]"} <= set(texts)


def test_the_alias_database_prints_and_draws(graph):
    aliases = graph.alias_db()
    assert "%a -> %a; written\n" in str(aliases) and "%c -> %c; escapes" in str(aliases)
    assert '"%x" -> "memory: the caller\'s tensors"' in aliases.to_dot()
