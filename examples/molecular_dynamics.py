"""Molecular dynamics with a learned potential, which ends as a C library.

A small network is fitted to the forces of a Morse potential, which needs the gradient of a
gradient. The simulation, with the forces that it takes by `autograd.grad`, is then written out for
`examples/c/dynamics.c` to run with no Python.

    python examples/molecular_dynamics.py build/dynamics
    cc examples/c/dynamics.c -Ibuild/dynamics -Lbuild/dynamics -ldynamics -o build/dynamics/run
    LD_LIBRARY_PATH=build/dynamics build/dynamics/run
"""

import argparse

import torch
from torch import nn

import tensorscript as ts

CUTOFF, TIME_STEP = 2.5, 0.01


class Potential(nn.Module):
    """The energy of each pair of atoms within the cut-off, from their distance."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0.6, CUTOFF, 12))
        self.net = nn.Sequential(nn.Linear(12, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, distance):
        basis = torch.exp(-12 * (distance[:, None] - self.centres) ** 2)
        return self.net(basis)[:, 0] * fade(distance)


def fade(distance):
    return (torch.cos(distance * (torch.pi / CUTOFF)) + 1) / 2


def morse(distance):
    return ((1 - torch.exp(1.5 * (1.1 - distance))) ** 2 - 1) * fade(distance)


@torch.enable_grad()
def energy_and_forces(pair_energy, places, trains=False):
    places = places.detach().requires_grad_()
    near = (places[:, None] - places[None]).detach().square().sum(2) < CUTOFF**2
    i, j = torch.triu(near, 1).nonzero().unbind(1)
    energy = pair_energy((places[i] - places[j]).norm(dim=1)).sum()
    (slope,) = torch.autograd.grad(energy, places, create_graph=trains)
    return energy.detach(), -slope


def cluster(side):
    """A cube of atoms, each a little out of its place."""
    line = torch.arange(side) * 1.1
    return torch.cartesian_prod(line, line, line) + 0.08 * torch.randn(side**3, 3)


def fit(potential, steps):
    optimiser = torch.optim.Adam(potential.parameters(), 0.01)

    @ts.jit
    def step(places):
        wanted = energy_and_forces(morse, places)[1]
        loss = (energy_and_forces(potential, places, trains=True)[1] - wanted).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return [step(cluster(3)) for _ in range(steps)]


class Dynamics(nn.Module):
    """Velocity Verlet from rest. It moves the atoms in place, and gives the drift in energy."""

    def __init__(self, potential):
        super().__init__()
        self.potential = potential

    def forward(self, places, steps):
        speeds = torch.zeros_like(places)
        first, forces = energy_and_forces(self.potential, places)
        energy = first
        for _ in range(steps):
            speeds += TIME_STEP / 2 * forces
            places += TIME_STEP * speeds
            energy, forces = energy_and_forces(self.potential, places)
            speeds += TIME_STEP / 2 * forces
        return (energy + speeds.square().sum() / 2 - first).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where to write the C library")
    parser.add_argument("--steps", type=int, default=1000, help="training steps")
    options = parser.parse_args()
    torch.manual_seed(0)
    potential = Potential()
    losses = fit(potential, options.steps)
    print(f"the forces' squared error went from {losses[0]:.4f} to {losses[-1]:.4f}")

    dynamics, places = Dynamics(potential), cluster(3)
    fast = ts.compile(dynamics, [(cluster(2), 1), (cluster(3), 1)])
    for name, run in ("PyTorch", dynamics), ("compiled", fast):
        print(f"{name}: the energy drifts by {run(places.clone(), 100):.5f} in 100 steps")
    fast.save_library(options.folder, "dynamics")


if __name__ == "__main__":
    main()
