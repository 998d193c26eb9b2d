"""`tensorscript opt`, which runs passes on IR text: the general ones, and the back ends' own."""

import argparse
import sys
from pathlib import Path

from xdsl.ir import Operation

import tensorscript as ts
from tensorscript.cli.failures import InputError, require_new_output
from tensorscript.files import replacing
from tensorscript.passes.base import PassTable
from tensorscript.passes.pipeline import OUR_PASSES, parse_passes

SUMMARY = "run passes on IR text"
EPILOG = """\
examples:
  tensorscript opt in.mlir -p ts-canonicalize,ts-shapes -o out.mlir
  tensorscript show model.py:net --examples calls -p '' | tensorscript opt - -p ts-cse --print-ir
  tensorscript opt in.mlir -p cpu-pipeline    (or relax-pipeline, or onnx-pipeline)
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="IR text, or - for standard input")
    parser.add_argument(
        "-p", "--passes", default="", metavar="PIPELINE", help="names, separated by commas"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="by default, standard output")
    parser.add_argument("--locations", action="store_true", help="print source locations")
    parser.add_argument("--print-ir", action="store_true", help="print the IR after each pass")
    parser.add_argument("--print-times", action="store_true", help="print each pass's time")


def _passes_for(pipeline: str) -> PassTable:
    """A back end takes long to load, so its passes are there only if the pipeline names one."""
    table = dict(OUR_PASSES)
    if "cpu-" in pipeline:
        from tensorscript.backends.cpu.pipeline import PASSES as CPU

        table |= CPU
    if "cuda-" in pipeline:
        from tensorscript.backends.cuda.pipeline import PASSES as CUDA

        table |= CUDA
    if "relax-" in pipeline:
        from tensorscript.backends.relax.pipeline import PASSES as RELAX

        table |= RELAX
    if "onnx-" in pipeline:
        from tensorscript.export.onnx.preparation import PASSES as ONNX

        table |= ONNX
    return table


def _parse(text: str) -> ts.Graph:
    """The text may hold a back end's own operations, since nothing here runs it."""
    extra_ops: list[type[Operation]] = []
    if "native." in text:
        from tensorscript.backends.native.passes.attention import AttendOp
        from tensorscript.backends.native.passes.device_numbers import CheckEachOp

        extra_ops += [AttendOp, CheckEachOp]
    return ts.Graph.parse(text, extra_ops=extra_ops)


def execute(options: argparse.Namespace) -> int:
    require_new_output(options.output, [options.file if options.file != "-" else "/dev/stdin"])
    data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    try:
        graph = _parse(data.decode())
    except (ts.Error, UnicodeDecodeError) as error:
        raise InputError(f"{options.file} is not valid IR: {error}") from error
    ts.run_passes(
        graph,
        parse_passes(options.passes, _passes_for(options.passes)),
        print_ir=options.print_ir,
        print_times=options.print_times,
        locations=options.locations,
    )
    text = graph.text(locations=options.locations)
    if options.output:
        with replacing(options.output) as file:
            file.write(text.encode())
    else:
        sys.stdout.write(text)
    return 0
