"""`tensorscript export`."""

import argparse

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.archives import inspected, method_named
from tensorscript.cli.failures import UsageError

SUMMARY = "write a program or an archive as an ONNX model"
EPILOG = f"""\
examples:
  tensorscript export model.py:net --input 'float32[batch,3,224,224]' -o net.onnx
  tensorscript export net.tsa --method encode -o encoder.onnx

{programs.HELP}"""


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=True)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the ONNX file")
    parser.add_argument("--opset", type=int, help="the version of ONNX's operators to use")
    parser.add_argument("--method", metavar="NAME", help="which of an archive's methods to write")


def execute(options: argparse.Namespace) -> int:
    if programs.names_archive(options):
        graph = method_named(inspected(options.program).methods, options.method).graph
        ts.export_onnx(graph, [], options.output, opset=options.opset)
        return 0
    if options.method:
        raise UsageError("--method is for archives. Name a program's method as file.py:net.encode")
    subject = programs.subject_of(options)
    ts.export_onnx(
        subject.program, subject.examples, options.output, subject.dynamic, opset=options.opset
    )
    return 0
