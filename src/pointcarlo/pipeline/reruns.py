"""Telling from its completion record whether an output needs no redoing."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

import pointcarlo
from pointcarlo.io.prj import find_prj
from pointcarlo.model_file.checksummed import unshared
from pointcarlo.models.registry import source_digest
from pointcarlo.pipeline.plan import Plan
from pointcarlo.progress import log_notes
from pointcarlo.records import CompletionRecord, digest, is_output, read_record, stamp, write_record


class Reruns:
    """What the files of one job have in common: the model and the options.

    Unless it `skips`, an output is always made anew, and gets a record only if it has kept classes,
    which a score must not count as found.
    """

    def __init__(self, plan: Plan, skips: bool = True) -> None:
        self._skips = skips
        # A small file has hundreds of others around it, so each is looked at only once.
        self._stamps: dict[Path, list[int]] = {}
        weights = safetensors.torch.save(unshared(plan.model._weights()))
        model = {"weights": hashlib.sha256(weights).hexdigest(), "config": plan.config.as_dict()}
        if code := source_digest(plan.model._plain()):
            model["code"] = code
        self._work = {"model": model, "options": json.loads(json.dumps(plan.options))}

    def of(self, file: Path, output: Path, around: Sequence[Path]) -> "Rerun":
        for other in set(around) - self._stamps.keys():
            with suppress(FileNotFoundError):
                self._stamps[other] = stamp(other)
        stamps = [found for other in around if (found := self._stamps.get(other))]
        work = self._work | {"input": [file.name, stamp(file)]}
        if prj := find_prj(file):
            work["prj"] = hashlib.sha256(prj.read_bytes()).hexdigest()
        return Rerun(file, output, work, digest(sorted(stamps)), self._skips)


@dataclass(frozen=True)
class Rerun:
    """The work that is planned for one file. The attributes are those of its record."""

    file: Path
    output: Path
    work: dict[str, Any]
    context: str
    skips: bool

    def finished(self, overwrite: bool) -> CompletionRecord | None:
        """Returns the output's record if it is to be skipped, and notes any doubt about it."""
        record = read_record(self.output, self.work) if self.skips else None
        if record is None or record.work | {"model": None} != self.work | {"model": None}:
            return None
        doubts, is_older = [], record.version != pointcarlo.__version__
        if (model := record.work["model"]) != self.work["model"]:
            name = model["config"].get("name")
            if not (is_older and name and name == self.work["model"]["config"]["name"]):
                return None
            if model["weights"] != self.work["model"]["weights"]:
                doubts.append(f"an earlier release of the model {name} labelled it")
        if record.context != self.context:
            doubts.append("the files around it have changed")
        if is_older:
            versions = record.version, pointcarlo.__version__
            doubts.append("pointcarlo {} labelled it, and this is version {}".format(*versions))
        if doubts and overwrite:
            return None
        log_notes(self.file, [f"{doubt}; --overwrite labels it again" for doubt in doubts])
        return record

    def record(self, written: Path, counts: dict[str, Any], field: str | None) -> None:
        """Writes the record for `written`, which is about to take the output's name."""
        if not (self.skips or counts["kept"] or is_output(self.output)):
            return
        facts: dict[str, Any] = {"work": self.work, "context": self.context}
        facts["version"] = pointcarlo.__version__
        write_record(
            self.output,
            CompletionRecord(output=stamp(written), label_field=field, **(counts | facts)),
        )
