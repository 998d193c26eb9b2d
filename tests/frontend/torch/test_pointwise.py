import pytest
from torch_tables import agree, both_raise, table

UNARY = """
    exp expm1 exp2 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh erf erfc lgamma sigmoid floor ceil trunc round neg abs sign square reciprocal sinc
    deg2rad logit isnan isinf isfinite isposinf signbit nan_to_num logical_not relu
"""
BINARY = """
    add sub mul div eq ne lt le gt ge maximum minimum fmax fmin atan2 copysign xlogy pow
    logical_and logical_or logical_xor
"""
ACTIVATIONS = """
    relu6 silu mish softplus logsigmoid leaky_relu elu selu celu hardtanh hardsigmoid hardswish
    hardshrink softshrink softsign tanhshrink
"""


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_function(name):
    agree(f"torch.{name}(special), half.{name}(), i.{name}(), double.{name}()")


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_function(name):
    agree(
        f"torch.{name}(special, other), m.{name}(v), j.{name}(i), x.{name}(j), half.{name}(point)"
    )


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activation(name):
    agree(f"F.{name}(special), F.{name}(half), F.{name}(t * 3)")


@table("""
    i + n, i * r, i / 2, n - x, 2 / x, 2**j, r**j, -i, +x, abs(i), ~i, ~mask
    mask + mask, mask * mask, mask + n, mask * r, mask & flag, mask | (x > 0), True ^ mask
    small * 3, byte + 200, byte - small, byte + point, half + point, half + x, i + double.sum()
    i // k, i % k
    torch.div(i, k, rounding_mode="trunc"), i.fmod(k)
    i // j
    x // r, x % r, x.fmod(r), 7 // x, 7 % x, x.div(y, rounding_mode="trunc")
    i << j, i >> 1, 1 << j, i & 5, 3 | i, i ^ j
    special**2, special**3, special**0.5, special**-1, special**0, special**-0.5, special**1.7
    i**k
    i**i, x**n, x.abs() ** r, mask**2, torch.float_power(j, r)
    x == 0, i != k, x < r, 0.5 <= i, byte > 100, half == 0.1, x == None
    x + z
    x.add(y, alpha=r), i.sub(j, alpha=n), torch.rsub(x, y), torch.add(1, 2.5)
    x * np.float32(2), np.float64(r) * x, i + np.int64(3), x + array
    special.clamp(-1, r), i.clamp(min=0.5), i.clip(max=k), x.clamp(y, y + 1), x.clamp_min(point)
    torch.where(mask, x, r), torch.where(mask, 1, 0), torch.where(mask, i, x), x.where(mask, y)
    m.masked_fill(mask[:, None], -math.inf), i.masked_fill(mask, point), half.masked_fill(mask, r)
    x.lerp(y, r), x.lerp(y, x), torch.addcmul(x, y, y, value=r), x.addcdiv(y, x)
    torch.logaddexp(special, other), torch.logaddexp2(x, y), torch.hypot(special, other)
    special.isclose(other), special.isclose(special, equal_nan=True), torch.allclose(x, x + 1e-9)
    torch.equal(x, z), x.equal(x.clone()), r in x, 1 in j
    (x * 100).round(decimals=k), special.frac(), special.nan_to_num(r, 9.0), x.logit(0.1)
    F.gelu(x), F.gelu(half, approximate="tanh"), F.glu(t), F.prelu(m, v), F.threshold(x, r, 2.0)
    F.softplus(x, 2.0, 1.0), F.elu(x, r), F.leaky_relu(x, r), F.hardtanh(x, -2.0, 0.5)
    m.softmax(0), F.log_softmax(t, -1), F.softmin(x, 0), half.softmax(0), point.softmax(0)
    torch.softmax(i, 0, dtype=torch.float64), F.normalize(m), F.dropout(x, 0.5, training=False)
    x == x.numpy(), array == i, x != array, array != x
    i * (array.sum() > 0), mask + np.True_
""")
def test_result(snippet):
    agree(snippet)


@table("""
    x += y; x *= r; x -= 1; x /= 2; x **= 2; x
    i += n; i //= 2; i %= 5; i <<= 1; i |= j; i
    m += v; m.mul_(x[:, None]).clamp_(-1, 1).sigmoid_() is m
    x += z; x
    x += double; half += x; x, half
    F.relu(x, inplace=True), F.silu(y, inplace=True), torch.relu_(m), i.abs_()
    x.masked_fill_(mask, r), y.copy_(i), m.fill_(n), j.zero_(), mask.logical_not_()
    torch.add(x, 1, out=y), torch.sum(m, 0, out=v)
    torch.max(m, 1, out=(x, i))[0]
""")
def test_in_place(snippet):
    agree(snippet)


@table("""
    i += 0.5; i
    i /= 2; i
    mask - mask
    -mask
    ~x
    x & y
    v += a; v
    i.add(j, alpha=0.5)
    x.clamp()
    half.masked_fill(mask, -1e9)
    byte.fill_(300)
    x.masked_fill(x, 0)
    torch.where(x, x, y)
    i.softmax(0)
    x + "text"
    x.div(y, rounding_mode="up")
""")
def test_error(snippet):
    both_raise(snippet)
