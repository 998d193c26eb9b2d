"""Times CUDA code beside eager PyTorch on the same GPU: `python benchmarks/gpu.py`."""

import copy
import runpy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import tensorscript as ts
from tensorscript.backends.runtime import cuda

WARM_UPS, REPEATS = 3, 20
Call = tuple[Any, ...]


def workloads(dtype: torch.dtype) -> Iterator[tuple[str, torch.nn.Module, list[Call]]]:
    """Each one's name, model and examples. The first example is timed."""
    networks = runpy.run_path(str(Path(__file__).parent.parent / "tests/support/networks.py"))
    images = torch.randn(8, 3, 224, 224, dtype=dtype)
    yield "ResNet-18, 8 images", networks["resnet18"]().to(dtype), [(images,)]
    prompts = [(torch.arange(8), 24), (torch.arange(3), 4)]
    yield "GPT-2, 24 tokens", networks["Gpt2"]().eval().to(dtype), prompts


def median_milliseconds(program: Callable[..., Any], arguments: Sequence[Any]) -> float:
    times = []
    for _ in range(WARM_UPS + REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        program(*arguments)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UPS:])


def main() -> None:
    if not cuda.capabilities():
        print(f"skipped: {cuda.describe_gpus()}")
        return
    if not torch.cuda.is_available():
        print("skipped: this build of PyTorch cannot use the GPU")
        return
    print(f"{torch.cuda.get_device_name()}, the median of {REPEATS} calls")
    for dtype in (torch.float32, torch.float16):
        for name, model, examples in workloads(dtype):
            compiled = ts.compile(model, examples, target="cuda")
            arguments = [x.cuda() if torch.is_tensor(x) else x for x in examples[0]]
            with torch.no_grad():
                eager = median_milliseconds(copy.deepcopy(model).cuda(), arguments)
            ours = median_milliseconds(compiled, arguments)
            print(f"{name}, {dtype}: eager {eager:.2f} ms, tensorscript {ours:.2f} ms")


if __name__ == "__main__":
    main()
