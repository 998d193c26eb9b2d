"""`tensorscript export`."""

import argparse
from typing import Any

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.archives import inspected, method_named
from tensorscript.cli.failures import require_new_output

SUMMARY = "write a program or an archive as an ONNX model"
EPILOG = f"""\
examples:
  tensorscript export model.py:net --input 'float32[batch,3,224,224]' -o net.onnx
  tensorscript export net.tsa --method encode -o encoder.onnx

{programs.HELP}"""

_SWITCHES = {
    "--weights-as-inputs": "make the weights inputs of the model",
    "--external-data": "keep the weights in a file beside the model, however small they are",
    "--no-node-names": "leave the nodes unnamed",
    "--no-source-lines": "leave out each node's line of source",
}


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=True)
    programs.configure_precision(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the ONNX file")
    parser.add_argument("--opset", type=int, help="the version of ONNX's operators to use")
    parser.add_argument("--method", metavar="NAME", help="which method to write")
    for side in ("input", "output"):
        parser.add_argument(
            f"--{side}-name",
            action="append",
            default=[],
            metavar="NAME",
            help=f"name the model's next {side}; may be repeated",
        )
    for flag, meaning in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=meaning)


def execute(options: argparse.Namespace) -> int:
    require_new_output(options.output, programs.input_files(options))
    ts.export_onnx(
        **_program(options),
        path=options.output,
        opset=options.opset,
        input_names=options.input_name,
        output_names=options.output_name,
        weights_as_inputs=options.weights_as_inputs,
        external_data=options.external_data or None,
        node_names=not options.no_node_names,
        source_lines=not options.no_source_lines,
        **programs.precision_of(options),
    )
    return 0


def _program(options: argparse.Namespace) -> dict[str, Any]:
    if programs.names_archive(options):
        method = method_named(inspected(options.program).methods, options.method)
        return {"program": method.graph, "examples": []}
    subject = programs.subject_of(options, method=options.method)
    return {"program": subject.program, "examples": subject.examples, "dynamic": subject.dynamic}
