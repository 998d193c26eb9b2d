"""Complex arrays inside a program, and Fourier transforms."""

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
    np.fft.irfft2(np.fft.rfft2(wide) ** 2, wide.shape)
    np.fft.fftfreq(n, r), np.fft.rfftfreq(len(x)), np.fft.ifftshift(m, 0)
""")
def test_fourier_transforms(snippet):
    agree(snippet)
