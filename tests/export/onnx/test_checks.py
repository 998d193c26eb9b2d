"""Where Python raises, the run fails."""

import numpy as np
import onnx.utils
import pytest
import torch
from onnx_models import Exported, check, export

ones = torch.ones


def assert_fails(program, model, *arguments, match=None):
    with pytest.raises(Exception):  # noqa: B017
        program(*arguments)
    with pytest.raises(Exception, match=match or "ONNXRuntimeError"):
        model(*arguments)


def guarded(x, count):
    assert count != 5, "not five"
    for step in range(count):
        if x[0] > 100:
            raise ValueError(f"too large after {step} steps: {float(x[0]):.2f}")
        x = x * 3
    return x


def test_the_error_names_the_exception_and_its_line():
    model = check(guarded, (ones(2), 1), (ones(3), 2), (ones(1), 4))
    first = guarded.__code__.co_firstlineno
    assert_fails(guarded, model, ones(2), 5, match=rf"AssertionError \(test_checks.py:{first + 1}")
    assert_fails(guarded, model, ones(2), 9, match=rf"ValueError \(test_checks.py:{first + 4}")
    assert_fails(guarded, model, ones(0), 1)


def test_checks_survive_pruning():
    model = export(guarded, [(ones(2), 1), (ones(3), 2)])
    pruned = onnx.utils.Extractor(model.proto).extract_model(model.inputs, model.outputs)
    assert_fails(guarded, Exported(pruned.SerializeToString()), ones(2), 5)


def test_a_failed_check_keeps_a_loop_from_starting():
    def countdown(n):
        assert n >= 0
        x = 1.0
        while n != 0:
            n, x = n % 7 // 2 if n > 0 else n, x / 2
        return x

    assert_fails(countdown, check(countdown, (3,), (9,)), -1)


def test_check_in_a_model_that_returns_only_a_sequence():
    def pieces(x, count):
        assert count < 4
        return [x * step for step in range(count)]

    assert_fails(pieces, check(pieces, (ones(2), 1), (ones(3), 3)), ones(2), 4)


def test_branch_that_always_raises():
    def pick(x, mode):
        if mode == 0:
            return x
        if mode == 1:
            x = x + 1
            raise NotImplementedError(f"{x.sum().item()}")
        return -x

    assert_fails(pick, check(pick, (ones(2), 0), (ones(2), 2)), ones(2), 1)


def lookups(x, table, rows, row):
    return (x + table[rows]) @ table[row]


def test_checks_that_operators_repeat_are_left_to_them():
    def call(x_rows, width, rows, row):
        return torch.rand(x_rows, 4), torch.rand(width, 4), torch.tensor(rows), row

    calls = call(2, 3, [0, 1], 0), call(3, 4, [0, 1, -4], -1), call(1, 2, [0, 1], -2)
    model = check(lookups, *calls, call(3, 2, [1], 1))
    assert model.counts == {"Gather": 2, "Add": 1, "MatMul": 1, "Unsqueeze": 1, "Squeeze": 1}
    for wrong in [call(3, 3, [0, 1], 0), call(2, 3, [0, 3], 0), call(2, 3, [0, 1], -4)]:
        assert_fails(lookups, model, *wrong)


def test_checks_stay_where_the_operator_is_laxer():
    def lax(x, y, ids):
        return torch.cat([x, y]), torch.nn.functional.embedding(ids, x)

    model = check(lax, *[(ones(n, n), ones(1, n), torch.tensor([1])) for n in (2, 3)])
    assert_fails(lax, model, ones(2, 2), ones(1, 2), torch.tensor([-1]))
    assert_fails(lax, model, ones(2, 2), ones(1, 3), torch.tensor([0]))


def test_an_unused_result_is_still_checked():
    def unused(x, y):
        return len(x + y)

    model = check(unused, (ones(2), ones(2)), (ones(3), ones(1)), (ones(1), ones(4)))
    assert_fails(unused, model, ones(2), ones(3))


def test_integers_neither_wrap_nor_trap():
    def arithmetic(a, b):
        return a // b, a * b

    model = check(arithmetic, (7, 2), (-7, 2), (7, -1))
    assert_fails(arithmetic, model, 1, 0, match="ZeroDivisionError")
    for arguments in [(-(2**63), -1), (2**40, 2**40)]:
        with pytest.raises(Exception, match="OverflowLimitError"):
            model(*arguments)


def test_print_is_left_out_with_a_warning():
    def noisy(x):
        print("mean", float(x.mean()))
        return x + 1

    with pytest.warns(UserWarning, match="cannot print") as caught:
        model = export(noisy, [(np.ones(2),)])
    assert (caught[0].filename, caught[0].lineno) == (__file__, noisy.__code__.co_firstlineno + 1)
    assert model(np.ones(2))[0].tolist() == [2, 2]


def test_an_empty_index_may_be_wider_than_what_it_gathers_from():
    def picked(x, index):
        return x.gather(2, index)

    shapes = [((2, 3), (2, 2)), ((3, 5), (3, 4)), ((0, 1), (0, 2))]
    check(picked, *[(torch.randn(*a, 3), torch.ones(*b, 1).long()) for a, b in shapes])


def test_a_write_to_a_tensor_that_is_always_empty():
    def cleared(x, picks):
        none = x[:, :0] * 1
        none[picks] = 0
        return none

    check(cleared, *[(torch.ones(3, 2), torch.tensor(p)) for p in ([1, 0], [2, 2], [0, -1])])
