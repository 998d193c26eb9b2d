"""The C math library, called on each lane in double precision."""

from tensorscript.backends.native import tir


def call(name: str, *operands: tir.Value) -> tir.Value:
    """Call a C function of doubles, and round its result to the operands' dtype."""
    first = operands[0]
    wide = [operand.cast("float64") for operand in operands]
    kind = wide[0].type

    def scalar(*values: tir.Value) -> tir.Value:
        result: tir.Value = tir.extern(name, "float64", *values, pure=True)
        return result

    def each_lane(*vectors: tir.Value) -> tir.Value:
        results = tir.stack("float64", first.lanes)
        with tir.loop(0, first.lanes) as lane:
            results[lane] = scalar(*(tir.extract(vector, lane) for vector in vectors))
        return results.load(0, first.lanes)

    if first.lanes == 1:
        return scalar(*wide).cast(first.dtype)
    shared = tir.function((name, kind), [kind] * len(wide), [kind], each_lane)
    result: tir.Value = shared(*wide)
    return result.cast(first.dtype)
