"""Completion records, which let a rerun skip finished outputs.

A record is written before its output takes its name, and holds that output's size and time. So
wherever a run is killed, no output is left without a record, and none has another's.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointcarlo import upgrade
from pointcarlo.io.atomic import replacing
from pointcarlo.io.fields import common_name

_FOLDER = ".pointcarlo"


@dataclass(frozen=True, kw_only=True)
class CompletionRecord:
    """What was done to make one output.

    Attributes:
        work: All that decides the output: the `model`, the `options` and the `input`.
        context: A digest of the files around the input.
        output: The output's size and time.
        classes: The number of points that have each class now, by its code.
        kept: The same for the points that kept their class.
        label_field: The field that holds the classes.
        version: The version of pointcarlo that made the output.
    """

    work: dict[str, Any]
    context: str
    output: list[int]
    points: int
    labelled: int
    version: str
    classes: dict[str, int] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)
    label_field: str | None = None

    def counts(self) -> dict[str, Any]:
        """Returns what a `FileResult` tells of the points."""
        by_code = {"classes": self.classes, "kept": self.kept}
        counts = {name: {int(code): n for code, n in v.items()} for name, v in by_code.items()}
        return {"points": self.points, "labelled": self.labelled, **counts}


def stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_record(output: Path, record: CompletionRecord) -> None:
    with replacing(record_path(output)) as temporary:
        temporary.write_text(json.dumps(vars(record)))


def read_record(output: Path, planned: dict[str, Any] | None = None) -> CompletionRecord | None:
    """Returns None unless `output` is still the file that a run wrote.

    `planned` is the work that is about to be done, which an older record is checked against.
    """
    try:
        stored = upgrade.record(json.loads(record_path(output).read_text()), planned)
        # A later version may add to a record.
        known = stored.keys() & CompletionRecord.__annotations__
        record = CompletionRecord(**{key: stored[key] for key in known})
        return record if record.output == stamp(output) else None
    except (OSError, ValueError, TypeError):
        return None


def kept_classes(output: Path, name: str) -> list[int]:
    """Returns the classes in a field that a run kept from its input, and did not find itself.

    The output may have been copied or touched since, as long as its record is beside it.
    """
    try:
        stored = json.loads(record_path(output).read_text())
        is_same = common_name(stored.get("label_field") or "") == common_name(name)
        return sorted(map(int, stored.get("kept", ()))) if is_same else []
    except (OSError, ValueError, TypeError, AttributeError):
        return []


def is_output(file: Path) -> bool:
    """Whether a run once wrote a file of this name here."""
    return record_path(file).exists()


def record_path(output: Path) -> Path:
    return output.parent / _FOLDER / f"{output.name}.json"
