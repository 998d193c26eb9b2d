"""`tensorscript verify`."""

import argparse

import tensorscript as ts
from tensorscript.cli import programs

SUMMARY = "compare every back end with Python"
EPILOG = f"""\
examples:
  tensorscript verify model.py:net --examples calls
  tensorscript verify solver.py:solve --input 'float64[n,n]' --input 1e-6 --backend native

{programs.HELP}"""


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=False)
    parser.add_argument(
        "--backend", action="append", help="interpreter, native, relax or onnx; may be repeated"
    )


def execute(options: argparse.Namespace) -> int:
    subject = programs.subject_of(options)
    report = ts.verify(subject.program, subject.examples, backends=options.backend)
    print(report)
    return 0 if report.ok else 1
