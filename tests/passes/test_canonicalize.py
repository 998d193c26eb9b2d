"""Each rule, by the text that it leaves and by the interpreter's results before and after."""

import numpy as np
import pytest
from graph_text import FLOATS, named, parse, transformed

import tensorscript as ts

CHECK = '{error = "ValueError", message = "no"}'


def canonical(text, *calls, weights=None):
    return transformed(text, "ts-canonicalize", *calls, weights=weights)


def kinds(graph):
    skipped = ("ts.constant", "ts.yield", "builtin.module", "func.func", "func.return")
    return [op.name.removeprefix("ts.") for op in graph.module.walk() if op.name not in skipped]


def test_numbers_fold_as_the_machine_computes_them():
    graph = canonical(
        """(%n: int)
        %a = ts.add(#9223372036854775807, #1) : int
        %b = ts.floor_div(#-7, #2) : int
        %c = ts.mod(#7, #0) : int
        %d = ts.div(#1.0, #0.0) : float
        %e = ts.overflows(#9223372036854775807, #1) {operation = "add"} : bool
        return %a, %b, %c, %d, %e""",
        (0,),
    )
    assert graph(0) == (-(2**63), -4, 0, np.inf, True) and kinds(graph) == []


@pytest.mark.parametrize(
    ("expression", "remaining"),
    [
        ("ts.mul(%x, #1.0)", []),
        ("ts.sub(%x, #0.0)", []),
        ("ts.add(%x, #-0.0)", []),
        ("ts.add(%x, #0.0)", ["add"]),
        ("ts.mul(%x, #0.0)", ["mul"]),
        ("ts.sub(%x, %x)", ["sub"]),
        ("ts.div(%x, %x)", ["div"]),
    ],
)
def test_float_algebra_keeps_nan_and_the_sign_of_zero(expression, remaining):
    graph = canonical(f"(%x: float)\n%y = {expression} : float\nreturn %y", (-0.0,), (np.nan,))
    assert kinds(graph) == remaining


def test_a_product_with_one_is_still_new_memory():
    graph = canonical(
        """(%x: f32[4])
        %one = ts.full(#1.0) : f32[]
        %y = ts.mul(%x, %one) : f32[4]
        return %y""",
        (FLOATS,),
    )
    assert kinds(graph) == ["copy"]


def test_weights_fold_without_being_duplicated():
    weights = {"small": np.arange(100, dtype="f"), "large": np.ones((200, 200), "f")}
    graph = canonical(
        """(%x: f32[4])
        %small = ts.weight() {key = "small"} : f32[100]
        %large = ts.weight() {key = "large"} : f32[200, 200]
        %root = ts.sqrt(%small) : f32[100]
        %turned = ts.transpose(%large) {order = [1, 0]} : f32[200, 200]
        %negated = ts.neg(%large) : f32[200, 200]
        %product = ts.matmul(%negated, %turned) : f32[200, 200]
        %total = ts.reduce(%root) {axes = [0], combine = "add"} : f32[]
        return %product, %total""",
        (FLOATS,),
        weights=weights,
    )
    assert not graph.find("ts.sqrt") and graph.find("ts.transpose") and graph.find("ts.neg")
    assert "small" not in graph.weights and len(graph.weights) == 2


def test_a_tensor_that_is_written_does_not_become_a_constant():
    graph = canonical(
        """(%x: f32[4])
        %ones = ts.full(#1.0, #4) : f32[4]
        %twos = ts.add(%ones, %ones) : f32[4]
        ts.write(%twos, %x)
        %y = ts.neg(%twos) : f32[4]
        return %y""",
        (FLOATS,),
    )
    assert "add" in kinds(graph)


def test_common_subexpressions_respect_writes_and_the_caller():
    graph = canonical(
        """(%x: f32[4])
        %a = ts.exp(%x) : f32[4]
        %b = ts.exp(%x) : f32[4]
        %sum = ts.add(%a, %b) : f32[4]
        ts.write(%x, %sum)
        %c = ts.exp(%x) : f32[4]
        %d = ts.exp(%x) : f32[4]
        return %c, %d""",
        (FLOATS,),
    )
    assert kinds(graph) == ["exp", "add", "write", "exp", "exp"]


