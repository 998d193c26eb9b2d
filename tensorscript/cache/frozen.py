"""Keeps what `ts.compile` makes in the first level of the cache."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from tensorscript.archive.contents import Contents, MethodContents
from tensorscript.cache import builds
from tensorscript.cache.programs import Entry, Variant
from tensorscript.cache.recordings import Recorder
from tensorscript.runtime.state import State


def load(entry: Entry) -> Contents | None:
    """The program's code and weights from the cache, with a copy of the state that it has now."""
    digests: dict[str, str] = {}
    for replay, variant in entry.matches():
        with suppress(Exception):
            if variant["digest"] not in digests:
                digests[variant["digest"]] = replay.weights_digest(replay.state)
            if digests[variant["digest"]] != variant["elements"]:
                continue
            if (methods := builds.load(variant["build"])) is None:
                return None
            signatures = dict(replay.decode(variant["signatures"]))
            methods = {
                name: replace(it, signature=signatures[name]) for name, it in methods.items()
            }
            spec = next(iter(signatures.values())).state
            values = {key: replay.state[key].get() for key in spec.keys}
            return Contents(methods, State(spec, values.copy, values.__setitem__).snapshot())
    return None


def store(entry: Entry, graph: object, methods: Mapping[str, MethodContents], build: str) -> None:
    """Keep the methods that were built under a key. `graph` is one that the front end gave."""

    def describe(recorder: Recorder) -> Variant:
        state = recorder.state_of(graph)
        return {
            **recorder.recording(state),
            "elements": recorder.weights_digest(state),
            "signatures": recorder.encode(tuple((k, it.signature) for k, it in methods.items())),
            "build": build,
        }

    entry.add(describe)
