"""ResNet-50 names what is in a `uint8` image of any size, which it resizes and crops itself.

python examples/models/classify.py [FILE.npy]      height by width by 3
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from comparing import compare, compile_timed
from torch import nn
from torch.nn import functional as F
from transformers import AutoModelForImageClassification

import tensorscript as ts

NAME = "microsoft/resnet-50"


class Classifier(nn.Module):
    def __init__(self, model, side=224):
        super().__init__()
        self.model, self.side = model, side
        self.names = [name for _, name in sorted(model.config.id2label.items())]
        self.mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        self.deviation = torch.tensor([0.229, 0.224, 0.225])[:, None, None]

    def prepare(self, image):
        height, width, _ = image.shape
        side, shorter = self.side, min(height, width)
        size = [length * (side * 8 // 7) // shorter for length in (height, width)]
        planes = image.permute(2, 0, 1)[None].float()
        resized = F.interpolate(planes, size, mode="bicubic", antialias=True)
        top, left = (size[0] - side) // 2, (size[1] - side) // 2
        cropped = resized.narrow(2, top, side).narrow(3, left, side)
        return (cropped.clamp(0, 255) / 255 - self.mean) / self.deviation

    def labels(self, image, threshold):
        """The numbers of the labels above the threshold, the likeliest first."""
        chances = self.model(self.prepare(image)).logits[0].softmax(0)
        order = chances.argsort(descending=True)
        return order[: int((chances > threshold).sum())]

    def forward(self, image, threshold):
        return [self.names[label] for label in self.labels(image, threshold).tolist()]


def chessboard(height, width):
    rows, columns = torch.arange(height)[:, None] // 40, torch.arange(width) // 40
    return ((rows + columns) % 2 * 255).to(torch.uint8)[..., None].repeat(1, 1, 3)


def load():
    classifier = Classifier(AutoModelForImageClassification.from_pretrained(NAME)).eval()
    return classifier, [(chessboard(300, 400), 0.1), (chessboard(260, 240), 0.2)]


def main():
    image = torch.from_numpy(np.load(sys.argv[1])) if sys.argv[1:] else chessboard(480, 640)
    classifier, examples = load()
    fast = compile_timed(classifier, examples)
    names = compare("labels", classifier, fast, image, 0.02)
    print(" ", names)

    # An ONNX model gives numbers, and cannot give a list of strings.
    with tempfile.TemporaryDirectory() as folder:
        ts.export_onnx(classifier.labels, examples, path := Path(folder, "resnet.onnx"))
        session = onnxruntime.InferenceSession(path)
    (labels,) = session.run(None, {"image": image.numpy(), "threshold": np.array(0.02)})
    assert [classifier.names[label] for label in labels] == names
    print("ONNX Runtime gives the same labels:", labels.tolist())


if __name__ == "__main__":
    main()
