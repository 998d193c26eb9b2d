import copy
import zlib

import pytest
import torch
from torch_tables import agree, interpreted, program_of, table

import tensorscript as ts

pytestmark = [
    pytest.mark.filterwarnings("ignore:the operator .* stays in Python"),
    pytest.mark.filterwarnings("ignore:.*quantiz.*deprecated"),
]
library = torch.library.Library("mine", "DEF")
calls = []


@torch.library.custom_op("mine::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float = 1.0) -> torch.Tensor:
    return x + by if by > 0 else x - 1


@torch.library.custom_op("mine::doubled", mutates_args=["x"])
def doubled(x: torch.Tensor) -> None:
    raise NotImplementedError


@doubled.register_kernel("cpu")
def _(x):
    x *= 2


@torch.library.custom_op("mine::checksum", mutates_args=())
def checksum(x: torch.Tensor) -> tuple[torch.Tensor, int]:
    number = zlib.crc32(x.numpy().tobytes())
    return torch.tensor([[number]]), number % 7


@checksum.register_fake
def _(x):
    return x.new_empty(1, 1, dtype=torch.int64), 0


def _halved(x, limit=0.5):
    while x.abs().sum() > limit:
        x = x / 2
    return x + 0


class _Counting:
    def kernel(self, x):
        calls.append(len(x))
        return x + 1


library.define("halved(Tensor x, float limit=0.5) -> Tensor")
library.impl("halved", _halved, "CPU")
library.define("joined.two(Tensor x, Tensor y) -> Tensor")
library.impl("joined.two", lambda x, y: torch.cat([x, y]), "CompositeImplicitAutograd")
library.define("joined.one(Tensor x) -> Tensor")
library.impl("joined.one", lambda x: x.repeat(3), "CompositeExplicitAutograd")
library.define("counted(Tensor x) -> Tensor")
library.impl("counted", _Counting().kernel, "CPU")


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return (x * ctx.scale).round()


class Both(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.sin(), x.add_(1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_dirty(inputs[0])


@table("""
    torch.ops.mine.shifted(x, r), torch.ops.mine.shifted.default(i, 2), shifted(x)
    torch.ops.mine.doubled(x)
    torch.ops.mine.halved(x), torch.ops.mine.halved(m, limit=2)
    torch.ops.mine.joined(x, y), torch.ops.mine.joined(x)
    Rounded.apply(x, n), Both.apply(y)
""")
def test_an_operator_compiles_through_its_python(snippet):
    scope = {"shifted": lambda x: shifted(x), "Rounded": Rounded, "Both": Both}
    agree(snippet, **scope)
    assert not interpreted(snippet, **scope).find_all("ts.python_call")


def test_an_operator_that_cannot_be_read_runs_in_the_interpreter_and_only_when_called():
    agree("found, rest = torch.ops.mine.checksum(x); found[0, 0] + rest")
    calls.clear()
    program = interpreted("torch.ops.mine.counted(x) * 2")
    assert not calls
    assert program(torch.ones(2)).tolist() == [4, 4]
    assert calls == [2]


def test_an_object_of_torch_classes():
    packed = torch.ops.quantized.linear_prepack(
        torch.quantize_per_tensor(torch.randn(2, 3), 0.1, 0, torch.qint8)
    )

    def held(x):
        return torch.ops.quantized.linear_dynamic(x, packed), packed.bias()

    def given(params):
        return params.bias() is None

    x = torch.randn(4, 3)
    torch.testing.assert_close(ts.script(held)(x), held(x))
    assert ts.script(given)(packed) is True


@pytest.mark.parametrize(
    ("snippet", "name"),
    [
        ("torch.ops.mine.checksum(x)", "mine::checksum"),
        ("torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).std().dequantize()", "std"),
    ],
)
def test_other_back_ends_refuse_by_name(snippet, name, tmp_path):
    program, examples = program_of(snippet)
    with pytest.raises(ts.CompileError, match=name):
        ts.compile(program, copy.deepcopy(examples[:2]))
    with pytest.raises(ts.CompileError, match=name):
        ts.export_onnx(program, examples[:2], tmp_path / "refused.onnx")


def test_a_program_makes_an_object_of_torch_classes():
    def program():
        profile = torch.classes.profiling._ScriptProfile()
        return len(profile._dump_stats())

    assert ts.script(program)() == program()
