"""Times exported loops that append 1,000 and 10,000 tensors, on ONNX Runtime with one thread.

    python benchmarks/onnx_appends.py

Each figure is the least processor time of several runs. Linear cost gives a ratio of 10.
The exit status is 1 if a ratio is above 15.
"""

import io
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import tensorscript as ts

FEW, MANY, MOST_RATIO, ROUNDS = 1_000, 10_000, 15, 15


def stacked(x, count):
    states = []
    for _ in range(count):
        x = np.tanh(x) + 1
        states.append(x)
    return np.stack(states)


def listed(x, count):
    states = []
    for _ in range(count):
        x = np.tanh(x) + 1
        states.append(x)
    return states


def filtered(x, count):
    states = []
    for step in range(2 * count):
        x = np.tanh(x) + 1
        if step % 2:
            states.append(x)
    return np.stack(states)


# Each with the widths of its two examples. Unequal ones make the width dynamic.
CASES = [(stacked, 64, 64), (stacked, 64, 8), (listed, 64, 8), (filtered, 64, 64)]


def best_times(program, *widths):
    examples = [(np.ones(width, np.float32), 2) for width in widths]
    model = io.BytesIO()
    ts.export_onnx(program, examples, model)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.getvalue(), settings)

    def seconds(count):
        start = time.thread_time()
        (states,) = session.run(None, {"x": examples[0][0], "count": np.array(count)})
        elapsed = time.thread_time() - start
        assert len(states) == count
        return elapsed

    return np.min([(seconds(FEW), seconds(MANY)) for _ in range(ROUNDS)], axis=0)


def main():
    ratios = []
    for program, *widths in CASES:
        few, many = best_times(program, *widths)
        ratios.append(many / few)
        name = f"{program.__name__}, {'fixed' if len(set(widths)) == 1 else 'dynamic'} width"
        print(f"{name:24} {few * 1e3:6.1f} ms {many * 1e3:7.1f} ms   ratio {ratios[-1]:.1f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
