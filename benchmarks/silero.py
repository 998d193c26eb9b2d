"""Race a published TorchScript file, with no source, against TorchScript and its ONNX twin.

    pip download --no-deps silero-vad
    python benchmarks/silero.py silero_vad-*.whl

Each runner detects speech in a recording, 32 ms to a call as a live stream would, on one thread.
The figures are processor time. The status is 1 if a result differs, or if a lead is below the bar.
"""

import argparse
import io
import os
import sys
import time
import wave
import zipfile
from collections.abc import Callable
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "TENSORSCRIPT_NUM_THREADS": "1"}

import numpy as np
import onnxruntime
import torch

import tensorscript as ts

BAR = 2.0
RATE, CHUNK, CONTEXT = 16000, 512, 64
SPEECH = Path(__file__).parent.parent / "examples" / "models" / "speech.wav"

# From the chunks to the probability of speech in each.
Runner = Callable[[np.ndarray], list]


def streaming(model) -> Runner:
    def run(chunks: np.ndarray) -> list:
        model.reset_states()
        return [model(chunk, RATE) for chunk in torch.from_numpy(chunks)]

    return run


def onnx_runtime(model: bytes) -> Runner:
    """The twin leaves its state and the chunks' overlap to the caller."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def run(chunks: np.ndarray) -> list:
        state, rate, found = np.zeros((2, 1, 128), np.float32), np.array(RATE), []
        window = np.zeros((1, CONTEXT), np.float32)
        for chunk in chunks:
            window = np.concatenate([window[:, -CONTEXT:], chunk], axis=1)
            speech, state = session.run(None, {"input": window, "state": state, "sr": rate})
            found.append(speech)
        return found

    return run


def recording() -> np.ndarray:
    with wave.open(str(SPEECH)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    return samples[: len(samples) // CHUNK * CHUNK].reshape(-1, 1, CHUNK)


def main() -> int:
    parser = argparse.ArgumentParser(description="Race silero-vad's TorchScript file.")
    parser.add_argument("wheel", type=Path, help="the wheel of silero-vad")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with zipfile.ZipFile(options.wheel) as wheel:
        scripted, twin = (wheel.read(f"silero_vad/data/silero_vad.{it}") for it in ("jit", "onnx"))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    chunks = recording()
    ours = ts.compile(ts.load(io.BytesIO(scripted)), [(torch.from_numpy(chunks[0]), RATE)])
    runners = {
        "tensorscript": streaming(ours),
        "TorchScript": streaming(torch.jit.load(io.BytesIO(scripted))),
        "ONNX Runtime": onnx_runtime(twin),
    }
    results = {name: np.concatenate(run(chunks)) for name, run in runners.items()}
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(options.rounds):
        for name, run in runners.items():
            started = time.process_time()
            run(chunks)
            times[name].append((time.process_time() - started) / len(chunks) * 1e6)
    medians, passed = {name: float(np.median(it)) for name, it in times.items()}, True
    for name, median in medians.items():
        lead, error = median / medians["tensorscript"], abs(results[name] - results["TorchScript"])
        print(f"{name:13} {median:6.1f} us a call, {lead:.2f} times ours, off by {error.max():.1g}")
        passed &= error.max() < 1e-4 and (lead >= BAR or name == "tensorscript")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
