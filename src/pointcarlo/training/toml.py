"""Training options in a TOML file."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pointcarlo.catalogue.entry import read_text
from pointcarlo.catalogue.inputs import starting_from
from pointcarlo.io.errors import FileError, PathName
from pointcarlo.model_file.model import SHIPPED
from pointcarlo.options import checked, kinds
from pointcarlo.training.options import OPTIONS


def read_toml(path: Path) -> dict[str, Any]:
    """Names may be spelt as flags are. Paths start from the file's folder."""
    text = read_text(path)
    try:
        entries = tomllib.loads(text)
        values = {name.replace("-", "_"): value for name, value in entries.items()}
        if len(values) < len(entries):
            raise ValueError("an option is given twice, once with - and once with _")
        checked(OPTIONS, values)
    except ValueError as error:
        raise FileError(path, str(error)) from None

    for name, value in values.items():
        kind = OPTIONS[name].kind
        if kind is kinds.PATHS:
            values[name] = kinds.each(lambda item: starting_from(path.parent, item), value)
        elif kind is kinds.MODEL:
            values[name] = value if value in SHIPPED else path.parent / Path(value).expanduser()
    return checked(OPTIONS, values)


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
    return {
        **(read_toml(Path(config)) if config is not None else {}),
        **checked(OPTIONS, arguments),
    }