def test_a_repeated_check_goes():
    graph = canonical(
        f"""(%n: int)
        %a = ts.lt(%n, #3) : bool
        ts.check(%a) {CHECK}
        %b = ts.lt(%n, #3) : bool
        ts.check(%b) {CHECK}
        return %n""",
        (1,),
        (5,),
    )
    assert kinds(graph) == ["lt", "check"]


def test_dead_writes_lists_and_carried_values_go():
    graph = canonical(
        """(%x: f32[4], %n: int)
        %scratch = ts.neg(%x) : f32[4]
        %log = ts.list() : list<int>
        %kept, %dead = ts.loop(%n, #True, #0, #0) : int, int do {
        ^bb0(%i: int, %total: int, %count: int):
          ts.write(%scratch, %x)
          ts.append(%log, %i)
          %t = ts.add(%total, %i) : int
          %c = ts.add(%count, #1) : int
          ts.yield(#True, %t, %c)
        }
        return %kept""",
        (FLOATS, 4),
    )
    assert kinds(graph) == ["loop", "add"]


def test_a_loop_that_may_never_end_stays():
    graph = canonical("""(%c: bool)
        ts.loop(#9223372036854775807, %c) do {
        ^bb0(%i: int):
          ts.yield(%c)
        }
        return %c""")
    assert kinds(graph) == ["loop"]


@pytest.mark.parametrize(
    ("trips", "remaining"), [("#0", []), ("#1", ["mul"]), ("#2", ["loop", "mul"])]
)
def test_short_loops(trips, remaining):
    graph = canonical(
        f"""(%n: int)
        %r, %same = ts.loop({trips}, #True, %n, %n) : int, int do {{
        ^bb0(%i: int, %a: int, %b: int):
          %t = ts.mul(%a, %b) : int
          ts.yield(#True, %t, %b)
        }}
        return %r, %same""",
        (3,),
    )
    assert kinds(graph) == remaining


def test_small_branches_on_numbers_become_choices():
    graph = canonical(
        """(%c: bool, %n: int)
        %r, %flag = ts.if(%c) : int, bool do {
          %t = ts.neg(%n) : int
          ts.yield(%t, #True)
        } { ts.yield(%n, #False) }
        return %r, %flag""",
        (True, 2),
        (False, 2),
    )
    assert kinds(graph) == ["neg", "where"] and graph.outputs[1] is graph.inputs[0]


def test_a_branch_that_raises_becomes_a_check():
    graph = canonical(
        f"""(%c: bool, %x: f32[4])
        %r = ts.if(%c) : f32[4] do {{
          ts.check(#False) {CHECK}
          %never = ts.exp(%x) : f32[4]
          ts.yield(%never)
        }} {{
          %y = ts.neg(%x) : f32[4]
          ts.yield(%y)
        }}
        return %r""",
        (True, FLOATS),
        (False, FLOATS),
    )
    assert kinds(graph) == ["not", "check", "neg"]


def test_a_fixed_list_becomes_carried_values():
    graph = canonical(
        """(%x: f32[4], %n: int)
        %items = ts.list(%x) : list<f32[4]>
        ts.append(%items, %x)
        ts.loop(%n, #True) do {
        ^bb0(%i: int):
          %old = ts.get(%items, #1) : f32[4]
          %new = ts.add(%old, %x) : f32[4]
          ts.set(%items, #1, %new)
          ts.yield(#True)
        }
        %r = ts.concat_list(%items) {axis = 0, stack = true} : f32[?, 4]
        return %r""",
        (FLOATS, 0),
        (FLOATS, 3),
    )
    assert kinds(graph) == ["loop", "add", "unsqueeze", "unsqueeze", "concat"]


def test_a_copy_stays_only_while_its_original_changes_under_it():
    graph = canonical(
        """(%x: f32[4])
        %early = ts.copy(%x) : f32[4]
        %late = ts.cast(%x) : f32[4]
        %y = ts.neg(%early) : f32[4]
        ts.write(%x, %y)
        %z = ts.abs(%late) : f32[4]
        return %z""",
        (FLOATS,),
    )
    assert kinds(graph) == ["cast", "neg", "write", "abs"]


