"""Reading and writing by index, and which results are views."""

from numpy_tables import agree, table


@table("""
    x[k], x[-1]
    m[1, 2], m[n], m[..., 0], m[None, :, None]
    x[k:], x[:k], x[::-1], x[n:k:-1], x[1:-1:2]
    x[::k]
    x[..., 0], x[0][...], x[0][()], x[0][None]
    x[j[0]], x[np.array(0)], x[j[0]:j[-1]]
    x[i]
    m[:, j], t[1, :, j], t[:, 0, j], t[j % 2, ..., j]
    t[j % 2, :, j], t[:, None, 0, j], t[0, ..., 0, j]
    a[j[:, None], j], a[[0, 2]], a[[0, 1], [2, -1]], a[[]], a[(0, 1),]
    v[ints], v[range(2)], v[range(n % 3)]
    x[mask], m[mask], m[m > 0], m[mask, 1], t[:, mask], t[0, :, v > 0]
    t[:, m > 0], t[t[..., 0] > 0], m[np.ix_(mask, v > 0)]
    a[[True, False, True]], x[flag], m[:, True], x[0][s > 0]
    v[z > 0]
    z[mask[:0]], wide[mask[n:n]], wide[:, mask[:0]], wide[np.zeros((0, 0), bool)]
    z[mask[: len(z)]], wide[mask[: len(wide)], 0]
    x[0, 0]  # cannot run
    x[r]  # cannot run
    x[x]  # cannot run
    a[j, z.astype(int) * 0]
""")
def test_reading(snippet):
    agree(snippet)


@table("""
    x[k] = r; x
    m[:, 1] = x; m[0] = v; m[1:, ::2] = 0; m
    x[1:] = x[:-1]; x
    x[:] = z; x
    a[j] = 5; a[j, 0] += 1; a
    m[mask] = 0; m[m > 1] = r; m
    m[mask] = v; m[:, v > 0] = 2; m
    x[mask] = y[mask]; m[mask, 1] = 3; x
    z[mask[: len(z)]] = r; wide[:, mask[:0]] = 1; z, wide
    t[0, :, [0, 2]] = x; t[:, m > 0] = -1; t
    t[1, :, v > 0] = x; t
    a[0] = [1, 2, n]; a[:2, :2] = [[r, 0], [0, 1]]; a
    i[0] = r; i[1:] = x[1:] * 5; mask[0] = r; i
    i[0] = s; i
    byte[0] = k; byte
    huge[:] = j * 6e18; huge, (j * 6e18).astype("float32").astype("uint64")
    x[x > 0] *= 2; x[::2] -= 1; x
    v[:] = reals; v  # raises
""")
def test_writing(snippet):
    agree(snippet)


@table("""
    b = m.T; b[0] = 1; m.ravel()[::2] = 2; m.flatten()[:] = 3; m.T.ravel()[:] = 4; m
    b = x[0]; x[0] = 9; b
    b = m[np.array(0)]; b[:] = 0; m.reshape(-1)[0] = 5; m
    np.asarray(x)[:] = 1; np.array(y)[:] = 2; m.astype(float, copy=False)[:] = 3; x
    b = np.asarray(s); b[...] = 4; c = np.atleast_1d(s); c[0] = 1; s, b, c
    np.flip(m)[0] = 1; np.swapaxes(t, 0, 2)[0] = 2; np.split(a, 3)[1][:] = 0; m
    np.einsum("ii->i", sq)[:] = 1; sq
    np.roll(x, 0)[:] = 0; np.pad(x, 0)[:] = 0; np.tile(x, 1)[:] = 0; x
    a.T.flat[::4] = r; a.flat[1] += 1; a.flat[2], a.flat[:3], list(m.flat)
    np.linalg.matrix_power(a, 1)[0] = r; a
""")
def test_views_and_copies(snippet):
    agree(snippet)


@table("""
    np.nonzero(m > 0), np.where(mask), np.flatnonzero(grid), np.argwhere(grid)
    np.argwhere(x.sum() > 0)
    byte[2] = k; byte
    byte[...] = np.float64(k); byte
    narrow = np.zeros(2, np.int8); narrow[0] = np.int64(k) * 60; narrow
    narrow = np.zeros(2, np.int8); narrow[[0]] = np.int64(k) * 60; narrow
    np.where(mask, x, 0), np.where(mask, 1, 2.5), np.where(i, single, r), np.where(flag, s, 1)
    np.select([x > 1, x < 0], [x, 5], -1)
    np.take(x, i)
    m.take([0, 2], 1), np.take(v, i, mode="wrap"), np.take(v, i, mode="clip"), np.take(a, 4)
    np.take_along_axis(m, np.argsort(m, 1), 1), np.take_along_axis(m, j[:, None], axis=1)
    np.put_along_axis(m, j[:, None], 0, 1); m
    np.choose(j, [x, y, 7]), np.compress(mask, m, 0), np.extract(m > 0, m)
    np.put(a, j, [1, 2]); np.putmask(m, m > 0, v); np.place(x, mask, [1, 2]); a
    np.copyto(x, y, where=mask); m.fill(r); np.fill_diagonal(sq, 0); np.fill_diagonal(wide, z); x
    np.copyto(i, x); i  # cannot run
    np.unravel_index(j, (2, 2)), np.unravel_index(a.argmax(), a.shape)
    np.ravel_multi_index((j, grid[:, 0]), (n, 2))
    np.triu_indices(n, k), np.tril_indices(n, m=3), np.diag_indices(n), np.triu_indices_from(m, 1)
    [m[place] for place in np.ndindex(m.shape)], [(p, e) for p, e in np.ndenumerate(grid)]
    list(np.nditer(x)), list(np.nditer(m.T, order="C"))
    m[np.s_[1:, n:]], np.r_[x, 0, 1:n], np.c_[x, m], np.r_[single, 1.5]
""")
def test_functions(snippet):
    agree(snippet)
