"""Checks the kit's programs on this machine's GPU, and races them against PyTorch.

Each item runs in a process of its own, under a time limit. Several run at once, but all the
others are paused while one is being timed.
"""

import argparse
import contextlib
import fnmatch
import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import zipfile
from multiprocessing.connection import wait
from pathlib import Path

KIT = Path(__file__).parent
RUNNERS = ("tensorscript", "eager", "torchscript", "inductor")
MOST_ERROR = 1e-2  # PyTorch's convolutions round to TF32 unless they are told not to
READY = "ready"


class Turn:
    """A block in which this process alone runs."""

    def __init__(self, pipe):
        self.pipe = pipe

    def __enter__(self):
        self.pipe.send(READY)
        self.pipe.recv()

    def __exit__(self, *_):
        pass


def work(items, job, pipe, profiles):
    os.setpgid(0, 0)
    name, *runner = job
    try:
        if runner:
            outcome = items.race(name, *runner, Turn(pipe), profiles=profiles)
        else:
            outcome = getattr(items, name.partition("/")[0])(name) or {}
    except BaseException:
        outcome = {"failure": traceback.format_exc(-3)[-900:]}
    sys.stdout.flush()
    pipe.send(outcome)
    os._exit(0)


class Pool:
    """Runs jobs in forked processes, and gathers their outcomes."""

    def __init__(self, items, options):
        self.items, self.options = items, options
        self.outcomes, self.running = {}, {}

    def start(self, job):
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=work, args=(self.items, job, theirs, self.options.profile)
        )
        process.start()
        theirs.close()
        self.running[ours] = [job, process, time.monotonic() + self.options.limit]

    def signal(self, pipe, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.running[pipe][1].pid, number)

    def finish(self, pipe, outcome):
        self.signal(pipe, signal.SIGKILL)
        job, process, _ = self.running.pop(pipe)
        process.kill()
        process.join()
        self.outcomes[job] = outcome
        if "failure" in outcome:
            print(f"FAILED {' '.join(job)}\n{outcome['failure']}", flush=True)

    def receive(self, pipe, seconds=0):
        try:
            return pipe.recv() if pipe.poll(seconds) else {"failure": "it ran out of time"}
        except EOFError:
            return {"failure": "its process died"}

    def time_alone(self, pipe):
        others, start = [it for it in self.running if it is not pipe], time.monotonic()
        for other in others:
            self.signal(other, signal.SIGSTOP)
        pipe.send(None)
        outcome = self.receive(pipe, self.options.limit / 4)
        for other in others:
            self.signal(other, signal.SIGCONT)
            self.running[other][2] += time.monotonic() - start
        return outcome

    def run(self, jobs):
        end = time.monotonic() + self.options.seconds
        while (jobs or self.running) and time.monotonic() < end:
            while jobs and len(self.running) < self.options.jobs:
                self.start(jobs.pop(0))
            for pipe in wait(list(self.running), 0.2)[:1]:
                outcome = self.receive(pipe)
                self.finish(pipe, self.time_alone(pipe) if outcome == READY else outcome)
            for pipe, (_, _, deadline) in list(self.running.items()):
                if time.monotonic() > deadline and not pipe.poll():
                    self.finish(pipe, {"failure": "it ran out of time"})
        for pipe in list(self.running):
            self.finish(pipe, {"failure": "the kit ran out of time"})
        self.outcomes |= {job: {"failure": "the kit ran out of time"} for job in jobs}


def is_right(outcome):
    return "failure" not in outcome and outcome.get("error", 0) <= MOST_ERROR


def report(outcomes):
    """Print the outcomes, and tell whether all of ours are right."""
    ours = {job: it for job, it in outcomes.items() if job[1:] in ((), RUNNERS[:1])}
    races = sorted({job[0] for job in outcomes if job[1:]})
    if races:
        print(f"\n{'ms':24}{''.join(f'{it:>13}' for it in RUNNERS)}{'speed-up':>10}{'error':>9}")
    for name in races:
        row = [outcomes.get((name, RUNNERS[0]), {})]
        row += [outcomes.get((name.partition("@")[0], runner), {}) for runner in RUNNERS[1:]]
        cells = "".join(f"{it['ms']:13.4f}" if "ms" in it else f"{'-':>13}" for it in row)
        peers = [it["ms"] for it in row[1:] if "ms" in it]
        ratio = f"{min(peers) / row[0]['ms']:.2f}" if peers and "ms" in row[0] else "-"
        print(f"{name[5:]:24}{cells}{ratio:>10}{row[0].get('error', float('nan')):9.0e}")
    wrong = [job[0] for job, outcome in ours.items() if not is_right(outcome)]
    print(f"\n{len(ours) - len(wrong)} of {len(ours)} are right.", *wrong[:40])
    return not wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of items, such as 'race/*'")
    parser.add_argument("--runners", default=",".join(RUNNERS), help="those to race")
    parser.add_argument("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) - 4))
    parser.add_argument("--limit", type=float, default=120, help="seconds for one item")
    parser.add_argument("--seconds", type=float, default=540, help="seconds for all")
    parser.add_argument("--json", type=Path, help="a file for the outcomes")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    options = parser.parse_args()
    files = sorted(KIT.glob("items/*/*.tsa.gz"), reverse=True)
    names = [f"{path.parent.name}/{path.name.removesuffix('.tsa.gz')}" for path in files]
    names = [name for name in names if any(fnmatch.fnmatch(name, it) for it in options.patterns)]
    races = [
        (it, runner) for runner in options.runners.split(",") for it in names if it[:4] == "race"
    ]
    races = [(it, runner) for it, runner in races if "@" not in it or runner == RUNNERS[0]]
    checks = [(name,) for name in names if name[:4] != "race"]
    # What measures the device's memory has the device to itself.
    alone = [job for job in checks if "memory_is" in job[0]]
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with tempfile.TemporaryDirectory() as site:
        for wheel in KIT.glob("wheels/*.whl"):
            zipfile.ZipFile(wheel).extractall(site)
        sys.path[:0] = [*(str(KIT / "python" / it) for it in ("", "support", "workloads")), site]
        pool = Pool(importlib.import_module("items"), options)
        start = time.monotonic()
        pool.run(alone)
        options.seconds -= time.monotonic() - start
        pool.run([job for job in checks if job not in alone] + races)
    if options.json:
        options.json.write_text(
            json.dumps({" ".join(k): v for k, v in pool.outcomes.items()}, indent=1)
        )
    return not report(pool.outcomes)


if __name__ == "__main__":
    sys.exit(main())
