import pytest
import torch
from torch_tables import both_raise, interpreted, program_of, table


@table("""
    torch.rand(9000)
    torch.rand(9000, dtype=torch.float16)
    torch.randn(90, 100) * 2
    torch.randint(-3, 4, (9000,))
    torch.randperm(9000) / 9000
    torch.randn_like(torch.ones(9000))
    torch.normal(torch.ones(9000), 0.5)
    torch.empty(9000).uniform_(-1, 2)
    torch.empty(9000).exponential_(2)
    torch.empty(9000).geometric_(0.6)
    torch.bernoulli(torch.full((9000,), 0.2))
    torch.poisson(torch.full((9000,), 3.0))
    torch.multinomial(torch.tensor([1.0, 0.0, 3.0]), 9000, replacement=True)
    torch.multinomial(torch.tensor([1.0, 0.0, 3.0, 2.0]).expand(5000, 4), 2)
    F.dropout(torch.ones(9000), 0.25)
    F.gumbel_softmax(torch.tensor([0.0, 1.0]).expand(5000, 2), hard=True)[:, 0]
""")
def test_distribution(snippet):
    seeded = f"torch.manual_seed(1); {snippet}"
    found, wanted = interpreted(seeded)(), program_of(seeded)[0]()
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    spread = float(wanted.double().std())
    for statistic in torch.mean, torch.std:
        expected = pytest.approx(float(statistic(wanted.double())), abs=0.08 * spread)
        assert float(statistic(found.double())) == expected


def test_a_seed_repeats_the_stream():
    draw = interpreted("torch.manual_seed(n); torch.rand(4)")
    assert torch.equal(draw(3), draw(3))
    assert not torch.equal(draw(3), draw(4))


@table("""
    torch.multinomial(-x.abs(), 1)
    torch.multinomial(v.abs(), 4)
    torch.bernoulli(x + 9)
    torch.randint(n, n, (2,))
    torch.rand_like(i)
""")
def test_error(snippet):
    both_raise(snippet)
