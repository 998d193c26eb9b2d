"""Registers our dialect and passes with `xdsl-opt`, through the package's entry point."""

from functools import partial

from xdsl.universe import Universe

from tensorscript.ir.dialect import make_dialect
from tensorscript.passes.pipeline import OUR_PASSES

UNIVERSE = Universe(
    all_dialects={"ts": make_dialect},
    all_passes={name: partial(OUR_PASSES.__getitem__, name) for name in OUR_PASSES},
)
