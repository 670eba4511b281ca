"""What a rerun needs in order to know that an output is finished.

A receipt is written before its output takes its name, and holds that output's size and time. So
wherever a run is killed, no output is left without a receipt, and none has another's.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pointcarlo.io._atomic import replacing

_FOLDER = ".pointcarlo"


@dataclass(frozen=True)
class Receipt:
    job: str
    """A digest of the model, the options and the input."""
    context: str
    """A digest of the files around the input."""
    output: list[int]
    points: int
    labelled: int


def stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_receipt(output: Path, receipt: Receipt) -> None:
    with replacing(_place(output)) as temporary:
        temporary.write_text(json.dumps(asdict(receipt)))


def read_receipt(output: Path) -> Receipt | None:
    """None unless `output` is still the file that a run wrote."""
    try:
        receipt = Receipt(**json.loads(_place(output).read_text()))
        return receipt if receipt.output == stamp(output) else None
    except (OSError, ValueError, TypeError):
        return None


def _place(output: Path) -> Path:
    return output.parent / _FOLDER / f"{output.name}.json"
