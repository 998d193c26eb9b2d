import pytest
from graph_text import parse

from tensorscript.ir.errors import CompileError
from tensorscript.passes.layouts import check_layouts

TRANSPOSED = "ts.transpose(%x) {order = [1, 0]}"
AS_GIVEN = "ts.transpose(%x) {order = [0, 1]}"


def program(view, rest):
    return parse(f"""(%s: f32[], %x: f32[4, 4], %n: int)
        %t = {view} : f32[4, 4]
        %y = ts.neg(%t) : f32[4, 4]
        %r = ts.reshape(%y, #16) : f32[16]
        {rest}""")


@pytest.mark.parametrize(
    "rest",
    ["ts.write(%r, %s)\nreturn %y", "ts.write(%y, %s)\n%u = ts.neg(%r) : f32[16]\nreturn %u"],
)
def test_a_write_that_the_other_sees(rest):
    with pytest.raises(CompileError, match="view or a copy"):
        check_layouts(program(TRANSPOSED, rest))
    assert check_layouts(program(AS_GIVEN, rest)) == {1}


@pytest.mark.parametrize(
    "rest",
    [
        "return %r, %y",
        "ts.write(%r, %s)\nreturn %r",
        "%u = ts.neg(%y) : f32[4, 4]\nts.write(%r, %s)\nreturn %u, %r",
    ],
)
def test_harmless_uses_are_accepted(rest):
    assert check_layouts(program(TRANSPOSED, rest)) == set()


def test_a_loop_shows_a_write_only_to_memory_that_outlives_the_trip():
    def looped(before, inside):
        return parse(f"""(%s: f32[], %x: f32[4, 4], %n: int)
            %t = {TRANSPOSED} : f32[4, 4]
            {before}
            ts.loop(%n, #True) do {{
            ^bb0(%i: int):
              {inside}
              %r = ts.reshape(%y, #16) : f32[16]
              ts.write(%r, %s)
              ts.yield(#True)
            }}
            return %n""")

    made = "%y = ts.neg(%t) : f32[4, 4]"
    assert check_layouts(looped("", made)) == set()
    with pytest.raises(CompileError):
        check_layouts(looped(made, ""))


def test_contiguous_settles_the_order():
    graph = program(
        f"{TRANSPOSED} : f32[4, 4]\n%c = ts.contiguous(%t)", "ts.write(%r, %s)\nreturn %y"
    )
    negation = graph.find_all("ts.neg")[0]
    negation.operands[0] = graph.find_all("ts.contiguous")[0].result
    assert check_layouts(graph) == set()
