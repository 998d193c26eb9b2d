import pytest
import torch
from torch_tables import agree, interpreted, table

import tensorscript as ts


@table("""
    t.stride(), t.stride(-2), t.is_contiguous(), t.storage_offset()
    s = t[1, ::2, 1:].T; s.stride(), s.storage_offset(), s.is_contiguous()
    t.transpose(0, 1).is_contiguous(), t[:, :, :2].is_contiguous(), a.diagonal(1).stride()
    v.expand(n, 3).stride(), a[None].stride(), a.unfold(1, 2, 1).stride(), a.view(9).stride()
    (m.relu() @ a + 1).is_contiguous(), m.T.contiguous().is_contiguous(), torch.ones(n, 4).stride()
    image.permute(0, 3, 1, 2).is_contiguous(memory_format=torch.channels_last)
    wave.as_strided((len(wave) // 4, 3), (4, 1)), wave[5:].as_strided((2, 3), (0, n))
    wave.as_strided((n, 2), (n, 3), 2), torch.as_strided(a * 2, (), (), 4)
    a.as_strided((3,), (4,)).add_(v); a.T.as_strided((2, 2), (1, 2))
    (a + 1).as_strided((n + 1, 2), (3, 1))
    wave.as_strided((2,), (k,))
    a.T.reshape(9).stride(), a.T.reshape(3, 1, 3).stride(), a[:, :2].reshape(2, 3).is_contiguous()
    s = t.transpose(0, 1).reshape(-1, 2, 2); s.as_strided(s.shape[::-1], s.stride()[::-1])
    F.pad(a.T, (1, 0)).stride()
    torch.as_strided_scatter(a, v, (3,), (2,), 1), torch.as_strided_copy(a, (2,), (5,))
""")
def test_strides(snippet):
    agree(snippet)


@table("""
    special.view(torch.int32), x.view(torch.uint8), half.view(torch.int16), point.view(torch.int32)
    (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32), small.view(torch.uint8)
    t.view(torch.int64), t.view(torch.complex64), torch.complex(x, y).view(torch.float32)
    byte.view(torch.int16)
    x.bfloat16().view(torch.int16), mask.view(torch.uint8), (x + 1).view(torch.int32).add_(1)
""")
def test_view_as_another_dtype(snippet):
    agree(snippet)


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        ("(a.T * 2).stride()", "not known"),
        ("torch.linalg.inv(a).is_contiguous()", "not known"),
        ("m.contiguous().storage_offset()", "storage offset"),
        ("x.view(torch.int32).add_(1)", "shares memory"),
        ("c = torch.complex(x, y); d = c.conj(); c += 1; d", "shares memory"),
        ("c = torch.complex(x, y); torch.view_as_real(c).zero_(); c", "shares memory"),
    ],
)
def test_what_would_differ_is_refused(snippet, reason):
    with pytest.raises(ts.CompileError, match=reason):
        interpreted(snippet)


def test_an_argument_must_have_the_layout_that_was_assumed():
    program = interpreted("a.as_strided((2,), (1,), 1)")
    with pytest.raises(ts.ArgumentError, match="contiguous"):
        program(torch.ones(3, 3).T)
    with pytest.raises(ts.ArgumentError, match="starts its storage"):
        program(torch.ones(4, 3)[1:])


def _fast_inverse_root(x):
    guess = (0x5F3759DF - (x.view(torch.int32) >> 1)).view(torch.float32)
    return guess, x.view(torch.uint8), x.as_strided((2, 2), (1, 2))


@pytest.mark.slow
def test_bits_and_strides_as_native_code():
    report = ts.verify(_fast_inverse_root, [(torch.rand(4),), (torch.rand(9),)], ["native"])
    assert report.ok, str(report)
