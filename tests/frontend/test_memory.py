"""Views, memory order and forbidden writes, for arguments in several layouts."""

import linecache
import re
import warnings

import numpy as np
import pytest
import torch
from captured import graph_of

import tensorscript as ts
from tensorscript.ir.errors import ValueLimitError
from tensorscript.passes.legalize.plain_inputs import assume_plain_inputs
from tensorscript.passes.pipeline import optimize

SHAPES = [(3, 4), (4, 3), (1, 4), (3, 1)]
LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "rows": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
}
HELPERS = """
def deepen(x, n):
    return x if n == 0 else deepen(x.T, n - 1)

def poke(y):
    y.reshape(-1)[1] = 99.0
    return y
"""


def program_of(snippet):
    *statements, last = snippet.replace(" | ", "\n").replace("; ", "\n").split("\n")
    body = "".join(f"    {line}\n" for line in [*statements, f"return {last}"])
    source, file = f"{HELPERS}\ndef program(x, t, n):\n{body}", f"<{snippet}>"
    linecache.cache[file] = 0, None, source.splitlines(keepends=True), file
    scope = {"np": np, "torch": torch, "F": torch.nn.functional, "__name__": "table"}
    exec(compile(source, file, "exec"), scope)
    return scope["program"]


def arguments(snippet, shape, layout, n):
    arrays = [np.arange(np.prod(s), dtype=float).reshape(s) % 7 for s in (shape, (2, *shape))]
    convert = torch.from_numpy if snippet.startswith("'torch'") else lambda x: x
    return *(convert(LAYOUTS[layout](x)) for x in arrays), n


