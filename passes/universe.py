"""What `xdsl-opt` finds through the package's entry point."""

from xdsl.universe import Universe

from tensorscript.ir.dialect import TS
from tensorscript.passes.pipeline import OUR_PASSES

UNIVERSE = Universe(all_dialects={TS.name: lambda: TS}, all_passes=dict(OUR_PASSES))
