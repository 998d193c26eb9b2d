"""Reads the saved results: a dict by runner, and then by workload."""

from dataclasses import dataclass

from suite.runners import NATIVE, PEERS, PORTABLE, WORKLOADS

WIN, DRAW, LOSS = "win", "draw", "loss"
MARGIN = 1.25  # a ratio within this factor of 1 is within the noise


@dataclass(frozen=True)
class Standing:
    """The fastest correct peer's time over ours, where both are known."""

    name: str
    peer: str
    ratio: float | None
    portable_ratio: float | None


def outcome(ratio):
    """Whether a ratio is a win, a draw or a loss."""
    if ratio is None:
        return None
    return WIN if ratio > MARGIN else LOSS if ratio < 1 / MARGIN else DRAW


def result_of(results, runner, name):
    return results.get(runner, {}).get(name, {})


def standings(results):
    """For the workloads that have any result of ours."""
    found = []
    for name in (name for name in WORKLOADS if result_of(results, NATIVE, name)):
        times = {peer: result_of(results, peer, name).get("ms") for peer in PEERS}
        peer = min(filter(times.get, PEERS), key=times.get, default=None)
        ours = (result_of(results, runner, name).get("ms") for runner in (NATIVE, PORTABLE))
        ratios = (times[peer] / ms if peer and ms else None for ms in ours)
        found.append(Standing(name, PEERS.get(peer, ""), *ratios))
    return found
