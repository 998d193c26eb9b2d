"""Flags, iterators, structured arrays and times, and NumPy's own Python."""

import sys
import types
from itertools import chain

import numpy as np
import pytest
from numpy_tables import agree, define, interpreted, outcome, table

import tensorscript as ts
from tensorscript.ir.errors import CompileError


@table("""
    np.array(x, copy=np._CopyMode.IF_NEEDED), np.array(x, subok=True), np.zeros(n, device="cpu")
    w = np.array(x, copy=np._CopyMode.ALWAYS); w += 1; w, np.sum(m, axis=0, out=None)
    np.asarray(m.T, order="C", copy=False)  # raises
    [w.flags.c_contiguous for w in (m, m.T, m[:, 1], s)], m.T.flags["F"], m.T.flags.fnc
    m.flags.writeable, np.broadcast_to(x, (2, len(x))).flags.writeable, s.flags.writeable
    w = x * 2; w.setflags(write=False); w.fill(1) if flag else 0; w  # raises
    w = m * 2; both = [w]; w.shape = 3, -1; w, both[0].shape
    w = np.ndarray((n, 2), "int8"); w[:] = 3; w
    np.polyfit(np.arange(len(x) + 3), np.r_[x, v], 1, cov=True), np.asarray_chkfinite(x)
    np.histogram(z, "auto"), np.histogram_bin_edges(j, "sturges"), np.histogram(z, "fd", (-1, 1))
    np.pad(z, 1, "reflect", reflect_type="odd")
    nodes, weights = np.polynomial.legendre.leggauss(5); np.exp(nodes * r) @ weights
    c = np.arange(3.0); d = np.polynomial.chebyshev.cheb2poly(c); c[0] = r; c, d
""")
def test_habits(snippet):
    agree(snippet)


@table("""
    [float(e) for e in np.nditer(m)], [float(e) for e in np.nditer(m.T)]
    [p * q for p, q in np.nditer([m, v], order="F")], [e + 0 for e in np.nditer(m[::-1], order="C")]
    it = np.nditer(m.T, ["multi_index"]); [(it.multi_index, e * 1) for e in it], it.finished
    it = np.nditer(m, ["f_index"], ["readwrite"]); it[0] = 7; it.iternext(), it.index, m
""")
def test_nditer(snippet):
    agree(snippet)


def test_nditer_does_not_guess_at_memory_that_runs_backwards():
    with pytest.raises(ts.LimitError, match='order="C"'):
        ts.script(lambda x: [float(e) for e in np.nditer(x)])(np.arange(3.0)[::-1])


def test_a_shape_that_needs_a_copy_cannot_be_assigned():
    def flatten(x):
        y = (x * 2).T
        y.shape = x.size
        return y

    with pytest.raises(AttributeError, match="in-place"):
        ts.script(flatten)(np.ones((2, 3)))


BODY = "np.dtype([('id', 'i4'), ('at', 'f8', 3), ('born', 'M8[D]')])"
PAIRS = "p = np.zeros(len(x), [('j', 'i1'), ('x', 'f8')]); p['j'] = j; p['x'] = x"
DATES = "d = (i * 4000).astype('M8[D]'); d[i == 3] = np.datetime64('NaT'); h = j.astype('m8[h]')"


@table(f"""
    p = np.ones(len(m), {BODY}); p["at"] += m; p["id"][:1] = 7; p, p[::-1], p[mask], p.shape
    p = np.zeros(4, {BODY}); q = p[n % 4]; q["at"] = v; q[0] = k; p[0] = 1, r, 5; p, q["id"], len(q)
    {PAIRS}; np.sort(p, order="j"), p.argsort(), np.concatenate([p, p[:1]]), p == p[::-1]
    {PAIRS}; [a * b for a, b in p], np.where(mask, p, p[::-1]), type(p) is np.ndarray
    np.array([(e, n) for e in reals], [("a", "f4"), ("b", "u1")]), np.array((r, n), "f8,i8")
    {DATES}; d + h, d - d[::-1], np.diff(d) / np.timedelta64(1, "W"), d > np.datetime64("1980")
    {DATES}; d.astype("M8[M]"), d.astype("M8[Y]").astype("M8[h]"), d.astype(int), d.view("i8")
    {DATES}; h * r, h * k, h / 2, h // np.timedelta64(n, "m"), -h % np.timedelta64(2, "h"), d != d
    {DATES}; np.sort(d), d.max(), d.min(), d.argmax(), h.sum(), h.mean(), np.unique(d), np.isnat(d)
    {DATES}; d += k; d[:1] = "2001-02-03"; d, np.searchsorted(np.sort(d), d + h), [*d[:1]]
    np.arange("2020-02", "2020-03", dtype="M8[D]") + n, np.array(["2020-01-05"], "M8") + n
    np.arange(np.datetime64(k, "D"), np.datetime64("1970-01-04"), np.timedelta64(12, "h"))
""")
def test_structured_arrays_and_times(snippet):
    agree(snippet)


def move(bodies, days):
    bodies["at"] += 1
    bodies["born"] += days
    return bodies, bodies[1:], bodies[0]["born"]


