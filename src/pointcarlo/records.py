"""Completion records, which let a rerun skip finished outputs.

A record is written before its output takes its name, and holds that output's size and time. So
wherever a run is killed, no output is left without a record, and none has another's.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pointcarlo.io.atomic import replacing

_FOLDER = ".pointcarlo"


@dataclass(frozen=True)
class Record:
    job: str
    """A digest of the model, the options and the input."""
    context: str
    """A digest of the files around the input."""
    output: list[int]
    points: int
    labelled: int
    version: str = "0.1.0"
    """Of the pointcarlo that made the output. The first one did not name itself."""


def stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_record(output: Path, record: Record) -> None:
    with replacing(_place(output)) as temporary:
        temporary.write_text(json.dumps(asdict(record)))


def read_record(output: Path) -> Record | None:
    """None unless `output` is still the file that a run wrote."""
    try:
        stored = json.loads(_place(output).read_text())
        # A later version may add to a record.
        record = Record(**{key: stored[key] for key in stored if key in Record.__annotations__})
        return record if record.output == stamp(output) else None
    except (OSError, ValueError, TypeError):
        return None


def is_output(file: Path) -> bool:
    """Whether a run once wrote a file of this name here."""
    return _place(file).exists()


def _place(output: Path) -> Path:
    return output.parent / _FOLDER / f"{output.name}.json"
