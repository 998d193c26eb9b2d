"""Random programs on sizes and indices that often do not fit. The run fails where Python does."""

import random
import runpy

import numpy as np
import pytest
from onnx_models import assert_close, export

import tensorscript as ts

EXPRESSIONS = {
    "m": [
        "{m} + {m}",
        "{m} * {v}",
        "{v}[:, None] - {m}",
        "np.where({m} > 0, {v}, {m})",
        "np.maximum({m}, np.ones((2, 1)))",
        "{m} @ {m}",
        "{m}.T",
        "{m}[ids]",
        "{m}[{n} :, : {n}]",
        "np.concatenate([{m}, {m}])",
        "np.broadcast_to({v}, {m}.shape) + {m}",
        "{v}.reshape(-1, 2)",
    ],
    "v": [
        "{m}[{n}]",
        "{m}[:, {n}]",
        "{m} @ {v}",
        "{v} + {v}",
        "{v}[ids]",
        "{v}[np.arange({n})]",
        "{m}[ids, {n}]",
        "{v}[{n} : {n}]",
        "{v}[{n} :: -1]",
        "{v}[1:] - {v}[:-1]",
        "{v} * {v}[{n}]",
        "{v} + np.ones(3)",
        "{m}.max(0)",
    ],
    "n": ["len({v}) - 1", "{n} - {n}", "{m}.shape[1]", "-1", "0", "1", "len({v} + {v})"],
}


def source(seed):
    chooser = random.Random(seed)

    class Variables(dict):
        def __missing__(self, kind):
            return kind + chooser.choice("01")

    lines = ["import numpy as np", "def program(m0, m1, v0, v1, n0, n1, ids):"]
    for _ in range(chooser.randint(1, 4)):
        kind = chooser.choice("mmvvn")
        heading = chooser.choice(["", "", "", "if n0 > 0: ", "for _ in range(n1): "])
        value = chooser.choice(EXPRESSIONS[kind]).format_map(Variables())
        lines.append(f"    {heading}{Variables()[kind]} = {value}")
    return "\n".join([*lines, "    return m0, m1, v0, v1, n0, n1\n"])


def arguments(numbers, sizes):
    tensors = [numbers.normal(size=numbers.choice(sizes, rank)) for rank in (2, 2, 1, 1)]
    ids = numbers.integers(-3, 3, numbers.choice(sizes))
    return (*tensors, *numbers.integers(-3, 4, 2).tolist(), ids)


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 150))]
)
def test_the_model_fails_exactly_where_python_does(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(source(seed))
    program, numbers = runpy.run_path(str(path))["program"], np.random.default_rng(seed)
    try:
        model = export(program, [arguments(numbers, [2]), arguments(numbers, [3])])
    except ts.CompileError as error:
        if "raises for all arguments" not in error.reason:
            raise
        model = None
    for sizes in [[0, 1, 2, 3], [1, 2], [2, 2, 2, 3], [1, 3, 3]] * 15:
        given = arguments(numbers, sizes)
        try:
            wanted = program(*given)
        except (ValueError, IndexError):
            if model is not None:
                with pytest.raises(Exception, match="ONNXRuntimeError"):
                    model(*given)
        else:
            assert_close(model(*given), wanted)
