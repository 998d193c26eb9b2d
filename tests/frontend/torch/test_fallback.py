import pytest
from torch_tables import agree, interpreted, table

import tensorscript as ts


@table("""
    torch.ops.aten.add(x, y, alpha=n), torch.ops.aten.sum.dim_IntList(m, [1], True)
    torch.ops.aten.relu_(y)
    torch.ops.aten.silu_backward(x, y), torch.ops.aten.slice.Tensor(m, 1, 0, 2)
    torch.special.entr(x.abs()), torch.special.ndtr(x), x.mvlgamma(1).exp().clamp(max=9)
    torch.trapezoid(m, dim=1), torch.renorm(m, 2, 1, 1.0)
    F.soft_margin_loss(x, y), F.margin_ranking_loss(x, y, x.sign(), reduction="none")
    torch.squeeze_copy(m, 0)
    torch.ops.aten.silu_backward(x, z)
    torch.masked.sum(m, 0, mask=mask[:, None])
    torch.masked.amax(sq, 1, mask=mask[:1]) if len(sq) else 0, torch.special.ndtr(sq[:, :n])
    torch.narrow_copy(m, 1, 1, 2), torch.vander(v, 3)
""")
def test_operator_without_an_entry(snippet):
    agree(snippet)


@table("""
    torch.distributions.Normal(x, r).log_prob(y)
    d = torch.distributions.Categorical(logits=m); d.entropy(), d.probs, d.sample().shape
    torch.distributions.Categorical(probs=v.abs()).log_prob(torch.tensor([k]))
    torch.distributions.MultivariateNormal(v, a @ a.T + torch.eye(3)).log_prob(v * 2)
    torch.distributions.Bernoulli(logits=x).log_prob(mask.float())
    torch.distributions.Uniform(0, 1).mean
    torch.vmap(torch.dot, (1, None))(m, x)
    torch.vmap(lambda row: (row.sum(), row * 2), out_dims=-1)(a)
""")
def test_library_code_compiles_from_its_source(snippet):
    agree(snippet)


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        ("torch.hash_tensor(x)", "hash_tensor"),
        ("x.to(torch.float8_e5m2)", "float8_e5m2"),
        ("x.chalf()", "complex32"),
        ("torch.fft.fft(x).sort()", "complex"),
        ("m.to_sparse().exp()", "sparse"),
        ("x.to('cuda')", "device"),
        ("x.unsqueeze_(0)", "in place"),
        ("x.data_ptr()", "storage"),
        ("x.sum(dim=0, fast=True)", "fast"),
        ("torch.add(v, 1, out=torch.empty(7))", "resizing"),
        ("x.view(ints)", "length"),
        ("x.diff(n)", "'n'"),
        ("torch.rand(2, generator=x)", "generator"),
    ],
)
def test_refusal_names_the_cause_and_the_line(snippet, reason):
    with pytest.raises(ts.CompileError, match=reason) as caught:
        interpreted(snippet)
    assert snippet in caught.value.chain[0].text
