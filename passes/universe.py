"""What `xdsl-opt` finds through the package's entry point."""

from xdsl.universe import Universe

from tensorscript.ir.dialect import make_dialect
from tensorscript.passes.pipeline import OUR_PASSES

UNIVERSE = Universe(all_dialects={"ts": make_dialect}, all_passes=dict(OUR_PASSES))