@pytest.mark.parametrize("route", ["script", pytest.param("archive", marks=pytest.mark.slow)])
def test_compound_arguments_are_written_in_place(route, tmp_path):
    def call(size):
        return np.ones(size, eval(BODY)), np.timedelta64(size, "D")

    compiled = ts.script(move)
    if route == "archive":
        ts.compile(move, [call(2), call(3)]).save(tmp_path / "move.tsa")
        compiled = ts.load(tmp_path / "move.tsa")
    (wanted, _), (found, given) = outcome(move, call(4)), outcome(compiled, call(4))
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    np.testing.assert_array_equal(given[0], wanted[0])
    assert found[0] is given[0] and np.shares_memory(found[1], given[0])


LOG = np.zeros(2, [("count", "i8"), ("last", "f4")])


def test_a_global_structured_array_is_state():
    def note(value):
        LOG["count"] += 1
        LOG[1]["last"] = value

    compiled = ts.script(note)
    compiled(1.5), compiled(2.5)
    assert LOG.tolist() == [(2, 0.0), (2, 2.5)]


def test_what_compound_arrays_lack_is_refused():
    program, calls = define(f"{DATES}; np.median(d)")
    with pytest.raises(CompileError, match="not supported for structured arrays, dates"):
        interpreted(program, calls[:2])


@pytest.mark.parametrize("program", [lambda x: x * 2, lambda x: x.mean(), lambda x: np.sum(x)])
def test_a_masked_array_or_a_table_says_how_to_convert_it(program, monkeypatch):
    with pytest.raises(CompileError, match=r"x\.filled"):
        ts.script(program)(np.ma.array([1.0, 2.0], mask=[True, False]))
    for name in ("DataFrame", "Series", "Index"):
        setattr(PANDAS, name, getattr(PANDAS, name, type(name, (), {"__module__": "pandas.core"})))
    monkeypatch.setitem(sys.modules, "pandas", PANDAS)
    with pytest.raises(CompileError, match=r"pandas Series(.|\n)*to_numpy"):
        ts.script(program)(PANDAS.Series())


PANDAS = sys.modules.get("pandas") or types.ModuleType("pandas")


def test_functions_that_branches_define_stay_apart():
    def program(x, n):
        if n > 1:

            def change(v):
                return v + n

        else:

            def change(v):
                return v * n

        return np.apply_along_axis(change, 0, x)

    compiled = ts.script(program)
    assert [compiled(np.ones(1), n)[0] for n in (2, -3)] == [3, -3]


@pytest.mark.parametrize("build", [ts.script, pytest.param(ts.jit, marks=pytest.mark.slow)])
def test_a_returned_structured_array_shares_memory_with_its_views(build):
    dtype = np.dtype([("mass", "f8"), ("place", "f4", 3), ("wave", "c16"), ("day", "M8[D]")])

    def program(x):
        made = np.zeros(len(x), dtype)
        made["mass"] = x
        fields = made["mass"], made["mass"][::-2], made["place"][:, 1], made["wave"], made["day"]
        return *fields, made[1:], made[2], made

    found, wanted = build(program)(np.arange(4.0)), program(np.arange(4.0))
    for results in found, wanted:
        for name in dtype.names:
            results[-1][name] += np.ones(results[-1][name].shape, int).cumsum(0)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def written_through(results):
    """The results, after a write to each of the arrays and records among them."""
    for count, result in enumerate(results, 1):
        result[result.dtype.names[-1] if result.dtype.names else ...] += count
    return results


def test_records_in_a_list_share_memory_too():
    def program(n):
        made = np.zeros(n, [("mass", "f8"), ("count", "i4")])
        rows, parts = [made[i] for i in range(n)], [made[i:].copy() for i in range(n)]
        return rows, parts, [it["count"][::-1] for it in parts], [made["mass"], made]

    results = ts.script(program)(3), program(3)
    for pair in zip(*(written_through([*chain(*it)]) for it in results), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.slow
def test_a_slice_of_a_packed_argument_is_a_view():
    dtype = np.dtype([("inner", [("x", "f8"), ("y", "i2")]), ("place", "f4", 2), ("flag", "u1")])

    def program(a):
        a["inner"]["y"].ravel()[0] = 7
        return (
            a[1:],
            a[1, 2],
            a["inner"][::-1],
            a["inner"]["x"].reshape(-1)[::2],
            a["place"][..., 1],
        )

    given = np.zeros((2, 3), dtype), np.zeros((2, 3), dtype)
    results = map(written_through, (ts.jit(program)(given[0]), program(given[1])))
    for pair in (given, *zip(*results, strict=True)):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_part_of_a_structured_array_beside_a_longer_field_is_refused():
    def program(n):
        made = np.zeros(n, [("mass", "f8"), ("count", "i8")])
        return made[:2], made["mass"]

    with pytest.raises(ts.LimitError, match="Return the whole array"):
        ts.script(program)(4)


def test_polyfit_compiles_in_silence(capfd):
    ts.script(lambda x: np.polyfit(x, x * x, 2, w=x))(np.arange(1.0, 6.0))
    assert tuple(capfd.readouterr()) == ("", "")
