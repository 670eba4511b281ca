"""A run's folder: its best model, and a record of its options and scores."""

import json
from pathlib import Path
from typing import Any

from pointcarlo.checkpoint import FILE_IN_RUN, Model
from pointcarlo.inference._scores import Scores
from pointcarlo.io._atomic import replacing
from pointcarlo.training._loop import Round

RECORD = "run.json"


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder}: exists and is not an empty folder; choose another --out")


def read_record(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RECORD).read_text())


class Run:
    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        check_unused(folder)
        self._folder = folder
        self._record: dict[str, Any] = {"options": options, "best": None, "history": []}
        # At once, so that a folder that cannot be written is found before any training.
        self._write_record()

    def add(self, totals: Round, model: Model, scores: Scores) -> bool:
        """Record a round, and keep its model if it is the best so far. Returns whether it is."""
        entry = {**totals._asdict(), "validation": scores._as_json()}
        best = self._record["best"]
        is_best = best is None or scores.mean_iou >= best["validation"]["mean_iou"]
        if is_best:
            model.save(self._folder / FILE_IN_RUN)
            self._record["best"] = entry
        self._record["history"].append(entry)
        self._write_record()
        return is_best

    def _write_record(self) -> None:
        with replacing(self._folder / RECORD) as temporary:
            temporary.write_text(json.dumps(self._record, indent=2, default=str) + "\n")
