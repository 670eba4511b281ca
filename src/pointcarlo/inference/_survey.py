"""Labelling many files as one survey: reading, the network and writing overlap."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import safetensors.torch
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.inference._adjacent import Adjacency
from pointcarlo.inference._ahead import map_ahead
from pointcarlo.inference._blocks import Labels, label_store
from pointcarlo.inference._device import Device
from pointcarlo.inference._receipts import Receipt, digest, read_receipt, stamp, write_receipt
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.inference._store import NoRoomError, Reading, Store
from pointcarlo.io import FileError
from pointcarlo.io._atomic import discard_leftovers
from pointcarlo.io._labels import check_label_output, write_labels

_FILE_ERRORS = (ValueError, OSError, ImportError, MemoryError)
# Files that were read for one neighbour stay in the temporary folder for the next, up to these.
_SPARE_STORES, _SPARE_BYTES = 64, 4 << 30

_log = logging.getLogger("pointcarlo")
Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What became of one file.

    Attributes:
        labelled: How many of its `points` have a finite position, and so a label.
        skipped: Whether an earlier run had finished it.
        error: Why this run wrote no `output`, or None.
    """

    input: Path
    output: Path
    points: int = 0
    labelled: int = 0
    skipped: bool = False
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The whole job. `plan` maps every file to its output, also those that others will label."""

    model: Model
    reading: Reading
    plan: Mapping[Path, Path]
    adjacency: Adjacency
    field: str
    confidence: str | None
    tile_size: float | None
    overwrite: bool

    def failure(self, file: Path, cause: str) -> FileResult:
        error = cause if str(file) in cause else f"{file}: {cause}"
        return FileResult(input=file, output=self.plan[file], error=error)

    def digest_of_settings(self) -> str:
        state = self.model.network.state_dict()
        weights = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        return digest(
            hashlib.sha256(safetensors.torch.save(weights)).hexdigest(),
            self.reading.description.to_json(),
            [self.reading.columns, self.reading.units, self.reading.keep],
            [self.field, self.confidence],
        )


class _Job(NamedTuple):
    input: Path
    stamp: list[int]
    context: str
    own: Store
    around: list[Store]


class Labeller:
    """One process's part in a survey: the model on its device, and the files it read lately."""

    def __init__(self, survey: Survey, device: Device) -> None:
        self._survey = survey
        self._segmenter = Segmenter(survey.model, device, survey.tile_size)
        self._settings = survey.digest_of_settings()
        self._stores: dict[tuple[object, ...], Store] = {}
        self._stopped = threading.Event()

    def label(self, files: Sequence[Path], progress: Progress | None) -> Iterator[FileResult]:
        """One result for each of `files`, in order."""
        report = progress or (lambda fraction, text: None)
        jobs = map_ahead(lambda file: self._attempt(file, partial(self._prepare, file)), files, 1)
        writing: Future[FileResult] | None = None
        self._stopped.clear()
        with ThreadPoolExecutor(1) as writer:
            try:
                for number, file in enumerate(files):

                    def advance(fraction: float, text: str, before: int = number) -> None:
                        report((before + fraction) / len(files), text)

                    advance(0, f"{file}: reading")
                    finish = self._run(next(jobs), advance)
                    if writing:
                        yield writing.result()
                    writing = writer.submit(self._attempt, file, finish)
                if writing:
                    report(1, f"{self._survey.plan[files[-1]]}: writing")
                    yield writing.result()
            finally:
                self._stopped.set()

    def _attempt(self, file: Path, work: Callable[[], Result]) -> Result | FileResult:
        try:
            return work()
        except torch.OutOfMemoryError:
            cause = "the GPU is out of memory; choose a smaller --tile-size"
        except _FILE_ERRORS as error:
            cause = str(error) or type(error).__name__
        return self._survey.failure(file, cause)

    def _prepare(self, file: Path) -> _Job | FileResult:
        survey = self._survey
        output, before = survey.plan[file], stamp(file)
        context = digest(sorted(stamp(f) for f in survey.adjacency.around(file) if f.exists()))
        receipt = read_receipt(output)
        if receipt and receipt.job == digest(self._settings, file.name, before):
            if receipt.context != context and not survey.overwrite:
                _log.info("%s: the files around it have changed; --overwrite redoes it", file)
            if receipt.context == context or not survey.overwrite:
                points, labelled = receipt.points, receipt.labelled
                return FileResult(
                    input=file, output=output, points=points, labelled=labelled, skipped=True
                )

        check = partial(
            check_label_output, file, output, field=survey.field, confidence=survey.confidence
        )
        notes = check(codes=survey.model.classes)
        if output.exists() and not survey.overwrite:
            raise FileError(
                output,
                "it exists already, and not from this model, input and options; "
                "choose another name, or --overwrite it",
            )
        output.parent.mkdir(parents=True, exist_ok=True)
        discard_leftovers(output)
        own = self._store(file)
        if own.kept_codes:
            check(codes=own.kept_codes)
        for note in (*own.notes, *notes):
            _log.info("%s: %s", file, note)
        around = []
        for other in survey.adjacency.around(file, own.box):
            try:
                around.append(self._store(other))
            except NoRoomError:
                raise
            except (FileError, FileNotFoundError) as error:
                _log.info("%s: takes no margin from %s", file, error)
        self._drop_spare_stores(in_use=1 + len(around))
        return _Job(file, before, context, own, around)

    def _store(self, file: Path) -> Store:
        key = (file, *stamp(file))
        store = self._stores.pop(key, None) or Store(
            file, self._survey.reading, self._check_stopped
        )
        self._stores[key] = store
        return store

    def _check_stopped(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def _drop_spare_stores(self, in_use: int) -> None:
        size = 0
        for age, key in enumerate(reversed(list(self._stores)[:-in_use])):
            size += self._stores[key].size
            if age >= _SPARE_STORES or size > _SPARE_BYTES:
                del self._stores[key]

    def _run(self, job: _Job | FileResult, progress: Progress) -> Callable[[], FileResult]:
        """Runs the network, and returns what is left to do."""
        if isinstance(job, FileResult):
            return lambda: job
        label = partial(label_store, self._segmenter, job.own, job.around, progress=progress)
        with_confidence = self._survey.confidence is not None
        labels = self._attempt(job.input, lambda: label(with_confidence=with_confidence))
        if isinstance(labels, FileResult):
            return lambda: labels
        return partial(self._write, job, labels)

    def _write(self, job: _Job, labels: Labels) -> FileResult:
        survey, file = self._survey, job.input
        output = survey.plan[file]
        points, labelled = len(labels.codes), int(labels.labelled.sum())

        def sign(written: Path) -> None:
            if stamp(file) != job.stamp:
                raise FileError(file, "it changed while it was being labelled")
            identity = digest(self._settings, file.name, job.stamp)
            write_receipt(output, Receipt(identity, job.context, stamp(written), points, labelled))

        notes = write_labels(
            file,
            output,
            labels.codes,
            field=survey.field,
            labelled=labels.labelled,
            codes=[*survey.model.classes, *job.own.kept_codes],
            confidence=labels.named_confidence(survey.confidence),
            columns=survey.reading.columns,
            before_rename=sign,
        )
        for note in notes:
            _log.info("%s: %s", file, note)
        return FileResult(input=file, output=output, points=points, labelled=labelled)
