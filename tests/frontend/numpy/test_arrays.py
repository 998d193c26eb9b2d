"""Making, reshaping, joining and splitting arrays."""

from numpy_tables import agree, table


@table("""
    np.array([1, 2.5]), np.array([[n, 1], [0, k]]), np.array([r, s, 1]), np.array((flag, True))
    np.array([x, y]), np.array([single[0], r]), np.array([v, [1, 2, 3]]), np.array(n), np.array([])
    np.array(ints), np.array(reals), np.array(ints, dtype=float), np.asarray(reals, "float32")
    np.array([(e, e * r) for e in ints]), np.array([[e, 1] for e in ints])
    np.array([v * e for e in reals]), np.array([e for e in single])
    np.array([[c for c in range(e)] for e in ints])
    np.array([0] + [e for e in x]), np.array([0.0] + [e for e in x]), np.array([0] + reals)
    np.array(range(n)), np.array(range(3)), np.array(x, ndmin=2), np.copy(m.T), np.array(m.shape)
    np.array([x, z])  # raises
    np.array([1, k], dtype=np.uint8)
    np.array([e * k for e in ints], dtype=np.int8), np.array(reals, int)
    np.ascontiguousarray(m.T), np.asfortranarray(m), np.fromiter((e * 2 for e in ints), int)
    np.sum(ints), np.mean(reals), np.cumsum(ints), np.sqrt(ints), np.prod(m.shape)
    np.random.default_rng(0).integers(n, n + 1, dtype=int)
""")
def test_from_data(snippet):
    agree(snippet)


@table("""
    np.zeros(n), np.ones((n, 2), bool), np.full((2, n), k), np.full(n, r, "float32"), np.zeros(())
    np.zeros(k)
    np.full((n, 3), v), np.full(2, s), np.full_like(i, r), np.zeros_like(m, int), np.ones_like(s)
    np.empty((n, 2)).shape, np.empty_like(single).dtype == "float32", np.zeros(j[0] + 1)
    np.arange(n), np.arange(k, 5), np.arange(5, k, -2), np.arange(r), np.arange(0, 1, 0.1)
    np.arange(1, 9, k), np.arange(-1, n, r), np.arange(n, dtype="float32"), np.arange(j[0])
    np.linspace(0, r, n), np.linspace(1, 2, n, endpoint=False), np.linspace(v, 1, 4, axis=1)
    np.linspace(0, 9, n, dtype=int), np.linspace(0, 1, n + 2, retstep=True)
    np.linspace(single[0], 1, 3)
    np.logspace(0, r, n), np.geomspace(1, 100, n), np.geomspace(-1, -8, 4)
    np.eye(n), np.eye(n, 3, k, int), np.identity(2), np.tri(n, 3, 1), np.triu(m, k), np.tril(t)
    np.diag(x), np.diag(v, -1), np.diag(m, k), np.diagflat(a), np.vander(x, 3), np.vander(j)
    np.meshgrid(x, j), np.meshgrid(x, v, z, indexing="ij"), np.meshgrid(x, z, sparse=True)
    np.indices((n, 2)), np.mgrid[0:n, 1:3], np.ogrid[:n, :2], np.mgrid[0:1:5j]
    np.fromfunction(lambda p, q: p * 2 + q, (n, 3))
    np.arange(np.float32(0.1), np.float32(n / 10), np.float32(0.1)), np.arange(np.uint64(n))
""")
def test_filled_and_ranges(snippet):
    agree(snippet)


@table("""
    m.shape, m.ndim, m.size, m.nbytes, m.T
    t.mT, np.shape(reals), np.ndim(r), np.size(m, 0), s.shape
    m.reshape(-1), m.reshape(3, -1), np.reshape(m, (3, len(m)), order="F")
    m.ravel("F"), s.reshape(1)
    m.reshape(n, -1)
    x.reshape(k), m.reshape(n, k)
    t.transpose(2, 0, 1), t.transpose(), np.transpose(t, (1, 0, 2)), np.moveaxis(t, (0, 1), (2, 0))
    np.rollaxis(t, 2), np.expand_dims(m, (0, -1)), m[None].squeeze(0), m.squeeze(), x.real, x.imag
    m.squeeze(0)
    np.atleast_1d(r), np.atleast_2d(x), np.atleast_3d(x, m), np.broadcast_to(v, (n, 3))
    np.broadcast_arrays(x[:, None], z), np.flip(t, (0, 2)), np.flipud(m)
    np.fliplr(m), np.rot90(m, k)
    t.diagonal(k, 1, 2), np.lib.stride_tricks.sliding_window_view(m, (2, 2))
    np.squeeze(s), s.reshape(()), np.transpose(a=s), np.flip(s), s.reshape(1), np.squeeze(r)
""")
def test_shapes(snippet):
    agree(snippet)


@table("""
    np.concatenate([x, i, [1]]), np.concatenate((m, a)), np.concatenate([m, x], axis=None)
    np.concatenate([m, a], axis=1)  # raises
    np.stack([x, y], 1), np.vstack([m, v]), np.hstack([x, r]), np.hstack([m, m]), np.dstack([m, m])
    np.column_stack([x, m]), np.block([[a, v[:, None]], [v, 1]])
    np.append(x, r), np.append(m, a, 0)
    np.stack([v * e for e in reals], -1), np.vstack([v * e for e in reals])
    np.concatenate([x[:e] for e in ints]), np.hstack([e for e in x])
    np.concatenate(t), np.hstack(m)
    np.stack([x[:e] for e in ints])
    np.split(m, 3, 1), np.split(x, [1, n]), np.array_split(x, 3), np.hsplit(m, [1]), np.split(x, j)
    np.split(x, n)
    np.array_split(m, n), np.split(x, ints), np.unstack(m, axis=1)
    np.tile(x, n), np.tile(m, (2, 1, n)), np.repeat(m, n), m.repeat(j, 0), np.repeat(r, 2)
    np.repeat(x, i)  # raises
    np.roll(m, k), np.roll(m, (1, k), (0, 1)), np.resize(x, (n, 2))
    np.delete(x, 0), np.delete(m, j, 1), np.delete(x, slice(1, None, 2)), np.delete(x, mask)
    np.insert(x, 0, r), np.insert(m, 1, x, axis=1), np.insert(v, j, x), np.insert(x, -1, [1, 2])
    np.pad(x, n), np.pad(m, ((1, 0), (n, 2)), constant_values=r)
    np.pad(i, (1, 2), constant_values=(4, 5))
    np.pad(m, n, "edge"), np.pad(m, (n, 9), "reflect")
    np.pad(x, 9, "symmetric"), np.pad(x, n, "wrap")
    np.pad(wide, 1, "mean"), np.pad(z, 2, "maximum"), np.pad(wide, (0, 1), "median")
    np.pad(x, k)
    np.concatenate([single, r], None), np.isclose(small, k)
""")
def test_joining(snippet):
    agree(snippet)


@table("""
    np.apply_along_axis(lambda row: row.sum() * r, 1, m), np.apply_along_axis(np.sort, 0, wide)
    np.piecewise(x, [x < 0, x > 1], [lambda p: p * r, 1, np.sqrt])
    np.vectorize(lambda p, q: p if p > q else q * 2)(x, r)
    np.apply_along_axis(lambda p: 0 if p[0] < 0 else p[1], 1, m), np.ix_([], [1])
""")
def test_callbacks(snippet):
    agree(snippet)
