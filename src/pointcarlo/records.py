"""Completion records, which let a rerun skip finished outputs.

A record is written before its output takes its name, and holds that output's size and time. So
wherever a run is killed, no output is left without a record, and none has another's.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pointcarlo import upgrade
from pointcarlo.io.atomic import replacing

_FOLDER = ".pointcarlo"


@dataclass(frozen=True, kw_only=True)
class CompletionRecord:
    """What was done to make one output.

    Attributes:
        work: All that decides the output: the `model`, the `options` and the `input`.
        context: A digest of the files around the input.
        output: The output's size and time.
        version: The version of pointcarlo that made the output.
    """

    work: dict[str, Any]
    context: str
    output: list[int]
    points: int
    labelled: int
    version: str

    def counts(self) -> dict[str, Any]:
        """Returns what a `FileResult` tells of the points."""
        return {"points": self.points, "labelled": self.labelled}


def stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_record(output: Path, record: CompletionRecord) -> None:
    with replacing(_place(output)) as temporary:
        temporary.write_text(json.dumps(asdict(record)))


def read_record(output: Path, planned: dict[str, Any] | None = None) -> CompletionRecord | None:
    """Returns None unless `output` is still the file that a run wrote.

    `planned` is the work that is about to be done, which an older record is checked against.
    """
    try:
        stored = upgrade.record(json.loads(_place(output).read_text()), planned)
        # A later version may add to a record.
        known = stored.keys() & CompletionRecord.__annotations__
        record = CompletionRecord(**{key: stored[key] for key in known})
        return record if record.output == stamp(output) else None
    except (OSError, ValueError, TypeError):
        return None


def is_output(file: Path) -> bool:
    """Whether a run once wrote a file of this name here."""
    return _place(file).exists()


def _place(output: Path) -> Path:
    return output.parent / _FOLDER / f"{output.name}.json"
