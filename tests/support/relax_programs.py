"""The conformance programs that the Relax tests build: a sample, or all with EVERY_PROGRAM=1."""

import os

import pytest
from conformance import cases_reaching

_STEP = 1 if os.environ.get("EVERY_PROGRAM") == "1" else 20

each_program = pytest.mark.parametrize(
    "case", cases_reaching("onnx")[_STEP - 1 :: _STEP], ids=lambda case: case.name
)
