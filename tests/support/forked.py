"""Runs a script in a process of its own, without the seconds that importing libraries takes.

The process is forked from one that has imported them, and nothing of tensorscript.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "torch._dynamo",
        "torch.testing._comparison",
        "transformers.models.llama.modeling_llama",
        "onnx",
        "tvm.relax",
    ]
)


def _run(path, folder, output):
    os.chdir(folder)
    with open(output, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv, sys.path[0] = [path], os.path.dirname(path)
    runpy.run_path(path, run_name="__main__")


def run_script(path, folder=None):
    """What the script prints. It runs in `folder`, or else in its own, and must succeed."""
    with tempfile.NamedTemporaryFile() as output:
        process = _CONTEXT.Process(
            target=_run, args=(str(path), folder or path.parent, output.name)
        )
        process.start()
        process.join()
        printed = Path(output.name).read_text("utf-8")
    assert process.exitcode == 0, printed
    return printed
