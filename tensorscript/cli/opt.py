"""`tensorscript opt`."""

import argparse
import sys
from pathlib import Path

import tensorscript as ts
from tensorscript.cli.failures import InputError, require_new_output
from tensorscript.files import replacing

SUMMARY = "run passes on IR text"
EPILOG = """\
examples:
  tensorscript opt in.mlir -p ts-canonicalize,ts-shapes -o out.mlir
  tensorscript show model.py:net --examples calls -p '' | tensorscript opt - -p ts-cse --print-ir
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


def execute(options: argparse.Namespace) -> int:
    require_new_output(options.output, [options.file if options.file != "-" else "/dev/stdin"])
    data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    try:
        graph = ts.Graph.parse(data.decode())
    except (ts.Error, UnicodeDecodeError) as error:
        raise InputError(f"{options.file} is not valid IR: {error}") from error
    ts.run_passes(
        graph,
        options.passes,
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
