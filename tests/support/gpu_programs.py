"""Programs for each kind of GPU kernel, with sizes on both sides of each choice of schedule."""

import numpy as np
import torch
import torch.nn.functional as F

# By name, each program and a function that makes its calls. The first two are its examples.
CASES = {}


def case(calls):
    def register(program):
        CASES[program.__name__] = program, calls
        return program

    return register


def matrices(*shapes, dtype=torch.float32):
    return lambda: [(torch.randn(shape).to(dtype),) for shape in shapes]


def with_ties(*shapes):
    def make(shape):
        x = torch.randint(-20, 20, shape).float()
        x.view(-1)[::97] = torch.nan
        return x

    return lambda: [(make(shape),) for shape in shapes]


@case(matrices((3, 5), (70, 33), (2, 70_000), (9000, 9), (300, 300), (0, 4), (4, 0)))
def sums(x):
    return x.sum(), x.sum(0), x.sum(1)


@case(with_ties((3, 5), (70, 33), (2, 70_000), (9000, 9), (1, 1)))
def extremes(x):
    return x.argmax(0), x.argmin(1), x.amax(1), (x > 18).any(0)


@case(matrices((3, 5), (70, 33), (2, 20_000), (500, 100)))
def rows_read_twice(x):
    return F.layer_norm(torch.softmax(x, 1) * 50, x.shape[1:]), torch.log_softmax(x[0], 0)


@case(matrices((3, 5), (7, 330), (2, 30_000), (2000, 40), (4, 0)))
def running_totals(x):
    return x.double().cumsum(1), (x * 9).long().cumsum(0)


@case(matrices(5, 3000, 70_000, 0))
def masked(x):
    return x[x > 0.5]


@case(with_ties((3, 5), (2, 300), (1, 5000), (200, 65)))
def sorted_rows(x):
    return torch.sort(x, stable=True).indices, torch.sort(x, stable=True, descending=True).indices


@case(matrices((3, 5), (2, 4000), (1, 30_000)))
def largest(x):
    return tuple(x.topk(4))


@case(lambda: [(np.random.randint(-9, 9, n), np.random.randn(n)) for n in (5, 300, 40_000, 0)])
def repeated_indices(places, values):
    last, total, count = np.zeros(9), np.zeros(9), np.zeros(9, np.int8)
    last[places] = values
    np.add.at(total, places, values)
    np.add.at(count, places, 1)
    return last, total, count


@case(
    lambda: [
        (torch.randn(b, m, k), torch.randn(n, k), torch.randn(n))
        for b, m, k, n in ((2, 3, 4, 5), (3, 33, 70, 45), (1, 1, 900, 200), (2, 40, 0, 40))
    ]
)
def products(x, w, bias):
    y = F.linear(x, w, bias)
    return torch.tanh(y / 10), (x.double().mT @ x.double())[:, :3]


@case(
    lambda: [(torch.randn(b, 6, n, n + 3), torch.randn(12, 6, 3, 3)) for b, n in ((1, 5), (2, 17))]
)
def windows(x, w):
    y = F.conv2d(x, w, padding=1).relu()
    return F.max_pool2d(y, 3, 2, 1), F.conv2d(y, w[:, :2], stride=2, groups=6)


@case(
    lambda: [
        (torch.randn(m, 96).double(), torch.randn(n, 96).double(), torch.randn(n).double())
        for m, n in ((3, 5), (450, 400))
    ]
)
def library_products(x, w, bias):
    return F.linear(x, w, bias), (w @ x.T).relu(), x[:, :90].half() @ w[:, :90].T.half()


@case(lambda: [(torch.randn(1, 32, n, n), torch.randn(32, 32, 3, 3)) for n in (5, 44)])
def library_convolution(x, w):
    return F.conv2d(x, w, padding=1).relu()


@case(lambda: [tuple(torch.randn(3, 1, 2, n, 40)) for n in (5, 45, 70)])
def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case(matrices((3, 5), (4, 7), dtype=torch.float16))
def halves(x):
    return x * x + 1, x.sum(1), x.bfloat16().float(), x.double() * 1e-20, x.argsort(stable=True)


@case(lambda: [(np.arange(-n, n), np.arange(2 * n) % 7 - 3) for n in (4, 50)])
def integers(a, b):
    b = np.where(b == 0, 5, b)
    return a // b, a % b, a << abs(b), a >> 1, a**3, a.astype(np.uint8) * np.uint8(77), ~a


@case(matrices((3, 5), (300, 400)))
def written_from_itself(x):
    x -= x[0, 0] * 2
    x[1:] = x[:-1] / x[2, 1]
    return x.sum(0)


@case(lambda: [(torch.zeros(5), torch.tensor(at)) for at in ([1, 2], [4, -1, 0], [2, 7, 3], [-9])])
def stops_at_a_bad_index(x, places):
    for place in places:
        x[place] = x[place] + 1
    return x[places] * 2


@case(
    lambda: [(torch.randn(n), torch.tensor(at)) for n, at in ((4, [1]), (6, [0, 5]), (4, [3, 4]))]
)
def no_write_after_a_failure(x, places):
    x += 1
    found = x[places]
    x += 1
    return found


@case(lambda: [(np.random.rand(n), [1.5] * n) for n in (3, 5)])
def through_the_host(x, items):
    generator = np.random.default_rng(len(items))
    y = x + np.array(items) + generator.random(len(x))
    return y.tolist(), f"{y[0]:.3f}"
