"""What the tests call on other workers. `python remote_programs.py FILE RANK` is one of those."""

import os
import sys
import time
from pathlib import Path

import torch
from torch.distributed import rpc

import tensorscript as ts
from tensorscript.runtime import loader

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
NAMES = ("caller", "server", "victim")
_READ = []


def join(meeting, rank):
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=4,
        init_method=Path(meeting).as_uri(),
        rpc_timeout=120,
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(NAMES[rank], rank=rank, world_size=len(NAMES), rpc_backend_options=options)


def scaled(x, by):
    return x * by


def summary(x):
    return {"total": x.sum().item(), "sizes": [len(x)]}


@ts.script
def decorated(x):
    return x + 1


@ts.script
def bump(reference):
    reference.local_value().add_(torch.ones(2))


def checked(n):
    if n < 0:
        raise ValueError("it is negative")
    return n


def process_id() -> int:
    return os.getpid()


def archives_read():
    return len(_READ)


def count_archives():
    read = loader.read_archive
    loader.read_archive = lambda path, **options: _READ.append(path) or read(path, **options)


def misannotated() -> int:
    return "one"


def sleep(seconds) -> None:
    time.sleep(seconds)


def hang(mark) -> None:
    Path(mark).touch()
    time.sleep(600)


if __name__ == "__main__":
    join(sys.argv[1], int(sys.argv[2]))
    # The input closes when the tests end, however they do.
    sys.stdin.read()
    os._exit(0)
