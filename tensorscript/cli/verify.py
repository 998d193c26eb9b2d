"""`tensorscript verify`."""

import argparse
from dataclasses import asdict

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.reports import json_text, output_aside

SUMMARY = "compare every back end with Python"
EPILOG = f"""\
examples:
  tensorscript verify model.py:net --examples calls
  tensorscript verify solver.py:solve --input 'float64[n,n]' --input 1e-6 --backend native
  tensorscript verify model.py:net --examples calls --json
  tensorscript verify model.py:net --examples calls --precision int4 --keep-float32 'blocks.0.*'

{programs.HELP}"""


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=False)
    programs.configure_precision(parser)
    parser.add_argument(
        "--backend", action="append", help="interpreter, native, relax or onnx; may be repeated"
    )
    parser.add_argument("--tolerance", type=float, help="how far a float may be off, by its size")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def execute(options: argparse.Namespace) -> int:
    with output_aside(options.json):
        subject = programs.subject_of(options)
        settings = {"tolerance": options.tolerance, **programs.precision_of(options)}
        report = ts.verify(subject.program, subject.examples, options.backend, **settings)
    print(json_text({"ok": report.ok, **asdict(report)}) if options.json else report)
    return 0 if report.ok else 1
