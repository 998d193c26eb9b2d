"""`tensorscript compile`."""

import argparse
from pathlib import Path
from typing import Any

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.archives import inspected
from tensorscript.cli.failures import UsageError, require_new_output
from tensorscript.runtime.targets import BACKENDS

SUMMARY = "build an archive of native code, or a library for C and C++"
EPILOG = f"""\
examples:
  tensorscript compile solver.py:solve --input 'float64[n,n]' --input 1e-6 -o solver.tsa
  tensorscript compile model.py:net --examples calls --target x86-64-v3 --target aarch64 -o net.tsa
  tensorscript compile model.py:net --method encode=texts --method reset -o net.tsa
  tensorscript compile model.pt --input 'float32[batch,80]' -o model.tsa
  tensorscript compile model.py:net --examples calls --precision int8 --keep-float32 head -o net.tsa
  tensorscript compile net.tsa --target x86-64-v2 -o older.tsa
  tensorscript compile net.tsa --target x86-64-v2 --target x86-64-v3 --library build/net

{programs.HELP}"""


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=True)
    programs.configure_precision(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the archive")
    parser.add_argument(
        "--library",
        metavar="DIR",
        help="write a shared library, its weights, a C header and a CMake file in this folder",
    )
    parser.add_argument("--name", help="the library's name in C; by default, its folder's")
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
    parser.add_argument(
        "--no-native", action="store_true", help="for a stranger's archive: do not trust its IR"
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
    if not options.output and (options.extra_file or not options.library):
        raise UsageError("give -o FILE" + ("" if options.extra_file else " or --library DIR"))
    if options.name and not options.library:
        raise UsageError("--name is for --library")
    require_new_output(options.output, [*programs.input_files(options), *options.extra_file])
    extra_files = {path.name: path.read_bytes() for path in options.extra_file}
    if len(extra_files) < len(options.extra_file):
        raise UsageError("two extra files have the same name")
    settings = {
        "backend": options.backend,
        "passes": options.passes,
        **programs.precision_of(options),
    }
    compiled = ts.compile(**_program(options), target=options.target or "cpu", **settings)
    if options.library:
        compiled.save_library(options.library, options.name)
    if options.output:
        compiled.save(options.output, extra_files)
    return 0


def _program(options: argparse.Namespace) -> dict[str, Any]:
    if programs.names_archive(options):
        if options.method:
            raise UsageError("an archive keeps all its methods: give no --method")
        return {"program": inspected(options.program, is_trusted=not options.no_native)}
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