def summary(value):
    if isinstance(value, list | tuple):
        return [summary(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist(), value.flags.writeable
    return value.tolist() if isinstance(value, torch.Tensor) else value


def outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args)
    except (ValueError, RuntimeError, IndexError) as error:
        result = type(error)
    return summary([result, *args])


def agree(snippet, build=graph_of):
    program = program_of(snippet)
    compiled = build(program, [arguments(snippet, shape, "C", 1) for shape in SHAPES[:2]])
    if build is graph_of:
        compiled.module.verify()
    for shape in SHAPES:
        for layout in LAYOUTS:
            for n in range(3) if re.search(r"\bn\b", snippet) else [0]:
                found, wanted = (
                    outcome(function, arguments(snippet, shape, layout, n))
                    for function in (compiled, program)
                )
                assert found == wanted, (shape, layout, n)


def table(text, prefix=""):
    lines = [prefix + line.strip() for line in text.strip().splitlines()]
    return pytest.mark.parametrize("snippet", lines)


@table("""
    d = np.diag(x); d[d == 0] = 1.0; d.sum()
    x.diagonal()[n:] += 1; x
    np.broadcast_to(x, x.shape)[0] = 5; x
    w = np.lib.stride_tricks.sliding_window_view(x[0], 1); w.T[0].fill(3); x
    np.lib.stride_tricks.sliding_window_view(x[0], 1, writeable=True)[0] = 9; x
    x.imag[0] = 1; x
    d = np.diag(x > 1) | try: |     d *= n | except ValueError: |     x[0] = 8 | x
    np.add(x[0, 0], 1, out=np.diag(x)); x
    np.diag(x)[[0, 99]] = 1; x
    d = np.diag(x).copy(); d[0] = 9; d
    b = np.broadcast_to(x[0], (n + 1, x.shape[1])).reshape(-1); b[0] = 9; b.copy()
    b = np.broadcast_to(x, x.shape).ravel(); b[0] = 9; b.copy()
    d = np.diag(x) if n else x[0]; d[0] = 9; x
    d = np.diag(x) | for i in range(n): |     d = d + 1 | d[0] = 9; d.sum()
    d = x[0] | for i in range(n): |     d[0] = 9 + i |     d = np.diag(x) | x
    rows = [x[0]] | for i in range(n): |     rows.append(np.diag(x)) | rows[-1][0] = 9; x
    rows = [[x[0]] for i in range(n + 1)]; rows[n].append(np.diag(x)); rows[0][-1][0] = 9; x
    deepen(np.broadcast_to(x, x.shape) if n == 1 else x, n)[0] = 9; x
    try: |     np.diag(x)[0] = 1 | except ValueError: |     x[0] = 8 | x
    np.diag(x), np.diag(x)[1:], np.diag(x) + 1, [np.diag(x) for i in range(n)]
    np.diag(x + 1j), x[:] is x, x[...] is x, x.view() is x, x[0].T is x[0], np.asarray(x) is x
    v = x[0]; v.T is v, v.reshape(-1) is v, v.transpose() is v, v.real is v
""")
def test_read_only_views(snippet):
    agree(snippet)


@table("""
    poke(x * 2), poke(-x.T), poke(np.exp(x) + x), poke(x + x[0])
    poke(np.zeros_like(x)), poke(np.ones_like(x.T)), poke(np.full_like(t, 2))
    y = np.zeros_like(x); poke(y.T); y
    poke(np.zeros_like(x, order="C")), poke(np.zeros(x.shape, order="F"))
    poke(np.zeros_like(x, order="A")), poke(np.array(x, order="A")), poke(x.copy("A"))
    poke(np.sort(x)), poke(np.sort(x.T, 0)), poke(np.argsort(x))
    poke(x.copy()), poke(np.copy(x)), poke(np.array(x.T)), poke(t.astype("float32"))
    poke(x[:, [0, 0]]), poke(x[[0, 0]]), poke(t[[1, 0]]), poke(t[:, [0, 0]])
    poke(x + np.ones(x.shape)), poke(np.where(x > 1, x, 0)), poke(x @ x.T + np.ones((2, 1, 1)))
    poke(t.transpose(1, 0, 2) + 1), poke((t + 1)[0]), poke(np.cumsum(x, 0))
    y = x + 1; r = y.ravel(); y += 1; r
    y = x + 1; y[:, 0].ravel()[0] = 9; np.ascontiguousarray(y[0])[-1] = 8; y
    poke((x.T if n else x) * 2)
    y = x[:, :1] + 1 if n else x; poke(x + y)
    poke(np.concatenate([x, x])), poke(np.hstack([x.T, x.T * 2])), poke(np.vstack([x, x]).T)
    y = x | for i in range(n): |     y = y.T + 1 | poke(y)
    ys = [x + i for i in range(n + 1)]; ys.append(x.T * 2); poke(ys[n] + 1), poke(ys[-1])
    poke(deepen(x + 1, n) * 2)
    y = x * 2; np.ascontiguousarray(y)[0] = 9; np.asfortranarray(y)[-1] = 8; y
    x.ravel("K"), x.T.flatten("A"), (t + 1).ravel("K"), x.reshape(-1, order="A")
    y = x * 2; y.ravel("K")[1] = 9; y
""")
def test_numpy_memory_order(snippet):
    agree(snippet)


@table(
    """
    x.T.view(-1)[0] = 9.0; x
    x.view(-1), 0
    (x + 1).view(-1), (t * 2).view(2, -1)
    t[:, :, :2].view(2, -1)
    t.transpose(0, 1).view(-1, t.shape[2])
    (x.T @ x).view(-1), x.T.contiguous().view(-1), x.T.view(x.shape[1], 1, -1)
    y = x.T * 2; y.view(-1)[0] = 9; y
    y = x | for i in range(n): |     y = y.T | y.view(-1)[0] = 9; x
    y = x.T if n else x; y.view(-1).sum()
    y = x + 1 | for i in range(n): |     y = y.T * 2 | y.view(-1)
    try: |     y = x.view(-1) | except RuntimeError: |     y = x.reshape(-1) + 1 | y
    poke(x.clone()), poke(torch.zeros_like(x.T)), poke(x.float()), poke(x.T.relu())
    poke(x + torch.ones(x.shape)), poke(torch.ones(x.shape) + x), poke(x.sort(0).values)
    poke(2**x), poke(x**2)
    poke(x.cumsum(0)), poke(torch.cat([x, x])), poke(x[[0, 0]]), poke(x[:, [0, 0]])
    y = x.T + 1; y.contiguous().add_(1); y
    y = x * 1; y[:, 0].contiguous().add_(1); y[0].contiguous().add_(2); y
    y = t[None].contiguous(memory_format=torch.channels_last) * 2; poke(y)
    x[0].expand(n + 1, -1).add_(1); x
    x[:1].expand(3, -1)[n].add_(1); x[:1].expand(3, -1).fill_(2); x
    x[:1].expand(3, -1)[:] = 4; x
    x[0].expand(2, -1)[:] = torch.ones(2, 1); x
    y = x[:1].expand(2, -1) if n else x; y *= 2; x
    torch.add(x, 1, out=x[:1].expand(x.shape)); x
    x[0].expand(4, -1).view(2, 2, -1).mul_(2); x
    x[0].expand(4, -1).reshape(-1).mul_(2), x
    v = torch.arange(6.0); v[n:] = v[: 6 - n]; v
    v = torch.arange(6.0); v[:2] += v[n : n + 2]; v
    v = torch.arange(6.0); v -= v[n]; v
    y = x.repeat(2, 2); y[:] = y[0]; y[0] += y[-1]; y[0, :] = y[0, 0]; y
    y = x.T @ x; y += y.T; y
    v = torch.arange(6.0); a = v[1:4] if n else v[3:]; b = v[:3] if n < 2 else v[1:4]; a += b; v
    v = torch.arange(6.0); a = v[:2] | for i in range(n): |     a = v[i + 1 : i + 3] | v[:2] = a; v
    a = torch.ones(4) | for i in range(n): |     b = a * 2 |     b[1:] = a[:3] |     a = b[:4] | a
    y = x if n else x + 1; y.view(-1).sum()
    y = x | for i in range(n): |     y = y * 2 | y.view(-1)
    [x, x + 1, x * 2][n].view(-1), 0
    torch.linalg.inv(x.T @ x + torch.eye(x.shape[1])).view(-1).shape
    torch.linalg.eigh(t.mT @ t).eigenvalues.view(-1).shape, torch.linalg.qr(x).R.T.view(-1).shape
    F.conv2d(torch.ones(2, 3, 3, 2).movedim(3, 1), torch.ones(2, 2, 1, 1)).view(-1)
    F.max_pool2d(t.movedim(0, -1).contiguous().movedim(-1, 0)[None], 1).view(1, -1)
    x.detach() is x, x[:] is x, x.view(x.shape) is x, x.data is x, x.cpu() is x, x.double() is x
    """,
    prefix="'torch'; ",
)
def test_pytorch_memory(snippet):
    agree(snippet)


@table("""
    y = np.zeros_like(x); poke(y.T); d = np.diag(y) if n else y[0]; d[0] = 3; y, np.diag(t[0])
    'torch'; y = (x + 1).view(-1); x.T.view(-1)[0] = 9; x.add_(1), y
""")
def test_native_code_reads_the_strides_of_arguments(snippet):
    agree(snippet, ts.compile)


def test_what_the_graph_does_not_keep_is_refused():
    x = torch.ones(3, 1)
    assert ts.script(program_of("x.stride(), (x * 1j).is_conj()"))(x, x, 0) == ((1, 1), False)
    for snippet in "x.T.contiguous().stride()", "x.T.clone().stride()", "t.stride()":
        with pytest.raises((ValueLimitError, ts.CompileError), match="stride"):
            ts.script(program_of(snippet))(x, torch.ones(1, 3).T, 0)
    with pytest.raises(ts.CompileError, match="put off"):
        ts.script(program_of("(x * 1j).conj().is_conj()"))(x, x, 0)


def test_an_unusual_stride_is_followed_through_several_steps():
    x, t = torch.ones(3, 1), torch.ones(1, 3).T
    for snippet in "t.clone().clone().stride()", "(t + x[0]).stride()", "t[:2].clone().stride()":
        compiled = ts.script(program_of(snippet))
        assert compiled(x, x, 0) == (1, 1)
        with pytest.raises(ValueLimitError, match="stride"):
            compiled(x, t, 0)


@table("""
    np.put(x, [1, 2, 1 + 20 * n, 0], [7, 8, 9]); x
    x.flat[np.array([1, -1, 1 + 20 * n, 0])] = [7, 8]; x
""")
def test_numpy_stores_the_values_before_a_bad_index(snippet):
    agree(snippet)


@table("""
    y[i] = v
    z[i] = v[:, None]
    z.index_put_((i,), v, accumulate=True)
    y.scatter_add_(0, i, v)
    y.put_(i, v)
    z.index_add_(0, i, v.repeat(4, 1), alpha=2)
    z.index_copy_(0, i, v.repeat(4, 1))
    z.index_fill_(0, i, 3)
""")
def test_a_handler_sees_what_pytorch_stored_before_a_bad_index(snippet):
    program = program_of(
        "y = torch.zeros(4); z = torch.zeros(4, 4); v = torch.arange(1.0, 5) | "
        f"i = torch.tensor([1, 2, n, 0]) | try: |     {snippet} | "
        "except (IndexError, RuntimeError): |     n = -1 | y, z, n"
    )
    compiled = ts.script(program)
    for n in 3, 9:
        assert outcome(compiled, (0, 0, n)) == outcome(program, (0, 0, n))


def test_a_handler_sees_a_write_to_a_read_only_argument():
    program = program_of("try: |     x[0] = 1 | except ValueError: |     n = -1 | n")
    x, t, _ = arguments("", (3, 4), "C", 0)
    for compiled in ts.script(program), ts.compile(program, [(x.copy(), t, 0)]):
        assert (compiled(np.broadcast_to(x, x.shape), t, 0), compiled(x.copy(), t, 0)) == (-1, 0)


def test_an_expanded_argument_cannot_be_updated():
    x = torch.zeros(4)
    with pytest.raises(RuntimeError, match="single memory location"):
        ts.script(program_of("x.add_(1)"))(x.expand(3, 4), x, 0)
    assert not x.any()


@pytest.mark.parametrize("snippet", ["x.add_(t); x", "x[:] = t; x"])
def test_arguments_that_partly_overlap(snippet):
    program, v = program_of(snippet), torch.arange(8.0)
    for compiled in ts.script(program), ts.compile(program, [(v[:3].clone(), v[3:6].clone(), 0)]):
        for start in range(6):
            found, wanted = (
                outcome(function, (w[2:5], w[start : start + 3], 0))
                for function, w in ((compiled, v.clone()), (program, v.clone()))
            )
            assert found == wanted, start


def test_an_order_that_is_not_known_is_refused_only_where_it_shows():
    given = arguments("", (3, 4), "F", 0)
    with pytest.raises(ts.CompileError, match="view or a copy"):
        ts.script(program_of("poke(np.einsum('ij,ij->ij', x, x))"))(*given)
    joined = ts.script(program_of("poke(np.stack([x, x]))"))
    assert joined(*arguments("", (3, 4), "C", 0))[0, 0, 1] == 99
    with pytest.raises(ValueLimitError, match="view or a copy"):
        joined(*given)
    agree("r = np.einsum('ij,ij->ij', x, x).reshape(-1); r[0] = 9; r")


@table("""
    y = (x * 2).reshape(-1); x[0] = y[0]; np.zeros_like(x).ravel()
    'torch'; y = (x @ x.T).view(-1); y[0] = 1; y.view(1, -1).add_(1), x.view(1, *x.shape)
""")
def test_an_ordinary_program_asks_nothing_of_memory(snippet):
    graph = graph_of(program_of(snippet), [arguments(snippet, s, "C", 1) for s in SHAPES[:2]])
    assert not re.search("ts.stride|ts.is_read_only|ts.undefined|ts.if|memory order", str(graph))


def test_contiguous_inputs_leave_no_checks_of_memory():
    snippet = "'torch'; x.add_(1); (t + 1).view(-1), x.view(-1)"
    graph = graph_of(program_of(snippet), [arguments(snippet, s, "C", 1) for s in SHAPES[:2]])
    assume_plain_inputs(graph)
    optimize(graph)
    assert not graph.find_all("ts.check")


class Keeper:
    def __init__(self):
        self.diagonal, self.row = np.zeros(3), np.zeros(3)

    def keep(self, x, items):
        self.diagonal, self.row = np.diag(x), x[0]
        items.append(np.broadcast_to(x[0], (2, 3)))

    def last_diagonal(self, x):
        self.diagonal = np.diag(x)
        return self.diagonal


def keep(keeper, x, items):
    keeper.keep(x, items)


def keep_both(x, items):
    items.append(x[0])
    items.append(np.diag(x))


@pytest.mark.parametrize("is_native", [False, True])
def test_a_stored_view_stays_read_only(is_native):
    keeper, x, items = Keeper(), np.eye(3), [np.eye(3)]
    (ts.compile(keep, [(Keeper(), x, [x])]) if is_native else ts.script(keep))(keeper, x, items)
    kept = [keeper.diagonal, keeper.row, *items]
    assert [it.flags.writeable for it in kept] == [False, True, True, False]


def test_a_view_in_state_is_read_back_read_only():
    keeper = Keeper()
    assert not ts.script(keeper.last_diagonal)(np.eye(3)).flags.writeable
    assert not keeper.diagonal.flags.writeable


def test_a_view_stored_beside_writable_arrays_is_refused():
    with pytest.raises(ValueLimitError, match="read-only view"):
        ts.script(keep_both)(np.eye(3), [np.ones(3)])


@table("""
    x[:], x, x.T.T, x[: n + 9]
    'torch'; x.detach(), x, x.view(x.shape), x[: n + 9]
""")
def test_a_returned_view_of_a_whole_argument_is_another_object(snippet):
    program, given = program_of(snippet), arguments(snippet, (3, 4), "C", 0)
    for compiled in ts.script(program), ts.compile(program, [given]):
        results = compiled(*given)
        assert [it is given[0] for it in results] == [False, True, False, False]
        assert all(np.shares_memory(it, given[0]) for it in results)


@table("""
    np.zeros_like(x.T), x.T * 2, np.asfortranarray(x), np.exp(t.transpose(1, 0, 2)) + 1, x + 1
    'torch'; torch.zeros_like(x.T), x.T.relu(), t.transpose(0, 1).clone(), x.T.contiguous()
""")
def test_a_result_has_the_order_of_the_transpose_that_it_follows(snippet):
    program, given = program_of(snippet), arguments(snippet, (3, 4), "C", 0)
    for compiled in ts.script(program), ts.compile(program, [given]):
        for found, wanted in zip(compiled(*given), program(*given), strict=True):
            np.testing.assert_allclose(found, wanted)
            assert np.asarray(found).strides == np.asarray(wanted).strides


def test_an_empty_array_needs_no_order():
    program = program_of("y = np.zeros_like(t[..., ::2].T); y.reshape(-1)[:1] = 9; y.shape")
    assert ts.script(program)(0, np.ones((2, 0, 3)), 0) == (2, 0, 2)
