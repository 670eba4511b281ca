"""Writing labelled copies of files, one or many: reading, the network and writing overlap."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import pointcarlo
from pointcarlo._device import Device
from pointcarlo._progress import Progress, log_notes, share_of
from pointcarlo._records import Record, digest, read_record, stamp, write_record
from pointcarlo._threads import map_ahead
from pointcarlo.checkpoint.checksummed import unshared
from pointcarlo.checkpoint.model import FIRST_AERIAL, Model, first_aerial
from pointcarlo.inference._outputs import claimed
from pointcarlo.io import FileError
from pointcarlo.io._labels import check_label_output, write_labels
from pointcarlo.tasks.prediction import Prediction, Predictor

_FILE_ERRORS = (ValueError, OSError, ImportError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What became of one file.

    Attributes:
        labelled: How many of its `points` got a label: all but those that have no finite
            position or are withheld.
        skipped: Whether an earlier run had finished it.
        error: Why this run wrote no `output`, or None.
    """

    input: Path
    output: Path
    points: int = 0
    labelled: int = 0
    skipped: bool = False
    error: str | None = None


@dataclass
class Outcome:
    """One file on its way through the stages. It has ended once it is skipped or has an error."""

    input: Path
    output: Path | None
    stamp: list[int] | None = None
    context: str = ""
    opened: Any = None
    prediction: Prediction | None = None
    skipped: Record | None = None
    error: BaseException | None = None

    def result(self) -> FileResult:
        facts: dict[str, Any] = {}
        if self.error:
            cause = str(self.error) or type(self.error).__name__
            if isinstance(self.error, torch.OutOfMemoryError):
                cause = "the GPU is out of memory; choose a smaller --tile-size"
            facts["error"] = cause if str(self.input) in cause else f"{self.input}: {cause}"
        elif record := self.skipped:
            facts = {"points": record.points, "labelled": record.labelled, "skipped": True}
        elif self.prediction:
            labelled = self.prediction.labelled
            facts = {"points": len(labelled), "labelled": int(labelled.sum())}
        return FileResult(input=self.input, output=self.output or self.input, **facts)


@dataclass(frozen=True)
class Job:
    """`plan` maps every file to its output, if any, also those that other processes will label."""

    predictor: Predictor
    plan: Mapping[Path, Path | None]
    overwrite: bool
    keeps_records: bool

    def identity(self, outcome: Outcome) -> str:
        return digest(self._settings, outcome.input.name, outcome.stamp)

    def is_by_first_aerial(self, outcome: Outcome, record: Record) -> bool:
        """Whether the default model of version 0.1.0 did the same work, and ours is today's."""
        facts = outcome.input.name, outcome.stamp
        return self.predictor.model._is_aerial and record.job == digest(
            self._earlier_settings, *facts
        )

    @cached_property
    def _settings(self) -> str:
        return self._digest(self.predictor.model)

    @cached_property
    def _earlier_settings(self) -> str:
        return self._digest(first_aerial())

    def _digest(self, model: Model) -> str:
        """Records of every version depend on its form, so later options join only when in use."""
        request = self.predictor.request
        later = {
            name: v for name in ("lock", "height", "vegetation") if (v := getattr(request, name))
        }
        return digest(
            hashlib.sha256(safetensors.torch.save(unshared(model._weights()))).hexdigest(),
            model._config.to_json(),
            [request.columns, request.units, request.keep],
            [self.predictor.field or request.field, request.confidence],
            *[later] * bool(later),
        )


