"""A streaming filter, which carries its last samples and its last output from chunk to chunk."""

import numpy as np


class Lowpass:
    def __init__(self):
        self.taps = np.array([0.25, 0.5, 0.25], np.float32)
        self.reset()

    def __call__(self, samples):
        for position in range(len(samples)):
            if not np.isfinite(samples[position]):
                raise ValueError(f"sample {self.seen + position} is not finite")
        padded = np.concatenate([self.tail, samples])
        smooth = np.empty_like(samples)
        for position in range(len(samples)):
            self.level += 0.5 * (float(padded[position : position + 3] @ self.taps) - self.level)
            smooth[position] = self.level
        self.tail = padded[len(samples) :]
        self.seen += len(samples)
        return smooth

    def reset(self):
        self.tail = np.zeros(2, np.float32)
        self.level = 0.0
        self.seen = 0
