"""A composite's name counts only where its operands are those that the registry lists."""

import pytest
from xdsl.ir import Block

from tensorscript.ir import ops
from tensorscript.ir.analysis.verify import GraphError, verify_operation
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import INT, tensor_type


def composite(function, operands):
    block = Block(arg_types=[tensor_type("torch", "float32", (2, 3)), INT])
    build, x = Builder(block), block.args[0]
    with build.inside(Block()) as body:
        build.add(ops.YieldOp, build.value(ops.NegOp, x))
    given = operands(*block.args)
    return build.add(ops.CompositeOp, *given, types=[x.type], blocks=[body], function=function)[
        0
    ].op


def test_a_composite_that_fits_is_known():
    op = composite("softmax", lambda x, n: [x, 1])
    assert (ops.composite_name(op), op.settings()) == ("softmax", {"axis": 1})


@pytest.mark.parametrize(
    ("function", "operands"),
    [
        ("softmax", lambda x, n: [x, n]),
        ("softmax", lambda x, n: [x, 2]),
        ("solve", lambda x, n: [x]),
        ("mine", lambda x, n: [n, x]),
    ],
)
def test_any_other_only_groups_its_body(function, operands):
    op = composite(function, operands)
    verify_operation(op)
    assert ops.composite_name(op) is None


@pytest.mark.parametrize(
    "operands",
    [lambda x, n: [x], lambda x, n: [x, 1.0], lambda x, n: [n, n], lambda x, n: [x, x, n]],
)
def test_the_verifier_says_what_a_name_takes(operands):
    with pytest.raises(GraphError, match=r"softmax takes \(x, axis: int64\)"):
        verify_operation(composite("softmax", operands))
