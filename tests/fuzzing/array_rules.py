"""The expressions and statements that random array programs are made of.

`{t}` is a tensor variable, `{v}` one or a view of one, `{T}` the variable that is written, `{d}`
an axis, `{n}` a small run-time int, `{k}` a constant, `{c}` a count and `{dtype}` a dtype.

Three guards raise in the program. `filled` and `finite` keep a rule from the differences that the
docs list for empty tensors and infinities, where the libraries' own results vary. `small` keeps a
product from filling the memory.
"""

VIEWS = [
    "{t}[{n}]", "{t}[..., {n}]", "{t}[{n}:]", "{t}[..., :{n}]", "{t}[..., ::2]", "{t}[None]",
    "{t}[..., None]", "{t}[:, None]", "{t}.swapaxes({d}, {d})", "{t}[:1]", "{t}[..., 1:2]",
    "{t}[1:-1]", "{t}[:, -1]", "lib.moveaxis({t}, {d}, {d})",
]  # fmt: skip
EXPRESSIONS = {
    "both": [
        *["{v} + {v}", "{v} - {v}", "{v} * {v}", "{v} + {k}", "{v} * {n}", "{k} - {v}", "{v}"] * 2,
        "{v} / 2", "{v} // 2", "{v} % 3", "{v} // ({n} + 3)", "{v} % (abs({v}) + 1)", "{v} ** 2",
        "-{v}", "abs({v})", "~{v}", "{v} & {v}", "{v} | {v}", "{v} ^ {v}", "{v} >> 1", "{v} << 2",
        "{v} > {v}", "{v} <= {k}", "{v} == {v}", "{v} != {n}", "{v} @ {v}", "{v} + scale",
        "lib.maximum({v}, {v})", "lib.minimum({v}, {v})", "lib.where({v} > {k}, {v}, {v})",
        "lib.where({v} > {v}, {k}, {v})", "{v}.clip({k}, 4)", "lib.sign({v})", "lib.floor({v})",
        "lib.round({v})", "lib.ceil({v})", "lib.trunc({v})", "lib.isnan({v})", "lib.isfinite({v})",
        "lib.nan_to_num({v}, nan=1.0, posinf=8.0, neginf=-8.0)", "lib.fmax({v}, {v})",
        "lib.logical_and({v}, {v})", "lib.logical_not({v})", "lib.fmod({v}, 3)",
        "{v}.sum({d})", "{v}.sum()", "{v}.sum({d}, keepdims=True)", "{v}.sum((0, -1))",
        "{v}.clip(-2, 2).prod({d})", "lib.amax({v}, {d})", "lib.amin({v}, {d}, keepdims=True)",
        "{v}.max()", "{v}.argmax({d})", "{v}.argmin()", "{v}.any({d})", "{v}.all()",
        "{v}.cumsum({d})", "{v}.clip(-1, 1).cumprod({d})", "lib.nansum({v}, {d})",
        "lib.count_nonzero({v})", "lib.diff({v})", "copy({v}).reshape(-1)",
        "copy({v}).reshape(-1, 1)", "copy({v}).reshape(2, -1)", "lib.flip({v}, ({d},))",
        "lib.roll({v}, {n}, {d})", "lib.tile({v}, (2,))", "lib.tril({v})", "lib.triu({v}, {n})",
        "lib.concatenate([{v}, {v}], {d})", "lib.stack([{v}, {v}], {d})", "lib.hstack([{v}, {v}])",
        "copy({v}.diagonal())", "lib.diag(copy({v})) + 0", "lib.outer({v}, small({v}))",
        "lib.trace({v})",
        "lib.einsum('...i,...i->...', finite({v}), finite({v}))", "lib.einsum('i...->...', {v})",
        "lib.einsum('ij,kj->ki', finite({v}), finite({v}))", "lib.einsum('ij,kj', {T}, {T})",
        "copy({t}[{t} > {k}])", "copy(filled({t})[..., [1, 0, -1]])", "copy(filled({v})[picks])",
        "copy(filled({v})[..., picks])", "copy(filled({t})[picks, picks])",
        "copy(filled({t})[picks[:, None], :, picks])", "copy({v}[picks[:0]])",
        "lib.argwhere({v} > {k})", "lib.zeros_like({v})", "lib.full_like({v}, {n})",
        "lib.ones(({n} + 2, 3), dtype={dtype})", "lib.arange({n}, len({t}))",
        "lib.eye(len({t}), dtype={dtype})", "cast(lib.nan_to_num({v}).clip(0, 9), {dtype})",
        "cast({v}, lib.float32)", "cast({v}, lib.float64)", "lib.unique(lib.nan_to_num({v}))",
        "lib.isin({v}, {v}.flatten())", "lib.kron({v}, small({v}))",
        "lib.bincount(abs(picks), minlength=3)",
        "copy(lib.broadcast_to({v}, {t}.shape))", "lib.atleast_2d({v}) * 1",
    ],
    "torch": [
        "{v}.relu()", "{v}.max({d}).values", "{v}.min({d}).indices", "{v}.sort({d})[0]",
        "{v}.argsort(dim={d}, descending=True, stable=True)", "{v}.topk({c}, {d}).values",
        "{v}.masked_fill({v} > {k}, {n})",
        "filled({v}).index_select({d}, picks.abs())",
        "{v}.gather({d}, ({t} > 0).long())", "{v}.repeat_interleave({c}, {d})",
        "{v}.cummax({d}).values", "{v}.flatten().clone()", "{v}.unfold({d}, 2, {c}).sum(-1)",
        "{v}.chunk(2, {d})[0]", "{v}.narrow({d}, 0, 1)", "lib.div({v}, -2, rounding_mode='trunc')",
        "lib.nn.functional.pad({v}, (1, {n}), value={k})", "lib.nn.functional.max_pool1d({v}, 2)",
        "lib.nn.functional.conv1d({v}, finite({v}), padding=1)",
        "lib.nn.functional.linear({v}, {v})",
        "lib.nn.functional.one_hot(picks.abs(), 3)", "lib.addcmul({v}, {v}, {v}, value=2)",
        "filled({T}).index_add(0, picks.abs(), {T}[picks.abs()])",
        "{v}.median({d}).values", "{v}.clamp(min={v})", "lib.lerp({v}, {v}, 0.5)",
        "{t}.scatter_add({d}, ({t} > 0).long(), {t})",
    ],
    "numpy": [
        "lib.sort({v}, {d})", "lib.argsort({v}, {d}, kind='stable')", "{t}[::-1]", "{t}[..., ::-2]",
        "{v}.T", "lib.repeat({v}, {c}, {d})", "lib.pad({v}, {c})", "lib.pad({v}, 1, 'edge')",
        "lib.take(filled({v}), picks, {d})",
        "lib.take_along_axis({t}, ({t} > 0) * 1, {d})",
        "lib.maximum.accumulate({v}, {d})", "lib.subtract.outer({v}, small({v}))",
        "lib.dot(finite({v}), finite(small({v})))",
        "lib.convolve({v}, {v})", "lib.delete({v}, {n}, {d})", "lib.append({v}, {v})",
        "lib.searchsorted(lib.sort({v}), {v})", "lib.ptp({v}, {d})", "lib.flatnonzero({v})",
        "lib.lib.stride_tricks.sliding_window_view({v}, 2, {d}).max(-1)", "{v}.flatten()",
        "lib.tensordot({v}, small({v}), 1)", "lib.select([{v} > 0, {v} < 0], [{v}, {v}])",
    ],
}  # fmt: skip
# A source is copied, since PyTorch leaves an overlap with the target undefined.
WRITES = {
    "both": [
        "{T} += copy({v})", "{T} *= {n}", "{T}[{n}] = {k}", "{T}[{n}] = copy({v})",
        "{T}[..., {n}] += copy({v})", "{T}[{T} > {k}] = {n}", "{T}[1:] = copy({T}[:-1])",
        "{T}[..., ::2] -= {n}", "filled({T})[picks] = {k}", "filled({T})[picks] += 1",
        "{T}[...] = copy({v})", "{T}[picks * 0] = {k}",
        "{T}[{T} < {k}] *= -1", "{T}.swapaxes(0, -1)[{n}] = {k}", "{T}[{n}, {n}] = {n}",
    ],
    "torch": [
        "{T}.clamp_({k}, 4)", "{T}.masked_fill_({v} > 0, {k})", "{T}[{n}].zero_()", "{T}.neg_()",
        "{T}.diagonal().fill_({n})", "{T}.tril_()",
        "filled({T}).index_fill_({d}, picks[:1].abs(), {k})",
    ],
    "numpy": [
        "{T} -= {v}", "{T}[::-1] = {T}", "{T}[1:] += {T}[:-1]", "lib.add.at({T}, picks, {n})",
        "lib.maximum({T}, {v}, out={T})", "{T}.sort()", "lib.fill_diagonal({T}, {k})",
    ],
}  # fmt: skip
# Results whose order in memory, or whose being read-only, shows in a later write.
LAYOUTS = {
    "both": [
        "{v}.T", "{v}.swapaxes(0, -1)", "{v}.reshape(-1)", "{v}.ravel()", "{v}.reshape(-1, 1)",
        "{v}.diagonal()", "lib.diag({v})", "lib.broadcast_to({v}, {t}.shape)", "copy({v}.T)",
        "lib.zeros_like({v}.T)", "lib.full_like({v}, {n})", "{v}.T * 2", "{v}.T + {v}.T",
        "cast({v}.T, lib.float64)", "filled({v})[..., picks]", "filled({v}.T)[picks]",
        "lib.where({v}.T > 0, {k}, {v}.T)", "abs({v}.T)", "{v}.T.cumsum({d})", "{v}.T.sum({d})",
        "lib.concatenate([{T}.T, {T}.T])", "lib.flip({v}.T, ({d},))", "{v}.flatten()",
    ],
    "torch": [
        "{v}.view(-1)", "{v}[None].expand(2, *[-1] * {t}.ndim)", "{v}.contiguous()",
        "{v}.T.sort({d})[0]", "{v}.unfold({d}, 2, 1)", "{v}.T.relu()", "{v}.detach()",
    ],
    "numpy": [
        "lib.sort({v}.T, {d})", "lib.asfortranarray({v})", "lib.ascontiguousarray({v})",
        "{v}.copy('F')", "lib.array({v}.T)", "{v}.ravel('F')", "lib.copy({v}.T)", "{v}.ravel('K')",
        "lib.lib.stride_tricks.sliding_window_view({v}, 2, {d})",
        "lib.ones((2, 3), {dtype}, order='F')",
    ],
}  # fmt: skip
FLAT_WRITES = {
    "both": [
        "{T}.reshape(-1)[{n}] = {k}", "{T}.ravel()[:2] = {n}", "{T}.T.reshape(-1)[{n}:] *= -1",
        "{T}[...] = {k}", "{T} += 1",
    ],
    "torch": ["{T}.view(-1)[{n}] = {k}", "{T}.contiguous().neg_()", "{T}.flatten().zero_()"],
    "numpy": ["{T}.fill({k})", "{T}.flat[{n}] = {k}", "lib.ascontiguousarray({T})[...] = {n}"],
}  # fmt: skip
# These round, so nothing is computed from their results.
ENDINGS = {
    "both": [
        "lib.tanh({f})", "lib.exp({f}.clip(-9, 9))", "lib.sqrt({f})", "lib.log1p({f})",
        "{f}.mean({d})", "{f} / 3", "{f}.var({d})", "lib.linalg.norm({f})", "lib.sin({f})",
        "lib.logaddexp({f}, {f})", "lib.hypot({f}, {f})", "{f} / (abs({f}) + 1)",
    ],
    "torch": [
        "{f}.softmax({d})", "{f}.log_softmax({d})", "{f}.sigmoid()", "{f}.logsumexp({d})",
        "lib.nn.functional.silu({f})", "lib.nn.functional.normalize({f}, dim={d})",
    ],
    "numpy": ["lib.nanmean({f}, {d})", "lib.median({f}, {d})", "lib.cbrt({f})"],
}  # fmt: skip
