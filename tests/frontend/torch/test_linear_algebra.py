from torch_tables import agree, both_raise, table

# Well conditioned, and positive definite.
SYSTEM = "s = (sq @ sq.T + 2 * torch.eye(len(sq))).double(); "


@table("""
    m @ a, m @ v, x @ m, x @ y, t.mT @ t, grid @ grid.T, torch.bmm(t, t.mT), x.outer(z), m.mv(v)
    x[:2] @ z
    torch.linalg.lstsq(torch.cat([m, a]), torch.cat([x, v]), driver="gelsd")
    torch.addmm(v, m, a, beta=r, alpha=2), F.linear(m, a, v), F.linear(v, m), torch.inner(m, a)
    F.bilinear(m, m, a.expand(2, 3, 3)), torch.kron(m, a), torch.linalg.cross(m, v[None])
    m.cross(m.flip(1), 1)
    torch.einsum("bij,bik->bjk", t, t), torch.einsum("ii", [sq]), torch.tensordot(m, a, 1)
    torch.einsum("i,j->ij", i, v), torch.einsum("ij,ij->i", grid, m[:, :1])
    torch.einsum("i,i", z.long(), z)
    torch.einsum("ij->i", grid.int()), torch.einsum("i,i", small, small[:1])
    torch.cdist(special[:, None], other[:, None], 0), torch.cdist(m[:, :0], m[:, :0], 0)
    torch.cdist(m, a), torch.cdist(m, m, p=1), F.pdist(a), F.cosine_similarity(m, v[None])
    F.pairwise_distance(m, v)
    torch.linalg.matrix_exp(a), torch.linalg.matrix_power(a.double(), k), torch.linalg.svdvals(m)
    torch.linalg.pinv(m.double()), torch.linalg.matrix_rank(m), torch.linalg.qr(m.double())
    (a.abs() / v.gt(0)).matrix_power(n), torch.stack([a * 5, a * math.nan]).matrix_exp()[0] / 1e4
    torch.tensor([1, 1e-8]).diag().pinverse() * r
""")
def test_product(snippet):
    agree(snippet)


@table("""
    s.inverse(), torch.linalg.solve(s, double), torch.linalg.solve(s, s.exp().log1p(), left=False)
    s.det(), torch.linalg.slogdet(s), s.logdet(), torch.linalg.eigvalsh(s)
    c = torch.linalg.cholesky(s); c, torch.cholesky_solve(m.double(), c), torch.cholesky_inverse(c)
    torch.linalg.solve_triangular(s, m.double(), upper=flag), torch.linalg.lstsq(s, double).solution
    u, w, vh = torch.linalg.svd(s); u * w @ vh, torch.linalg.matrix_norm(s, "nuc")
""")
def test_factorisation(snippet):
    agree(SYSTEM + snippet)


@table("""
    torch.view_as_real(torch.fft.rfft(wave)), torch.fft.fft(wave, 16).abs()
    torch.fft.fft(wave, 600).imag / 10
    torch.fft.irfft(torch.fft.rfft(wave) * 2j, len(wave))
    torch.fft.ifft(wave, norm="ortho").angle().cos()
    f = torch.fft.rfft2(a); f[0] = 0; torch.fft.irfft2(f * f.conj()), f.shape, f.dtype
    torch.fft.fftshift(x), torch.fft.ifftshift(m, 0), torch.fft.fftfreq(n + 1, 0.5)
    torch.fft.rfftfreq(n + 1)
    torch.stft(wave, 16, 4, window=torch.hann_window(16), return_complex=True).abs() ** 2
    w = torch.hann_window(16); wave.stft(16, window=w, return_complex=True).istft(16, window=w)
    c = torch.complex(x, y); (c / (c + 1)).real, torch.exp(1j * x).imag, (c**2).sum().abs()
    c = torch.complex(x, y); torch.cat([c, x]).imag
""")
def test_spectrum(snippet):
    agree(snippet)


@table("""
    s = torch.sparse_coo_tensor(torch.stack([j, j.flip(0)]), x, (3, 3)); s @ a, a @ s
    s = torch.sparse_coo_tensor(torch.stack([j, j.flip(0)]), x, (3, 3)); s.t().to_dense(), s.shape
    s = torch.sparse_coo_tensor(grid.T, x, (3, 3, 3)).coalesce(); s.indices(), s.values()
    s = torch.sparse_coo_tensor(grid.T, x, (3, 3, 3)).coalesce(); s.is_sparse
    s = m.relu().to_sparse(); torch.sparse.mm(s * r, a), m + s, s._nnz()
""")
def test_sparse(snippet):
    agree(snippet)


@table("""
    m @ double
    m @ m
    torch.mm(x, y)
    torch.linalg.inv(a * 0)
    torch.linalg.cholesky(-torch.eye(3) * v.abs())
    m.inverse()
    torch.fft.fft(x, 0).abs()
""")
def test_error(snippet):
    both_raise(snippet)
