import numpy as np
import pytest
import torch
from onnx_models import check, export

import tensorscript as ts

SEQUENCE_CHANGES = {"SequenceInsert", "SequenceErase"}


def vectors(*calls, dtype=torch.float32):
    return [(torch.arange(size).to(dtype), steps) for size, steps in calls]


SAME_SIZE = vectors((3, 2), (3, 4), (3, 0), (3, 9))
ANY_SIZE = vectors((3, 2), (4, 4), (2, 0), (0, 3), (1, 9))


def every_step(x, steps):
    states = []
    for step in range(steps):
        x = x * 2 + step
        states.append(x)
    return states


def after_the_first(x, steps):
    states = [x]
    for _ in range(steps):
        x = x + 1
        states.append(x)
    return torch.stack(states, 1), torch.cat(states)


def on_some_steps(x, steps):
    states, numbers = [x], []
    for step in range(steps):
        if step % 3 == 1:
            continue
        states.append(x + step)
        if step == 6:
            break
        states.append(-x)
        numbers.append(step / 2)
    return torch.stack(states), numbers


@pytest.mark.parametrize(
    ("program", "calls"),
    [
        (every_step, SAME_SIZE),
        (every_step, ANY_SIZE),
        (after_the_first, SAME_SIZE),
        (after_the_first, ANY_SIZE),
        (on_some_steps, SAME_SIZE),
    ],
)
def test_appending_becomes_a_scan_output(program, calls):
    model = check(program, *calls)
    assert not SEQUENCE_CHANGES & model.counts.keys()
    loop = next(node for node in model.nodes() if node.op_type == "Loop")
    carried = len(loop.input) - 2
    assert len(loop.output) > carried


def test_items_of_changing_shape_stay_in_a_sequence():
    def growing(x, steps):
        states = []
        for _ in range(steps):
            x = torch.cat([x, x[:1]])
            states.append(x)
        return states

    assert check(growing, *ANY_SIZE).counts["SequenceInsert"] == 1


def test_conditional_items_of_unknown_size():
    check(on_some_steps, *ANY_SIZE)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float16])
def test_lists_of_dtypes_that_cannot_be_split(dtype):
    check(every_step, *vectors((3, 2), (3, 3), (3, 0), dtype=dtype))


@pytest.mark.parametrize("calls", [SAME_SIZE, ANY_SIZE])
def test_list_that_is_read_and_changed_in_the_loop(calls):
    def stack_machine(x, steps):
        stack = [x, x + 1]
        for step in range(steps):
            stack.append(stack[-1] + stack[0])
            stack[step % 2] = stack[-2] * 0.5
            if step % 3 == 2:
                stack.pop()
        return stack

    check(stack_machine, *calls)


@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 3, 1)])
def test_list_argument(sizes):
    def doubled(parts):
        for index in range(len(parts) // 2):
            parts = [*parts, parts[index] * 2]
        return parts

    check(
        doubled,
        *(([torch.rand(n) for _ in range(k)],) for n, k in zip(sizes, (2, 3, 0), strict=True)),
    )


def test_lists_of_lists_of_tensors_inside_the_program():
    def beams(x, steps):
        paths = [[x]]
        for step in range(steps):
            paths.append([*paths[step // 2], x + step])
            paths[0].append(x * step)
        return paths[-1], paths[0]

    check(beams, *ANY_SIZE)


def test_list_of_number_lists_is_a_sequence_of_vectors():
    def triangle(count):
        return [list(range(row)) for row in range(count)]

    (rows,) = export(triangle, [(2,), (3,)])(3)
    assert [row.tolist() for row in rows] == [[], [0], [0, 1]]


def test_list_of_tuples_is_one_list_for_each_field():
    def pairs(count):
        return [(index, index / 2) for index in range(count)]

    model = export(pairs, [(2,), (3,)])
    assert model.outputs == ["output.0", "output.1"]
    assert [column.tolist() for column in model(3)] == [[0, 1, 2], [0, 0.5, 1]]


def test_returned_lists_of_tensor_lists_are_refused():
    def nested(x, steps):
        return [[x] * step for step in range(steps)]

    with pytest.raises(ts.CompileError, match="sequences of sequences") as caught:
        export(nested, ANY_SIZE[:2])
    assert caught.value.file == __file__


def test_list_that_was_always_empty_takes_no_items():
    def total(x, extras):
        for extra in extras:
            x = x + extra
        return x

    model = export(total, [(np.ones(2), [])])
    assert model(np.ones(2), [])[0].tolist() == [1, 1]
    with pytest.raises(Exception, match="empty in every example"):
        model(np.ones(2), [1.0])


def pairs(count):
    found = []
    for step in range(count):
        found.append([step, step * step])
    return found


def test_a_list_of_short_lists_is_a_sequence():
    check(pairs, (2,), (3,), (0,), (1,))


def test_bfloat16_is_in_lists_only_inside_a_model():
    def gathered(x, steps):
        parts = [x.bfloat16()]
        for step in range(steps):
            parts.append(parts[-1][1:] + step)
        parts[0] = parts[-1]
        return torch.cat(parts).float()

    check(gathered, *ANY_SIZE)
    for program in (every_step, lambda x, steps: x if steps else None):
        with pytest.raises(ts.CompileError, match="bfloat16 in a list or an optional"):
            export(program, vectors((3, 2), (4, 1), dtype=torch.bfloat16))
