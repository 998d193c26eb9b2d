"""Dot-product instructions. Each adds to a lane the products of the items in two int32 words."""

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Value


def _bits(vector: Value) -> int:
    return 32 * vector.lanes


def floats(total: Value, left: Value, right: Value) -> Value:
    return left.bitcast("float32") * right.bitcast("float32") + total


def bfloat16_pairs(total: Value, left: Value, right: Value) -> Value:
    """vdpbf16ps, which takes a subnormal as zero."""
    pairs = f"<{2 * total.lanes} x bfloat>"
    text = (
        f"%x = bitcast $1 to {pairs}\n%y = bitcast $2 to {pairs}\n"
        f"%r = call $r @llvm.x86.avx512bf16.dpbf16ps.{_bits(total)}($0, {pairs} %x, {pairs} %y)"
    )
    return tir.instructions(text, total.type, total, left, right)


def widened_pairs(total: Value, left: Value, right: Value) -> Value:
    """`bfloat16_pairs`, for a target without it."""
    return floats(floats(total, left << 16, right << 16), left & -0x10000, right & -0x10000)


def unsigned_by_signed(total: Value, left: Value, right: Value) -> Value:
    """VNNI's product of bytes."""
    name = f"llvm.x86.avx512.vpdpbusd.{_bits(total)}"
    return tir.intrinsic(name, total.type, total, left.bitcast("int8"), right.bitcast("int8"))


def signed_by_unsigned(total: Value, left: Value, right: Value) -> Value:
    return unsigned_by_signed(total, right, left)


def _x86_name(names: tuple[str, str, str], vector: Value) -> str:
    return f"llvm.x86.{names[(128, 256, 512).index(_bits(vector))]}"


def _settled(total: Value) -> Value:
    """LLVM would gather a sum's terms before adding them, and so run out of registers."""
    return tir.instructions('%r = call $r asm sideeffect "", "=v,0"($0)', total.type, total)


def short_pairs(total: Value, left: Value, right: Value) -> Value:
    """pmaddwd, on int16."""
    name = _x86_name(("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"), total)
    products = tir.intrinsic(name, total.type, left.bitcast("int16"), right.bitcast("int16"))
    return _settled(total + products)


def bytes_by_nibbles(total: Value, left: Value, right: Value) -> Value:
    """pmaddubsw. It adds to each half of a lane, where a whole group's products fit."""
    names = "ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"
    halves, factors = total.bitcast("int16"), (right.bitcast("int8"), left.bitcast("int8"))
    return _settled(
        (halves + tir.intrinsic(_x86_name(names, total), halves.type, *factors)).bitcast("int32")
    )


def joined_halves(total: Value) -> Value:
    zero, ones = (tir.constant(number, "int32", total.lanes) for number in (0, 0x10001))
    return short_pairs(zero, total, ones)


def signed_quads(total: Value, left: Value, right: Value) -> Value:
    """Arm's product of bytes."""
    if "dotprod" not in tir.current_target().features:
        return _quads(total, left.bitcast("int8"), right.bitcast("int8"))
    factors = left.bitcast("int8"), right.bitcast("int8")
    return tir.intrinsic("llvm.aarch64.neon.sdot", total.type, total, *factors)


def mixed_quads(total: Value, left: Value, right: Value) -> Value:
    return _quads(total, left.bitcast("uint8"), right.bitcast("int8"))


def _quads(total: Value, left: Value, right: Value) -> Value:
    products, half = left.cast("int16") * right.cast("int16"), left.lanes // 2
    pairs = (
        tir.intrinsic("llvm.aarch64.neon.saddlp", total.type, tir.shuffle(products, lanes))
        for lanes in (range(half), range(half, 2 * half))
    )
    return total + tir.intrinsic("llvm.aarch64.neon.addp", total.type, *pairs)
