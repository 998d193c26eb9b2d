"""Products and factorisations. Vectors whose sign is arbitrary are compared by what they span."""

from numpy_tables import agree, table


@table("""
    x @ y, m @ v, x @ m, t @ a, m.T @ m
    grid @ v, i @ j, mask @ mask, (m > 0) @ (a > 0), m @ [1, 2, 3]
    x @ z  # raises
    x @ s  # cannot run
    np.dot(x, y), m.dot(a), np.dot(r, x), np.dot(a, t.mT)
    np.vdot(m, m), np.inner(m, a), np.outer(x, j)
    np.vecdot(m, v), np.matvec(t, v), np.vecmat(x, t), np.linalg.multi_dot([x, m, a, v])
    np.tensordot(t, m), np.tensordot(t, a, 1), np.tensordot(m, t, ([0], [1])), np.tensordot(x, v, 0)
    np.tensordot(v, v, 1), np.inner(v, v), np.dot(v, v)
    np.kron(m, a), np.kron(x, a), np.cross(m, v)
    np.cross(a, a.T, axis=0)
    np.trace(sq), t.trace(1, 1, 2), np.trace(grid)
    np.einsum("ij,jk", m, a), np.einsum("ii", sq)
    np.einsum("ij,ij->i", m, m), np.einsum("i,j", x, v)
    np.einsum("bij,jk,bik->bi", t, a, t), np.einsum("...j,j->...", t, v), np.einsum("ijk->ki", t)
    np.einsum("bij,bkj->bik", t, t), np.einsum("i,i", x, z[:1]), np.einsum("bii->b", batch)
    np.einsum("ij,j", m)  # cannot run
""")
def test_products(snippet):
    agree(snippet)


@table("""
    np.linalg.solve(sq, x), np.linalg.solve(sq, m), np.linalg.solve(batch, x), np.linalg.solve(a, v)
    np.linalg.inv(sq), np.linalg.inv(batch), np.linalg.inv(a.astype("float32"))
    np.linalg.inv(np.array([[1, 2], [n, 4]]))
    np.linalg.inv(wide)
    np.linalg.det(sq), np.linalg.det(batch), np.linalg.slogdet(sq), np.linalg.det(a * 0)
    np.linalg.cholesky(batch @ batch.mT + np.eye(len(x))), np.linalg.cholesky(a @ a.T, upper=True)
    np.linalg.cholesky(sq)
    np.linalg.qr(wide), np.linalg.qr(t, "complete"), np.linalg.qr(np.eye(3), "r")
    np.linalg.qr(wide, "raw"), np.linalg.pinv(sq, hermitian=True), np.linalg.svd(a, 1, 0, True)
    u, _, vh = np.linalg.svd(wide); u.reshape(-1)[:] = 1; vh.reshape(-1)[:] = 2; u, vh
    np.linalg.qr(wide * 1e200).Q, np.linalg.qr(a * 1e-200, "raw")[0].T[0] * 1e200
    np.linalg.matrix_power(a, n), np.linalg.matrix_power(a, -2)
    np.linalg.matrix_power(grid.T @ grid, 3)
    np.linalg.lstsq(m, x), np.linalg.lstsq(wide, wide[:, :2] + 1, rcond=None)
    np.linalg.pinv(wide), np.linalg.pinv(np.outer(z, v)), np.linalg.matrix_rank(np.outer(z, v))
""")
def test_solving(snippet):
    agree(snippet)


@table("""
    w, u = np.linalg.eigh(batch); w, abs(u), np.linalg.eigvalsh(a, "U")
    w, u = np.linalg.eigh(np.outer(v, v)); w, u * w @ u.T, u @ u.T
    u, w, h = np.linalg.svd(wide, full_matrices=False); abs(u), w, abs(h), u * w @ h
    u, w, h = np.linalg.svd(np.outer(x, v)); u @ u.T, w, h @ h.T
    np.linalg.cond(a * 0, -2), np.linalg.cond(a, -2)
    np.linalg.svd(t, compute_uv=False), np.linalg.cond(wide), np.linalg.matrix_rank(wide * 1e-200)
""")
def test_spectra(snippet):
    agree(snippet)


@table("""
    np.linalg.norm(t), np.linalg.norm(m, axis=1, keepdims=True)
    np.linalg.norm(i), np.linalg.norm([r, 1])
    [np.linalg.norm(z, p) for p in (0, 1, 2, 3, np.inf, -np.inf)], np.linalg.norm(z, r)
    [np.linalg.norm(wide, p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)]
    np.linalg.matrix_norm(t)
""")
def test_norms(snippet):
    agree(snippet)
