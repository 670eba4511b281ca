"""Runs a script or a module with the stand-ins installed."""

import argparse
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from pointcarlo.dropin.installer import PACKAGES, install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pointcarlo.dropin",
        usage="%(prog)s [--replace PACKAGE] [-m] SCRIPT [ARGUMENTS ...]",
        description=f"Runs a Python script with stand-ins for {', '.join(PACKAGES)}.",
    )
    parser.add_argument(
        "--replace",
        action="append",
        default=[],
        choices=PACKAGES,
        metavar="PACKAGE",
        help="Use this stand-in even if the real package is installed. It may be repeated.",
    )
    parser.add_argument("-m", action="store_true", help="SCRIPT is the name of a module.")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.command:
        parser.error("name the script to run")
    install(*options.replace)
    script, sys.argv = options.command[0], options.command
    if options.m:
        if find_spec(script.partition(".")[0]) is None:
            parser.error(f"there is no module named {script}")
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not Path(script).exists():
        parser.error(f"{script} does not exist")
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)  # as `python SCRIPT` has it
    runpy.run_path(str(Path(script).absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
