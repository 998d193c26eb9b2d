"""Every operation of the dialect, in one file for each family."""

# ruff: noqa: F403

from tensorscript.ir.ops.addresses import *
from tensorscript.ir.ops.base import *
from tensorscript.ir.ops.c_math import *
from tensorscript.ir.ops.composites import *
from tensorscript.ir.ops.control import *
from tensorscript.ir.ops.creation import *
from tensorscript.ir.ops.derivatives import *
from tensorscript.ir.ops.effects import *
from tensorscript.ir.ops.elementwise import *
from tensorscript.ir.ops.fourier import *
from tensorscript.ir.ops.functional import *
from tensorscript.ir.ops.functions import *
from tensorscript.ir.ops.indexing import *
from tensorscript.ir.ops.lapack import *
from tensorscript.ir.ops.linear import *
from tensorscript.ir.ops.lists import *
from tensorscript.ir.ops.memory import *
from tensorscript.ir.ops.quantized import *
from tensorscript.ir.ops.random import *
from tensorscript.ir.ops.reductions import *
from tensorscript.ir.ops.streams import *
from tensorscript.ir.ops.views import *