class Labeller:
    """One process's part in a job."""

    def __init__(self, job: Job, device: Device) -> None:
        self._job, self._predictor = job, job.predictor
        self._predictor.start(device)
        self._stopped = threading.Event()
        self._claims: dict[Path, ExitStack] = {}

    def label(self, files: Sequence[Path], progress: Progress) -> Iterator[Outcome]:
        """One outcome for each of `files`, in order."""
        self._stopped.clear()
        outcomes = (Outcome(file, self._job.plan[file]) for file in files)
        opened = map_ahead(partial(_attempt, self._open), outcomes, 1)
        writing: Future[Outcome] | None = None
        try:
            with ThreadPoolExecutor(1) as writer:
                for number, file in enumerate(files):
                    advance = share_of(progress, number, len(files))
                    advance(0, f"{file}: reading")
                    outcome = _attempt(partial(self._predict, advance), next(opened))
                    if writing:
                        yield writing.result()
                    writing = writer.submit(self._finish, outcome)
                if writing:
                    progress(1, f"{outcome.output or outcome.input}: writing")
                    yield writing.result()
        finally:
            self._stopped.set()
            for claim in list(self._claims.values()):
                claim.close()

    def _open(self, outcome: Outcome) -> None:
        file, output, job, predictor = outcome.input, outcome.output, self._job, self._predictor
        if output is None:
            outcome.opened = predictor.open(file, self._check_stopped)
            return
        if not file.exists():
            raise FileError(file, "no such file or directory")
        outcome.stamp = stamp(file)
        outcome.context = digest(sorted(stamp(f) for f in predictor.around(file) if f.exists()))
        if job.keeps_records and (record := self._finished(outcome, output)):
            outcome.skipped = record
            return

        check = partial(
            check_label_output, file, output, field=predictor.field, extra=predictor.extra
        )
        notes = check(codes=predictor.codes())
        self._claims[file] = claim = ExitStack()
        claim.enter_context(claimed(output))
        if self._stopped.is_set():
            claim.close()
            raise CancelledError
        if output.exists() and not job.overwrite:
            other = ", and not from this model, input and options" * job.keeps_records
            raise FileError(
                output, f"it exists already{other}; choose another name, or --overwrite it"
            )
        outcome.opened = predictor.open(file, self._check_stopped)
        if (codes := predictor.codes(outcome.opened)) != predictor.codes():
            check(codes=codes)
        log_notes(file, notes)

    def _finished(self, outcome: Outcome, output: Path) -> Record | None:
        """The record of an output that needs no redoing."""
        file, record = outcome.input, read_record(output)
        if record is None:
            return None
        doubts = []
        if record.job != self._job.identity(outcome):
            if not self._job.is_by_first_aerial(outcome, record):
                return None
            doubts.append(f"the earlier default model, now named {FIRST_AERIAL}, labelled it")
        if record.context != outcome.context:
            doubts.append("the files around it have changed")
        if record.version != pointcarlo.__version__:
            versions = record.version, pointcarlo.__version__
            doubts.append("pointcarlo {} labelled it, and this is version {}".format(*versions))
        if doubts and self._job.overwrite:
            return None
        log_notes(file, [f"{doubt}; --overwrite redoes it" for doubt in doubts])
        return record

    def _check_stopped(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def _predict(self, progress: Progress, outcome: Outcome) -> None:
        outcome.prediction = self._predictor.predict(outcome.opened, progress)

    def _finish(self, outcome: Outcome) -> Outcome:
        with self._claims.pop(outcome.input, ExitStack()):
            _attempt(self._write, outcome)
        outcome.opened = None
        return outcome

    def _write(self, outcome: Outcome) -> None:
        file, output, prediction = outcome.input, outcome.output, outcome.prediction
        predictor = self._predictor
        if output is None or prediction is None:
            return

        def sign(written: Path) -> None:
            if stamp(file) != outcome.stamp:
                raise FileError(file, "it changed while it was being labelled")
            if self._job.keeps_records:
                job, done = self._job.identity(outcome), outcome.result()
                record = Record(
                    job,
                    outcome.context,
                    stamp(written),
                    done.points,
                    done.labelled,
                    pointcarlo.__version__,
                )
                write_record(output, record)

        notes = write_labels(
            file,
            output,
            prediction.labels,
            field=predictor.field,
            labelled=prediction.labelled,
            codes=predictor.codes(outcome.opened),
            extra=dict(zip(predictor.extra, predictor.extra_values(prediction), strict=True)),
            columns=predictor.request.columns,
            before_rename=sign,
        )
        log_notes(file, notes)


def _attempt(stage: Callable[[Outcome], None], outcome: Outcome) -> Outcome:
    try:
        if not outcome.error and not outcome.skipped:
            stage(outcome)
    except _FILE_ERRORS as error:
        outcome.error = error
    return outcome
