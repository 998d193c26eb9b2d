"""Runs the command line as `python -m tensorscript`."""

import sys

from tensorscript.cli import main

sys.exit(main())
