"""Training options in a TOML file."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pointcarlo.catalogue.entry import read_text
from pointcarlo.io.errors import FileError, PathName
from pointcarlo.model_file.model import AERIAL, FIRST_AERIAL
from pointcarlo.tasks import checks
from pointcarlo.tasks.options import OPTIONS, checked


def read_toml(path: Path) -> dict[str, Any]:
    """Names may be spelt as flags are. Paths start from the file's folder."""
    text = read_text(path)
    try:
        entries = tomllib.loads(text)
        values = {name.replace("-", "_"): value for name, value in entries.items()}
        if len(values) < len(entries):
            raise ValueError("an option is given twice, once with - and once with _")
        checked(values)
    except ValueError as error:
        raise FileError(path, str(error)) from None

    for name, value in values.items():
        kind = OPTIONS[name].kind
        if kind is checks.PATHS:
            values[name] = checks.each(lambda item: path.parent / Path(item).expanduser(), value)
        elif kind is checks.MODEL:
            beside = path.parent / Path(value).expanduser()
            is_shipped = value == AERIAL or (value == FIRST_AERIAL and not beside.exists())
            values[name] = value if is_shipped else beside
    return checked(values)


def as_toml(values: Mapping[str, Any]) -> str:
    def written(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{written(k)} = {written(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return json.dumps(value, ensure_ascii=False)

    return "".join(f"{name} = {written(values[name])}\n" for name in OPTIONS if name in values)


def given_options(arguments: Mapping[str, object], config: PathName | None) -> dict[str, Any]:
    """Arguments win over the file."""
    return {**(read_toml(Path(config)) if config is not None else {}), **checked(arguments)}
