"""Runs jobs in a child process, so that a crash or a hang costs only the job that it ends."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any


class Lost(str):
    """In the place of a job's result: how its process ended."""


def _serve(jobs: Sequence[Callable[[], Any]], results: Connection) -> None:
    for job in jobs:
        results.send(job())


def results_of(jobs: Sequence[Callable[[], Any]], seconds: float) -> Iterator[Any]:
    """Each job's result, in order. The child is forked, so it need import nothing again."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(jobs):
        receiving, sending = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(jobs[done:], sending), daemon=True)
        child.start()
        sending.close()
        try:
            result = None
            while done < len(jobs) and not isinstance(result, Lost):
                try:
                    is_ready = receiving.poll(seconds)
                    result = receiving.recv() if is_ready else Lost(f"no result in {seconds:g} s")
                except EOFError:
                    child.join()
                    result = Lost(f"its process ended with the status {child.exitcode}")
                done += 1
                yield result
        finally:
            child.kill()
            child.join()
            receiving.close()
