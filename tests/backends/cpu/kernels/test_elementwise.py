import math

import numpy as np
import pytest
from native_kernels import HOST, RUNNABLE, run

from tensorscript.backends.cpu.pipeline import CAPABILITIES
from tensorscript.backends.interpreter.elementwise import ON_ARRAYS, convert
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.ir import ops
from tensorscript.ir.dtypes import DTYPES, FLOATS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The others are decomposed before they reach a kernel.
LOWERED = [
    op for op in ON_ARRAYS if op in CAPABILITIES.operations or not op.has_decomposition("float32")
]
FUNCTIONS = [op for op in LOWERED if issubclass(op, ops.FloatUnaryOp)]
OTHERS = [op for op in LOWERED if op not in FUNCTIONS and op is not ops.WhereOp]
ENDS = [RUNNABLE[0], RUNNABLE[-1]]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100, info.max]
        sizes = np.array([*sizes, np.inf], dtype)
        return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.max, info.max - 1], dtype)])


def mapped(functions, arrays, dtypes, lanes, target=HOST):
    """Each function of the arrays' items, all in one native loop."""
    size = len(arrays[0])
    padded = [np.resize(array, size + lanes) for array in arrays]
    results = [np.zeros(size + lanes, dtype) for dtype in dtypes]

    def body(*pointers):
        with tir.loop(0, size, lanes) as i:
            operands = [pointer.load(i, lanes) for pointer in pointers[: len(arrays)]]
            for function, out in zip(functions, pointers[len(arrays) :], strict=True):
                out.store(i, function(operands))

    run(body, *padded, *results, target=target)
    return [result[:size] for result in results]


def rule(op, exact=False):
    count = 1 if issubclass(op, ops.UnaryOp) else 2
    return lambda operands: elementwise.apply(op, operands[:count], exact=exact)


def assert_close(found, expected, ulps, name):
    """`expected` may be more precise than `found`."""
    rounded = expected.astype(found.dtype)
    usual = np.isfinite(rounded) & (expected != 0)
    np.testing.assert_array_equal(found[~usual], rounded[~usual], name)
    if name not in ("ts.max", "ts.min"):
        assert (np.signbit(found) == np.signbit(rounded))[~np.isnan(rounded)].all(), name
    unit = np.spacing(np.minimum(np.abs(rounded[usual]), np.finfo(found.dtype).max * 0.75))
    errors = np.abs(found[usual] - expected[usual]) / unit
    assert errors.max() <= ulps, f"{name}: {errors.max()} ulp at {expected[usual][errors.argmax()]}"


