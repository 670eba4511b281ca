"""Lists the public names, signatures and flags.

When a release is made, `python -m tests.public_api` records them in data_files/public_api.txt.
Annotations are left out of signatures, because Python versions print them differently.
"""

import inspect
import re
from pathlib import Path

import typer

import pointcarlo as pc
from pointcarlo.cli.app import app

RELEASED = Path(__file__).parent / "data_files" / "public_api.txt"


def public(module=pc, prefix="pc"):
    """Yields (name, object) for a module, its exports with their members, and its submodules."""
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
    """Returns the signature without its brackets, or None for what users do not call."""
    if not callable(value) or value is pc.Model:
        return None
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    # A function or an object as a default prints with its address.
    return re.sub(r"<[^,=]*>", "...", str(inspect.Signature(bare))[1:-1])


def call(name, value):
    return name if arguments(value) is None else f"{name}({arguments(value)})"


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
    RELEASED.write_text(listing(), encoding="utf-8")
