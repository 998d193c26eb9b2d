"""Builds a folder that checks and races CUDA programs on a machine with no network or compiler.

Run `python FOLDER/run.py` there. It needs NVIDIA's driver, NumPy, pytest and PyTorch.
"""

import argparse
import copy
import fnmatch
import gzip
import importlib
import importlib.metadata
import io
import json
import pickle
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import torch

import tensorscript as ts

ROOT = Path(__file__).parents[2]
FOLDERS = ("tests", "tests/support", "benchmarks/workloads")
sys.path[:0] = [str(ROOT / folder) for folder in FOLDERS]
conformance, gpu_programs, gpu_scenarios = map(
    importlib.import_module, ("conformance", "gpu_programs", "gpu_scenarios")
)
for _file in ("loops", "arrays", "models", "held_out"):
    importlib.import_module(_file)
WORKLOADS = importlib.import_module("workload").WORKLOADS

WHEELS = ("apache-tvm-ffi", "apache-tvm-ffi-orcjit", "ml_dtypes")
PERIOD = 2053  # a prime, and short enough for gzip to see each repeat
LARGE_BYTES = 256 << 10
MOST_BYTES = 50 << 20


def repeating(source, model):
    """A tensor like `model`, in which the first elements of `source` come again and again."""
    pattern = source.flatten()[:PERIOD]
    return pattern.repeat(model.numel() // len(pattern) + 1)[: model.numel()].view_as(model).clone()


def make_compressible(model):
    """Give a large model weights that repeat. Its archive then takes little room."""
    tensors = model.state_dict() if isinstance(model, torch.nn.Module) else {}
    if sum(it.nbytes for it in tensors.values()) < 8 << 20:
        return
    for name, tensor in tensors.items():
        if tensor.ndim > 1:
            tensor.copy_(repeating(torch.randn(PERIOD), tensor) / tensor[0].numel() ** 0.5)
        else:
            tensor.fill_(1 if name.endswith(("weight", "running_var")) else 0)


def scenario(name):
    return *gpu_scenarios.program_of(name), None


def case(it):
    return conformance.seeded(it.build), conformance.seeded(it.calls)[:2], None


def kernel(name):
    program, calls = gpu_programs.CASES[name]
    return program, conformance.seeded(calls)[:2], None


def race(name):
    program, examples = conformance.seeded(WORKLOADS[name].setup)
    make_compressible(program)
    is_large = [torch.is_tensor(it) and it.nbytes > LARGE_BYTES for it in examples[0]]
    arguments = [
        repeating(it, it) if big else it for it, big in zip(examples[0], is_large, strict=True)
    ]
    want = program(*copy.deepcopy(arguments))
    # A large result is computed again where the kit runs.
    return (
        program,
        examples,
        (program, arguments, want if len(pickle.dumps(want)) < LARGE_BYTES else None),
    )


def all_items():
    """By name, a function and its argument, which give a program, examples and what to keep."""
    items = {f"scenario/{name}": (scenario, name) for name in gpu_scenarios.SCENARIOS}
    items |= {f"kernel/{name}": (kernel, name) for name in gpu_programs.CASES}
    items |= {f"case/{it.name}": (case, it) for it in conformance.cases_reaching("native")}
    return items | {f"race/{name}": (race, name) for name in WORKLOADS}


def build_item(folder, name, make, argument, targets):
    with torch.no_grad():
        program, examples, kept = make(argument)
        ts.compile(program, examples, target=targets).save(archive := io.BytesIO())
    path = folder / "items" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{path}.tsa.gz").write_bytes(gzip.compress(archive.getbuffer(), 6))
    if kept is not None and "@" not in name:
        Path(f"{path}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(kept), 6))


def copy_sources(folder):
    shutil.rmtree(sources := folder / "python", ignore_errors=True)
    options = {"ignore": shutil.ignore_patterns("__pycache__"), "dirs_exist_ok": True}
    shutil.copytree(ROOT / "tensorscript", sources / "tensorscript", **options)
    for name in ("tests/programs", *FOLDERS[1:]):
        shutil.copytree(ROOT / name, sources / Path(name).name, **options)
    for name in ("run.py", "items.py"):
        shutil.copy(Path(__file__).with_name(name), folder)


def download_wheels(folder, python):
    wanted = [f"{name}=={importlib.metadata.version(name)}" for name in WHEELS]
    if (note := folder / "wheels.json").exists() and json.loads(note.read_text()) == [
        python,
        *wanted,
    ]:
        return
    shutil.rmtree(folder / "wheels", ignore_errors=True)
    command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
    ]
    command += [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 24, 27, 28)]
    command += ["--python-version", python, "--dest", str(folder / "wheels"), *wanted]
    subprocess.run(command, check=True)
    note.write_text(json.dumps([python, *wanted]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of items, such as 'race/*'")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu-kit")
    parser.add_argument("--target", action="append", help="by default, sm_90")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th case")
    parser.add_argument("--variant", help="a name for races that are added beside the plain ones")
    options = parser.parse_args()
    folder, failures = options.folder, 0
    folder.mkdir(parents=True, exist_ok=True)
    copy_sources(folder)
    download_wheels(folder, options.python)
    for number, (name, (make, argument)) in enumerate(all_items().items()):
        is_left_out = make is case and number % options.every
        if is_left_out or not any(fnmatch.fnmatch(name, it) for it in options.patterns):
            continue
        name += f"@{options.variant}" if options.variant else ""
        (folder / f"items/{name}.tsa.gz").unlink(missing_ok=True)
        try:
            build_item(folder, name, make, argument, options.target or ["sm_90"])
        except Exception:
            failures += 1
            print(f"{name} does not build:\n{traceback.format_exc(-2)}", flush=True)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} holds {size / 2**20:.1f} MB")
    return bool(failures) or size > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main())