def test_a_size_that_only_a_type_knew_is_not_lost():
    graph = canonical(
        """(%x: f32[?], %y: f32[4])
        %r = ts.if(#True) : f32[1] do { ts.yield(%x) } { ts.yield(%x) }
        %sum = ts.add(%r, %y) : f32[4]
        return %sum""",
        (FLOATS[:1], FLOATS),
    )
    assert graph.tensor_info(named(graph).sum.owner.lhs).sizes == (1,)


def test_inlining_leaves_recursion_and_chosen_composites():
    text = """(%x: f32[4], %n: int)
        %y = ts.call(%x) {callee = "plain"} : f32[4]
        %m = ts.call(%n) {callee = "down"} : int
        return %y, %m
        @plain(%a: f32[4])
        %r = ts.composite(%a) {function = "relu"} : f32[4] do {
          %zero = ts.full(#0.0) : f32[]
          %t = ts.max(%a, %zero) : f32[4]
          ts.yield(%t)
        }
        return %r
        @down(%k: int)
        %more = ts.lt(#0, %k) : bool
        %s = ts.if(%more) : int do {
          %less = ts.sub(%k, #1) : int
          %u = ts.call(%less) {callee = "down"} : int
          ts.yield(%u)
        } { ts.yield(%k) }
        return %s"""
    graph = transformed(text, "ts-inline", (FLOATS, 3))
    assert list(graph.functions) == ["main", "down"] and not graph.find("ts.composite")
    assert transformed(text, "ts-inline{keep=relu}", (FLOATS, 3)).find("ts.composite")


def test_fusion_groups_are_regions_that_no_write_splits():
    graph = transformed(
        """(%x: f32[4])
        %early = ts.exp(%x) : f32[4]
        %negated = ts.neg(%x) : f32[4]
        ts.write(%x, %negated)
        %late = ts.tanh(%x) : f32[4]
        %sum = ts.add(%early, %late) : f32[4]
        %total = ts.reduce(%sum) {axes = [0], combine = "add"} : f32[]
        return %total""",
        "ts-fuse",
        (FLOATS,),
    )
    check = ts.FileCheck().check("ts.exp").check("ts.write").check('function = "fusion"')
    check.check_next("ts.tanh").check_next("ts.add").check_next("ts.reduce").run(graph)


def test_sizes_that_turn_out_to_conflict_become_a_failure():
    graph = parse("""(%x: f32[3], %y: f32[4])
        %r = ts.if(#True) : f32[?] do { ts.yield(%x) } { ts.yield(%y) }
        %sum = ts.add(%r, %y) : f32[4]
        return %sum""")
    ts.run_passes(graph, "ts-canonicalize")
    with pytest.raises(RuntimeError, match="does not broadcast"):
        graph(FLOATS[:3], FLOATS)


def test_a_status_flag_is_threaded():
    graph = canonical(
        """(%c: bool, %x: f32[4])
        %status, %early = ts.if(%c) : int, f32[4] do {
          %a = ts.exp(%x) : f32[4]
          ts.yield(#1, %a)
        } {
          %b = ts.tanh(%x) : f32[4]
          ts.yield(#0, %b)
        }
        %running = ts.eq(%status, #0) : bool
        %r = ts.if(%running) : f32[4] do {
          %d = ts.neg(%early) : f32[4]
          ts.yield(%d)
        } { ts.yield(%early) }
        return %r""",
        (True, FLOATS),
        (False, FLOATS),
    )
    assert kinds(graph) == ["if", "exp", "tanh", "neg"]


@pytest.mark.parametrize(("between", "branches"), [("", 0), ("ts.write(%x, %zero)", 1)])
def test_a_later_check_decides_a_branch_unless_an_effect_comes_first(between, branches):
    graph = canonical(
        f"""(%c: bool, %x: f32[4])
        %zero = ts.full(#0.0) : f32[]
        %r = ts.if(%c) : f32[4] do {{
          %a = ts.exp(%x) : f32[4]
          ts.yield(%a)
        }} {{
          %nothing = ts.undefined() : f32[4]
          ts.yield(%nothing)
        }}
        {between}
        ts.check(%c) {CHECK}
        return %r""",
        (True, FLOATS),
        (False, FLOATS),
    )
    assert kinds(graph).count("if") == branches
