"""Runs the examples on a page of the manual, in their order and in the current folder.

- A `python` block is run in a namespace that the page's blocks share. If the line above it is
  `<!-- file: NAME -->`, it is saved under that name instead.
- In a `console` block, the lines that start with `$ ` are commands, and the others their output.
- Training is cut short. In Python, a line `steps = N` sets 1 instead.
- An `sh` block is run only on request, since most name files that the reader is to bring.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from pointcarlo.cli import main
from pointcarlo.training.simulate import simulate_scan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(?:<!-- file: (\S+) -->\n)? *```(\w*)[^\n]*\n(.*?)^ *```", re.M | re.S)
# Later flags win, and a page's training would take minutes.
_QUICKLY = ["--steps", "1", "--batch-points", "2000", "--device", "cpu"]
# These set up the environment, which the tests already have.
_SETUP = ("make ", "pip ", "source ")


class Example(NamedTuple):
    language: str
    code: str
    file: str | None
    lines_above: int


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_in(text, *languages):
    return [
        Example(found[2], textwrap.dedent(found[3]), found[1], text.count("\n", 0, found.start(3)))
        for found in FENCE.finditer(text)
        if found[2] in languages
    ]


def run(example, page, namespace):
    example = example._replace(code=re.sub(r"(?m)^steps = \d+", "steps = 1", example.code))
    if example.file:
        Path(example.file).write_text(example.code, encoding="utf-8")
    elif example.language == "python":
        # The empty lines make a traceback show the page's line numbers.
        exec(compile("\n" * example.lines_above + example.code, page, "exec"), namespace)
    elif example.language == "console":
        for command in re.findall(r"^\$ (.*)", example.code.replace("\\\n", ""), re.M):
            run_command(command)
    else:
        for part in re.split(r"^(pointcarlo .*)", example.code.replace("\\\n", ""), flags=re.M):
            run_command(part)


def run_command(command):
    """`pointcarlo` runs in this process, which saves importing torch again."""
    words = shlex.split(command, comments=True)
    if words == ["make", "demo"]:
        small = lambda seed, side: simulate_scan(seed, side / 3)  # noqa: E731
        with mock.patch("pointcarlo.training.demo.simulate_scan", small):
            run_command("pointcarlo demo --steps 1 --device cpu")
    if not words or command.startswith(_SETUP):
        return
    if words[0] == "cd":
        os.chdir(words[1])
    elif words[0] == "pointcarlo":
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words[1:] + _QUICKLY * ("train" in words[1:4]))
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(["sh", "-ec", command], check=True, env=os.environ | {"PATH": path})
