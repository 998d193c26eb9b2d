"""Keeps the versions of `ts.jit` in the first level of the cache, with their guards."""

from contextlib import suppress
from dataclasses import dataclass

from tensorscript.archive.contents import CALL
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.cache import builds
from tensorscript.cache.programs import Entry, Variant
from tensorscript.cache.recordings import Recorder, Replay
from tensorscript.frontend.core.state.guards import Condition, Guards
from tensorscript.frontend.core.state.places import StateEntry
from tensorscript.ir.signature.schema import Signature


@dataclass(frozen=True)
class Bindings:
    """What ties a graph's code to its live program."""

    schema: Signature
    guards: Guards
    state: dict[str, StateEntry]
    # The conditions whose subjects are the weights, in the order that the code takes them, each
    # with its key's suffix. Then those of the state that is changed in place.
    weights: dict[str, tuple[Condition, str]]
    changed: dict[str, Condition]
    # The graph before any pass, for a version that goes through the cache.
    text: str = ""


def load(entry: Entry) -> tuple[Bindings, NativeCode] | None:
    """A version for the program as it is now, with its code."""
    for replay, variant in entry.matches():
        with suppress(Exception):
            if (methods := builds.load(variant["build"])) is not None:
                return _bindings(replay, variant), methods[CALL].builds[0].code
    return None


def _bindings(replay: Replay, variant: Variant) -> Bindings:
    conditions = {number: replay.condition_at(number) for number in variant["guards"]}
    replaceable = [id(replay.description.objects[number]) for number in variant["replaceable"]]
    return Bindings(
        replay.decode(variant["schema"]),
        Guards(list(conditions.values()), replaceable),
        replay.state,
        {key: (conditions[number], suffix) for key, number, suffix in variant["weights"]},
        {key: conditions[number] for key, number in variant["changed"]},
        variant["text"],
    )


def store(entry: Entry, bindings: Bindings, build: str) -> None:
    def describe(recorder: Recorder) -> Variant:
        step, objects = recorder.number_of, recorder.description.objects
        return {
            **recorder.recording(bindings.state),
            "schema": recorder.encode(bindings.schema),
            "guards": [n for n in map(step, bindings.guards.conditions) if n is not None],
            "replaceable": [
                n for n, it in enumerate(objects) if id(it) in bindings.guards.replaceable
            ],
            "weights": [(key, step(it), suffix) for key, (it, suffix) in bindings.weights.items()],
            "changed": [(key, step(it)) for key, it in bindings.changed.items()],
            "build": build,
            "text": bindings.text,
        }

    entry.add(describe)


def was_refused(entry: Entry) -> bool:
    """Whether the front end has refused the program for these types."""
    return any("build" not in variant for _, variant in entry.matches())


def store_refusal(entry: Entry) -> None:
    entry.add(lambda recorder: recorder.recording({}))
