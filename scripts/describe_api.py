"""Writes docs/api.md and tests/data_files/public_api.txt: python scripts/describe_api.py

Annotations are left out of signatures, because Python versions print them differently.
"""

import inspect
import re
import textwrap
from pathlib import Path

import typer
from torch.nn import Module

import pointcarlo as pc
from pointcarlo.cli.app import app

ROOT = Path(__file__).parents[1]
MANUAL = ROOT / "docs" / "api.md"
LISTING = ROOT / "tests" / "data_files" / "public_api.txt"
SECTIONS = ("Args:", "Attributes:", "Returns:", "Raises:")
INTRODUCTION = """\
# API

Every public name, as reached after `import pointcarlo as pc`. Anything else may change.
`python scripts/describe_api.py` writes this page from the docstrings."""


def public(module=pc, prefix="pc"):
    """(name, object) for a module, what it exports with their members, and then its modules."""
    yield prefix, module
    exported = {f"{prefix}.{name}": getattr(module, name) for name in sorted(module.__all__)}
    for name, value in exported.items():
        if not inspect.ismodule(value):
            yield name, value
            yield from members(name, value) if inspect.isclass(value) else ()
    for name, value in exported.items():
        if inspect.ismodule(value):
            yield from public(value, name)


def members(prefix, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pointcarlo")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        value = getattr(cls, name, None)
        if name[0] != "_" and (inspect.isroutine(value) or isinstance(value, property)):
            yield f"{prefix}.{name}", value


def arguments(value):
    """What stands between the brackets of a call, or None for what users do not call."""
    if not callable(value) or value is pc.Model:
        return None
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    # A function or an object as a default prints with its address.
    return re.sub(r"<[^,=]*>", "...", str(inspect.Signature(bare))[1:-1])


def call(name, value):
    return name if arguments(value) is None else f"{name}({arguments(value)})"


def as_markdown(docstring):
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        heading, _, body = block.partition("\n")
        if heading in SECTIONS:
            items = [" ".join(item.split()) for item in re.split(r"\n(?= {4}\S)", body)]
            items = [re.sub(r"^([\w, ]+):", r"`\1`:", item) for item in items]
            block = "\n".join([heading, "", *(f"- {item}" for item in items)])
        if not block.startswith("    "):  # outside code, * and < would be taken for markup
            block = re.sub(r"(`[^`]*`)|[*<]", lambda found: found[1] or "\\" + found[0], block)
        blocks.append(block)
    return blocks


def manual():
    blocks, classes = [INTRODUCTION], set()
    for name, value in public():
        if inspect.isfunction(value) and hasattr(Module, value.__name__) and not value.__doc__:
            continue  # torch's own methods, with nothing to add to the class's docstring
        if inspect.isclass(value):
            classes.add(name)
        if name.rpartition(".")[0] in classes:
            blocks.append(f"#### `{call(name.split('.', name.count('.') - 1)[-1], value)}`")
        else:
            blocks.append(f"{'##' if inspect.ismodule(value) else '###'} `{name}`")
            blocks += (
                [] if arguments(value) is None else [f"```\n{wrapped(call(name, value))}\n```"]
            )
        blocks += as_markdown(value.__doc__) if value.__doc__ else []
    return "\n\n".join(blocks) + "\n"


def wrapped(line):
    return textwrap.fill(line, 96, subsequent_indent="    ", break_on_hyphens=False)


def listing():
    lines = [call(name, value) for name, value in public()]
    program = typer.main.get_command(app)
    commands = {f"pointcarlo {name}": each for name, each in sorted(program.commands.items())}
    for name, command in {"pointcarlo": program, **commands}.items():
        lines.append(name)
        for each in command.params:
            spelling = "/".join(each.opts + each.secondary_opts)
            repeats = "..." if each.multiple or each.nargs == -1 else ""
            default = "required" if each.required else f"default {each.default}"
            lines.append(f"{name} {spelling}{repeats} ({default})")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    MANUAL.write_text(manual(), encoding="utf-8")
    LISTING.write_text(listing(), encoding="utf-8")
