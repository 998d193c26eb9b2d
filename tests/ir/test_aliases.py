from graph_text import named, parse

from tensorscript.ir.analysis.aliases import AliasDb


def analyse(text):
    graph = parse(text)
    return graph, AliasDb(graph), named(graph)


def test_views_alias_and_fresh_results_do_not():
    _, db, v = analyse("""(%x: f32[4], %y: i64[4], %n: int)
        %a = ts.neg(%x) : f32[4]
        %view = ts.select(%a, %n) {axis = 0} : f32[]
        %b = ts.neg(%a) : f32[4]
        ts.write(%view, %view)
        return %b""")
    assert db.may_alias(v.a, v.view) and not db.may_alias(v.a, v.b)
    assert db.may_alias(v.x, v.y) and not db.may_alias(v.x, v.n)
    assert db.roots(v.view) == {v.a}
    assert db.has_writers(v.a) and not db.has_writers(v.b) and not db.has_writers(v.x)
    assert db.escapes(v.b) and db.escapes(v.x) and not db.escapes(v.a)
    assert [op.name for op in db.writers(v.a)] == ["ts.write"]


def test_meeting_in_a_branch_does_not_share_writers():
    _, db, v = analyse("""(%x: f32[4], %c: bool)
        %w = ts.weight() {key = "w"} : f32[4]
        %a = ts.neg(%x) : f32[4]
        ts.write(%a, %w)
        %r = ts.if(%c) : f32[4] do { ts.yield(%w) } { ts.yield(%a) }
        return %r""")
    assert db.roots(v.r) == {v.w, v.a}
    assert db.has_writers(v.r) and not db.has_writers(v.w) and not db.may_alias(v.w, v.a)


def test_nested_lists_carry_aliases():
    _, db, v = analyse("""(%x: f32[4], %log: list<f32[4]>, %n: int)
        %a = ts.neg(%x) : f32[4]
        %b = ts.neg(%x) : f32[4]
        %inner = ts.list() : list<f32[4]>
        %outer = ts.list(%inner) : list<list<f32[4]>>
        %again = ts.get(%outer, %n) : list<f32[4]>
        ts.append(%again, %a)
        %item = ts.get(%inner, %n) : f32[4]
        ts.write(%item, %x)
        ts.append(%log, %b)
        %given = ts.get(%log, %n) : f32[4]
        return %n""")
    assert db.has_writers(v.a) and db.has_writers(v.inner) and not db.has_writers(v.outer)
    assert db.may_contain_alias(v.outer, v.a) and not db.may_alias(v.outer, v.a)
    assert not db.may_contain_alias(v.outer, v.b)
    assert db.escapes(v.b) and not db.escapes(v.a)
    assert db.may_alias(v.given, v.x) and db.roots(v.given) == {v.log, v.b}


def test_a_write_late_in_a_loop_comes_before_the_next_trip():
    _, db, v = analyse("""(%x: f32[4], %n: int, %c: bool)
        %a = ts.neg(%x) : f32[4]
        %b = ts.abs(%a) : f32[4]
        %p, %q = ts.loop(%n, %c, %a, %b) : f32[4], f32[4] do {
        ^bb0(%i: int, %front: f32[4], %back: f32[4]):
          %d = ts.abs(%a) : f32[4]
          %e = ts.abs(%a) : f32[4]
          ts.write(%back, %d)
          ts.yield(%c, %back, %front)
        }
        return %p""")
    assert db.roots(v.back) == {v.a, v.b}
    assert db.is_written_between(v.a, v.b.owner, v.d.owner)
    assert not db.is_written_between(v.a, v.d.owner, v.e.owner)
    assert not db.is_written_between(v.a, v.a.owner, v.p.owner)
    assert db.is_written_inside(v.a, v.p.owner) and not db.is_written_inside(v.d, v.p.owner)
    assert db.is_written_after(v.a, v.e.owner) and not db.is_written_after(v.a, v.p.owner)


def test_recursive_calls_write_and_return_their_arguments():
    _, db, v = analyse("""(%x: f32[4])
        %a = ts.neg(%x) : f32[4]
        %b = ts.neg(%x) : f32[4]
        %r = ts.call(%a) {callee = "f"} : f32[4]
        return %r
        @f(%p: f32[4])
        ts.write(%p, %p)
        %s = ts.call(%p) {callee = "f"} : f32[4]
        return %p""")
    assert db.roots(v.r) == {v.a} and not db.has_writers(v.b)
    assert db.is_written_inside(v.a, v.r.owner)


def test_python_may_keep_write_and_return_what_it_is_given():
    _, db, v = analyse("""(%x: f32[4])
        %a = ts.neg(%x) : f32[4]
        %b = ts.neg(%x) : f32[4]
        %items = ts.list(%a) : list<f32[4]>
        ts.python_call(%items) {callee = "keep"}
        %r = ts.python_call() {callee = "give"} : f32[4]
        return %x""")
    assert db.may_alias(v.r, v.a) and db.may_alias(v.r, v.x) and not db.may_alias(v.r, v.b)
    assert db.is_written_inside(v.a, v.r.owner) and db.escapes(v.a) and not db.has_writers(v.b)
