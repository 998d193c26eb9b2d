"""Complex arrays, eigenvalues and Fourier transforms."""

from numpy_tables import agree, table


@table("""
    c = x + 1j * y; d = (c * c - 2) / (c + 1j) + r; d.real, d.imag, abs(d), np.angle(d), d.shape
    c = np.exp(2j * np.pi * single); c.real, np.imag(c.conj() ** 2), c.dtype == "complex64"
    c = np.sqrt(x - 1j) + np.log(1j * y) - 2 ** (x * 1j); c.sum().real, np.mean(c).imag, c == c
    c = np.zeros(3, dtype=complex); c[j] = 2j; c[0] = r; c *= v; c += 1; c.real, c[1:].imag
    c = m.astype(complex) @ (a * 1j); np.concatenate([c, m]).T.imag, [abs(e) for e in c[:, 0]]
    c = np.array([v * 1j + e for e in z]); np.where(v > 0, c, 0).real, np.exp(1j * r).item()
    np.stack([v * 1j + e for e in z]).imag, np.abs([complex(e, 1) for e in z])
    c = np.array([1j, r]); d = np.outer(c, x).reshape(-1); d.real, len(d), np.iscomplexobj(d)
""")
def test_arithmetic(snippet):
    agree(snippet)


@table("""
    c = np.fft.fft(x); c.real, c.imag
    c = np.fft.fft(z, 400 + n); c.real, c.imag
    c = np.fft.rfft(m, 8, axis=0, norm="ortho"); c.real, c.imag, np.fft.irfft(c, axis=0)
    np.fft.irfft(np.fft.rfft(single) * 1j, n), np.fft.ifft(v + 1j, norm="forward").imag
    c = np.fft.fftshift(np.fft.fft2(wide)); abs(c), np.fft.ifft2(c).real
    np.fft.irfft(v.astype("float16"))
    c = np.fft.fft(x); c[1:] = 0; c.reshape(-1)[0] += 1; np.fft.ifft(c).real
    np.fft.irfft2(np.fft.rfft2(wide) ** 2, wide.shape)
    np.fft.fftfreq(n, r), np.fft.rfftfreq(len(x)), np.fft.ifftshift(m, 0)
""")
def test_fourier_transforms(snippet):
    agree(snippet)


@table("""
    np.sin(cx), np.tan(cx), np.arccos(cx), np.arcsinh(cx), np.arctanh(cx), np.log1p(cx), cx**cx
    np.sqrt(x + 0j), np.sqrt((x + 0j).conj()), np.sign(cx), cx / 0, (x * 0j) ** 2.5, np.round(cx, 1)
    cx.prod(), cm.cumprod(0), cm.std(0), np.vdot(cx, cx), np.linalg.norm(cm), np.cov(ca)
    np.sort(cx), np.sort_complex(x), cm.max(1), cm.argmin(1), cx < 0.5j, np.unique(i * 1j)
    cx *= 1j; cm[:, 0] = r; cm.imag[:, 1] = 0; cm.reshape(-1)[::4] += 1; cx, cm.T, cm[:, 2].real
    b = np.empty(len(x), complex); b.real = x; b.imag = 2; cx.imag += 1; b
    b = cm * 2; b.reshape(-1)[::2] = 0; b
    b = cx * 2; np.ascontiguousarray(b.real)[:] = 0; b.ravel()[:1] = 1; b
    cx.tolist(), complex(cx.sum()), cx.astype("complex64") * 2j, cx.astype(float), cx[0]
    np.linalg.solve(ca, v), np.linalg.slogdet(ca), np.linalg.qr(cm), np.linalg.pinv(cm)
    np.linalg.cholesky(ca @ ca.conj().T + np.eye(3)), np.linalg.eigvalsh(ca), np.linalg.svdvals(cm)
    cx.view(float), cm.view("int32"), np.repeat(x, 2).view(complex), s.view(np.int64)
""")
def test_complex_arguments_and_results(snippet):
    agree(snippet)


@table("""
    w, u = np.linalg.eig(sq); np.sort_complex(w.round(7)), (sq @ u - u * w).round(7), w.dtype
    w, u = np.linalg.eig(ca); w, u
    np.linalg.eigvals(np.tril(a)), np.linalg.eigvals(a * 1e200) / 1e200
    np.sort_complex(np.linalg.eigvals(np.roll(np.eye(n + 1), 1, 0)).round(7))
    np.sort_complex(np.roots(i).round(6)), np.roots([0, 1, -3, 2, 0])
    np.linalg.eigvals(np.diag(special[:4]))
""")
def test_eigenvalues_of_general_matrices(snippet):
    agree(snippet)