@pytest.mark.parametrize(("lanes", "target"), [(1, ENDS[0]), (8, ENDS[0]), (4, ENDS[1])])
@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_operators_match_the_interpreter(dtype, lanes, target):
    pairs = [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    chosen = [op for op in OTHERS if dtype in op.ACCEPTS]
    expected = [ON_ARRAYS[op](*pairs[: 1 if issubclass(op, ops.UnaryOp) else 2]) for op in chosen]
    found = mapped(list(map(rule, chosen)), pairs, [e.dtype for e in expected], lanes, target)
    for op, result, wanted in zip(chosen, found, expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_close(result, wanted, 2 if op in (ops.PowOp, ops.Atan2Op) else 0, op.name)
        else:
            np.testing.assert_array_equal(result, wanted, op.name)


@pytest.mark.parametrize(("lanes", "target"), [(1, ENDS[0]), (4, ENDS[1])])
@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_casts_match_the_interpreter(dtype, lanes, target):
    values = edge_values(dtype)
    if dtype == "float64":
        values = np.append(values, [1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40, 3e9])
    dtypes = sorted(DTYPES)
    casts = [lambda operands, to=to: elementwise.convert(operands[0], to) for to in dtypes]
    for to, found in zip(dtypes, mapped(casts, [values], dtypes, lanes, target), strict=True):
        defined = (np.abs(values.astype("float64")) < 2.0**63) | (
            dtype not in FLOATS or "int" not in to
        )
        np.testing.assert_array_equal(found[defined], convert(values, to)[defined], to)


def whole_range(dtype):
    rng = np.random.default_rng(0)
    patterns = np.frombuffer(rng.bytes(20000 * np.dtype(dtype).itemsize), dtype)
    spans = [rng.uniform(-size, size, 10000) for size in (1.2, 5, 110, 750, 1e5)]
    near_zeros = np.arange(1, 60000, 7) * (np.pi / 2)
    return np.concatenate([edge_values(dtype), patterns, *spans, near_zeros], dtype=dtype)


def precise(op, x):
    formulas = {ops.SigmoidOp: lambda x: 1 / (1 + np.exp(-x))}
    return formulas.get(op, ON_ARRAYS[op])(
        x.astype("float64" if op in (ops.ErfOp, ops.ErfcOp) else "longdouble")
    )


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_within_four_ulp(dtype, target):
    x = whole_range(dtype)
    chosen = [op for op in FUNCTIONS if op is not ops.LgammaOp]
    found = mapped(list(map(rule, chosen)), [x], [dtype] * len(chosen), target.lanes(dtype), target)
    for op, result in zip(chosen, found, strict=True):
        assert_close(result, precise(op, x), 4, op.name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_floats(dtype):
    x = whole_range(dtype)
    x, y = np.tile(x, 2), np.append(np.roll(x, 1), np.random.default_rng(1).permutation(x))
    ulps = {ops.RemOp: 0, ops.ModOp: 0, ops.FloorDivOp: 0, ops.Atan2Op: 4, ops.PowOp: 4}
    found = mapped(list(map(rule, ulps)), [x, y], [dtype] * len(ulps), HOST.lanes(dtype))
    for (op, most), result in zip(ulps.items(), found, strict=True):
        wide = "longdouble" if most else dtype
        assert_close(result, ON_ARRAYS[op](x.astype(wide), y.astype(wide)), most, op.name)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, 0.5, -0.5, 1.5, -1.5, 2.5, -2, -3, 3.5])
def test_constant_powers(exponent):
    x = whole_range("float32")

    def power(operands):
        return elementwise.apply(ops.PowOp, [operands[0], tir.constant(exponent, "float32")])

    (found,) = mapped([power], [x], ["float32"], 8)
    assert_close(found, np.float_power(x, exponent), 4, "pow")


def test_exact_floats_are_pythons():
    x = np.random.default_rng(0).uniform(0.01, 0.99, 2000)
    names = {op: op.name.removeprefix("ts.") for op in FUNCTIONS}
    skipped = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.AcoshOp, ops.LgammaOp)
    chosen = [op for op in FUNCTIONS if hasattr(math, names[op]) and op not in skipped]

    def mixed(operands):
        power = elementwise.apply(ops.PowOp, [tir.as_value(10.0), *operands], exact=True)
        return elementwise.apply(ops.MulOp, [power, *operands], exact=True) - 1

    functions = [*(rule(op, exact=True) for op in chosen), mixed]
    *found, last = mapped(functions, [x], ["float64"] * len(functions), 1)
    for op, result in zip(chosen, found, strict=True):
        assert result.tolist() == list(map(getattr(math, names[op]), x)), op.name
    assert last.tolist() == [10.0**v * v - 1 for v in x.tolist()]


@pytest.mark.parametrize("target", RUNNABLE[:2], ids=lambda target: target.name)
def test_powers_and_logarithms_that_a_double_holds_are_exact(target):
    pairs = [(b, e) for b in range(2, 300) for e in range(60) if float(b**e) == b**e]
    bases, exponents = np.array([*pairs, *((2, e) for e in range(-1074, 1024))], float).T
    powers = np.array([math.pow(*pair) for pair in zip(bases, exponents, strict=True)])
    functions = [
        rule(ops.PowOp),
        lambda x: elementwise.apply(ops.PowOp, [tir.as_value(2.0), x[1]]),
        *(lambda x, op=op: elementwise.apply(op, x[2:]) for op in (ops.Log2Op, ops.Log10Op)),
    ]
    found = mapped(functions, [bases, exponents, powers], ["float64"] * 4, 4, target)
    np.testing.assert_array_equal(found[:2], [powers, 2**exponents])
    for logs, base in zip(found[2:], (2, 10), strict=True):
        np.testing.assert_array_equal(logs[bases == base], exponents[bases == base])


def test_powers_near_overflow_are_within_an_ulp():
    bases = np.random.default_rng(0).uniform(0.6, 1.5, 50_000)
    exponents = np.random.default_rng(1).uniform(-700, 700, 50_000) / np.log(bases)
    (found,) = mapped([rule(ops.PowOp)], [bases, exponents], ["float64"], HOST.lanes("float64"))
    assert_close(found, bases.astype("longdouble") ** exponents, 1.5, "pow")


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "uint32"])
def test_vectors_of_integers_divide_exactly(dtype):
    random = np.random.default_rng(0)
    sizes = np.repeat(np.arange(2, 62), 64)
    divisors = random.integers(-(2 ** (sizes // 2)), 2 ** (sizes // 2))
    near = divisors * random.integers(2 ** (sizes - sizes // 2)) + random.integers(
        -1, 2, len(sizes)
    )
    pairs = [(abs(x) if dtype[0] == "u" else x).astype(dtype) for x in (near, divisors)]
    found = mapped([rule(ops.FloorDivOp), rule(ops.ModOp)], pairs, [dtype] * 2, 8)
    np.testing.assert_array_equal(found, np.divmod(*pairs))
