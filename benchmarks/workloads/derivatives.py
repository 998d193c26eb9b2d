"""Programs whose time goes into derivatives. They need gradients to be on."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workload import workload


def slope(of: Tensor, by: Tensor, keep: bool = False) -> Tensor:
    found = torch.autograd.grad([of], [by], create_graph=keep)[0]
    assert found is not None
    return found


def slopes(of: Tensor, by: list[Tensor]) -> list[Tensor]:
    kept: list[Tensor] = []
    for found in torch.autograd.grad([of], by):
        assert found is not None
        kept.append(found)
    return kept


class Molecule(nn.Module):
    """Molecular dynamics on a learned potential, with the neighbours found on every step."""

    def __init__(self, width: int):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0.5, 3.0, 16))
        self.kinds = nn.Embedding(4, width)
        self.filters = nn.ModuleList(nn.Linear(16, width) for _ in range(2))
        self.mix, self.out = nn.Linear(width, width), nn.Linear(width, 1)

    def energy(self, places: Tensor, kinds: Tensor) -> Tensor:
        apart = (places[:, None] - places[None]).detach().square().sum(2)
        pairs = ((apart < 9.0) & (apart > 0)).nonzero()
        i, j = pairs[:, 0], pairs[:, 1]
        distance = (places[i] - places[j]).square().sum(1, keepdim=True).sqrt()
        fade = torch.cos(distance * 1.0472) + 1
        basis, atoms = torch.exp(-4 * (distance - self.centres) ** 2), self.kinds(kinds)
        for layer in self.filters:
            heard = torch.zeros_like(atoms).index_add(0, i, layer(basis) * fade * atoms[j])
            atoms = atoms + F.silu(self.mix(heard))
        return self.out(atoms).sum()

    def forward(self, places: Tensor, kinds: Tensor, steps: int) -> Tensor:
        speed = torch.zeros_like(places)
        for _ in range(steps):
            places = places.detach().requires_grad_()
            speed = speed - 0.01 * slope(self.energy(places, kinds), places)
            places = places + 0.01 * speed
        return places.detach()


@workload("gradients")
def molecule():
    calls = [(torch.rand(n, 3) * 8, torch.randint(4, (n,)), k) for n, k in ((64, 20), (21, 2))]
    return Molecule(32).eval(), calls


def leapfrog(features: Tensor, signs: Tensor, momentum: Tensor, steps: int) -> Tensor:
    """One trajectory of Hamiltonian Monte Carlo, for a logistic regression."""
    weight = torch.zeros_like(momentum)
    for _ in range(steps):
        weight = weight.detach().requires_grad_()
        surprise = F.softplus(-signs * (features @ weight)).sum() + weight.square().sum() / 2
        momentum = momentum - 0.01 * slope(surprise, weight)
        weight = weight + 0.01 * momentum
    return weight.detach()


@workload("gradients")
def hamiltonian():
    def inputs(rows, steps):
        return torch.randn(rows, 24), torch.randn(rows).sign(), torch.randn(24), steps

    return leapfrog, [inputs(1000, 200), inputs(30, 3)]


class Recurrent(nn.Module):
    """The gradient of a hand-written recurrent cell, back through time."""

    def __init__(self, inputs: int, hidden: int):
        super().__init__()
        self.hidden = hidden
        self.read, self.recall = nn.Linear(inputs, 4 * hidden), nn.Linear(hidden, 4 * hidden)

    def forward(self, steps: Tensor) -> list[Tensor]:
        h = c = steps.new_zeros(steps.size(1), self.hidden)
        loss = steps.new_zeros(())
        for t in range(steps.size(0)):
            gates = F.layer_norm(self.read(steps[t]) + self.recall(h), [4 * self.hidden])
            i, f, g, o = gates.chunk(4, 1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(c)
            loss = loss + h.square().mean()
        return slopes(loss, [self.read.weight, self.recall.weight])


@workload("gradients")
def through_time():
    return Recurrent(32, 64).eval(), [(torch.randn(n, 8, 32),) for n in (200, 7)]


class Burgers(nn.Module):
    """A physics-informed network: the weights' gradient of a loss with second derivatives."""

    def __init__(self, width: int):
        super().__init__()
        self.first, self.last = nn.Linear(2, width), nn.Linear(width, 1)
        self.middle = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, points: Tensor) -> list[Tensor]:
        points = points.detach().requires_grad_()
        x, weights = torch.tanh(self.first(points)), [self.first.weight, self.last.weight]
        for layer in self.middle:
            x = torch.tanh(layer(x))
            weights.append(layer.weight)
        u = self.last(x)[:, 0]
        du = slope(u.sum(), points, True)
        bend = slope(du[:, 1].sum(), points, True)[:, 1]
        return slopes((du[:, 0] + u * du[:, 1] - 0.01 * bend).square().sum(), weights)


@workload("gradients")
def physics_loss():
    return Burgers(32).eval(), [(torch.rand(n, 2),) for n in (2048, 19)]


class Encoder(nn.Module):
    """The gradient of one transformer layer, where matrix products take most of the time."""

    def __init__(self, width: int):
        super().__init__()
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> list[Tensor]:
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = x + self.down(F.gelu(self.up(self.norm2(x))))
        weights = [self.qkv.weight, self.mix.weight, self.up.weight, self.down.weight]
        return slopes(x.square().mean(2).sum(), [self.norm1.weight, self.norm2.weight, *weights])


@workload("gradients")
def encoder_step():
    return Encoder(256).eval(), [(torch.randn(n, t, 256),) for n, t in ((8, 128), (2, 9))]
