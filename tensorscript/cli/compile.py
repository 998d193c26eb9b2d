"""`tensorscript compile`."""

import argparse
from pathlib import Path
from typing import Any

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.archives import inspected
from tensorscript.cli.failures import UsageError
from tensorscript.targets import BACKENDS

SUMMARY = "build an archive of native code"
EPILOG = f"""\
examples:
  tensorscript compile solver.py:solve --input 'float64[n,n]' --input 1e-6 -o solver.tsa
  tensorscript compile model.py:net --examples calls --target x86-64-v3 --target aarch64 -o net.tsa
  tensorscript compile model.py:net --method encode=texts --method reset -o net.tsa
  tensorscript compile net.tsa --target x86-64-v2 -o older.tsa

{programs.HELP}"""


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=True)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the archive")
    parser.add_argument(
        "--target", action="append", help="cpu (the default) or an instruction set; may be repeated"
    )
    parser.add_argument("--backend", choices=BACKENDS, help="by default, the target decides")
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        metavar="NAME[=EXAMPLES]",
        help="also compile this method, with these examples or with no arguments",
    )
    parser.add_argument("-p", "--passes", metavar="PIPELINE", help="replaces the default pipeline")
    parser.add_argument(
        "--extra-file",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="store this file in the archive, under its base name",
    )


def execute(options: argparse.Namespace) -> int:
    extra_files = {path.name: path.read_bytes() for path in options.extra_file}
    if len(extra_files) < len(options.extra_file):
        raise UsageError("two extra files have the same name")
    settings = {"backend": options.backend, "passes": options.passes}
    compiled = ts.compile(**_program(options), target=options.target or "cpu", **settings)
    compiled.save(options.output, extra_files)
    return 0


def _program(options: argparse.Namespace) -> dict[str, Any]:
    if programs.names_archive(options):
        if options.method:
            raise UsageError("an archive keeps all its methods: give no --method")
        return {"program": inspected(options.program)}
    subject = programs.subject_of(options, needs_examples=not options.method)
    methods = {}
    for text in options.method:
        name, _, examples = text.partition("=")
        methods[name] = programs.examples_in(subject.module, examples) if examples else [()]
    return {
        "program": subject.program,
        "examples": subject.examples,
        "dynamic": subject.dynamic,
        "methods": methods,
    }
