"""The `tensorscript` command. Each subcommand is a module with `configure` and `execute`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from tensorscript import __version__
from tensorscript.cli import bench, compile, export, opt, run, show, verify
from tensorscript.cli.failures import UsageError
from tensorscript.ir.errors import Error

_COMMANDS = (compile, run, show, export, verify, opt, bench)
_FAULT, _INTERRUPTED = 1, 130
_EPILOG = """\
examples:
  tensorscript compile model.py:net --input 'float32[n,4]' -o model.tsa
  tensorscript run model.tsa x.npy -o out.npz
  tensorscript show model.tsa

The exit status is 0 on success, 1 for a fault in the program or its input, and 2 for wrong usage.
"""


def _parser() -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="tensorscript",
        description="Compile tensor programs written in ordinary Python.",
        epilog=_EPILOG,
        formatter_class=formatter,
    )
    parser.add_argument("--version", action="version", version=f"tensorscript {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.SUMMARY,
            description=f"{module.SUMMARY[0].upper()}{module.SUMMARY[1:]}.",
            epilog=module.EPILOG,
            formatter_class=formatter,
        )
        module.configure(command)
        command.set_defaults(execute=module.execute, parser=command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = options.execute(options)
        sys.stdout.flush()
        return status
    except UsageError as error:
        options.parser.error(str(error))
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except Error as error:
        _report("error", error)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return _FAULT


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _report("warning", message)


def _report(level: str, message: object) -> None:
    print(f"tensorscript: {level}: {message}", file=sys.stderr)
