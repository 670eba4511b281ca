"""Writing labelled copies of files, one or many: reading, the network and writing overlap."""

import hashlib
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import pointcarlo
from pointcarlo.device import Device, check_device, describe_device, pick_device
from pointcarlo.io import FileError
from pointcarlo.io.chunks import decoded_once
from pointcarlo.io.labels import check_label_output, write_labels
from pointcarlo.model_file.checksummed import unshared
from pointcarlo.model_file.model import FIRST_AERIAL, Model, first_aerial
from pointcarlo.pipeline.paths import claimed
from pointcarlo.progress import Progress, log, log_notes, share_of
from pointcarlo.records import Record, digest, read_record, stamp, write_record
from pointcarlo.survey.groups import MANY_FILES
from pointcarlo.tasks.prediction import Prediction, Predictor
from pointcarlo.threads import Frontier

_FILE_ERRORS = (ValueError, OSError, ImportError, MemoryError, torch.OutOfMemoryError)
# For small files, whose writing is mostly waiting.
_WRITERS = 4
# Seconds. A file that takes longer to open is large, and is not being skipped.
_PATIENCE = 0.1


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
    codes: Sequence[int] = ()
    prediction: Prediction | None = None
    rows: Frontier = field(default_factory=Frontier)
    """Those of the prediction that are final. Writing follows them."""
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

    def __init__(self, job: Job, device: Device, names_device: bool = False) -> None:
        check_device(device)
        self._names_device = names_device
        self._job, self._predictor, self._device = job, job.predictor, device
        self._stopped, self._has_started = threading.Event(), False
        self._claims: dict[Path, ExitStack] = {}
        if str(device) == "cpu" or not torch.cuda.device_count():
            self.start()

    def start(self) -> None:
        """Readies the device. A GPU takes seconds, so `label` does it while a file is read."""
        if not self._has_started:
            device = pick_device(self._device)
            if self._names_device:
                log.info("device: %s", describe_device(device))
            self._predictor.start(device)
            self._has_started = True

    def _prepare_during(self, opening: Future[Outcome]) -> None:
        self.start()
        if wait([opening], _PATIENCE).not_done:
            with suppress(torch.OutOfMemoryError):  # each file will tell of it
                self._predictor.warm_up()

    def label(
        self, files: Sequence[Path], progress: Progress, is_last: bool = True
    ) -> Iterator[Outcome]:
        """One outcome for each of `files`, in order. Unless it `is_last`, more calls follow."""
        self._stopped.clear()
        reader = ThreadPoolExecutor(1)
        writing: deque[Future[Outcome]] = deque()
        try:
            with ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(_WRITERS) as writers:
                for number, opening in enumerate(self._openings(files, reader)):
                    advance = share_of(progress, number, len(files))
                    advance(0, f"{files[number]}: reading")
                    if number == 0:
                        self._prepare_during(opening)
                    outcome = opening.result()
                    is_small = self._is_small(outcome.input)
                    try:
                        pool = writers if is_small else writer
                        writing.append(pool.submit(self._finish, outcome))
                        _attempt(partial(self._predict, advance), outcome)
                    finally:
                        outcome.rows.end()
                        outcome.opened = None
                    while len(writing) > (_WRITERS if is_small else 1):
                        yield writing.popleft().result()
                if writing:
                    progress(1, f"{outcome.output or outcome.input}: writing")
                    if is_last:  # removing a large store takes as long as the rest of the writing
                        self._predictor.forget()
                while writing:
                    yield writing.popleft().result()
        finally:
            self._stopped.set()
            reader.shutdown(wait=False, cancel_futures=True)
            self._release()

    def _openings(
        self, files: Sequence[Path], reader: ThreadPoolExecutor
    ) -> Iterator[Future[Outcome]]:
        """One file ahead, or all of a group of small ones, which the network then runs beside."""
        openings: deque[Future[Outcome]] = deque()
        batches = groupby(
            files, lambda f: self._predictor.together(f)[0] if self._is_small(f) else f
        )
        for _, batch in batches:
            while len(openings) > 1:
                yield openings.popleft()
            openings += [reader.submit(self._begin, Outcome(f, self._job.plan[f])) for f in batch]
        while openings:
            yield openings.popleft()

    def _is_small(self, file: Path) -> bool:
        return len(self._predictor.together(file)) >= MANY_FILES

    def _release(self) -> None:
        for claim in list(self._claims.values()):
            claim.close()
        self._predictor.close()

    def _begin(self, outcome: Outcome) -> Outcome:
        try:
            return _attempt(self._open, outcome)
        finally:
            if self._stopped.is_set():  # nobody has waited for this thread
                self._release()

    def _open(self, outcome: Outcome) -> None:
        file, output, job, predictor = outcome.input, outcome.output, self._job, self._predictor
        if output is None:
            outcome.opened = predictor.open(file, self._check_stopped)
            return
        if not file.exists():
            raise FileError(file, "no such file or directory")
        outcome.stamp = stamp(file)
        outcome.context = digest(sorted(_stamps(predictor.around(file))))
        if job.keeps_records and (record := self._finished(outcome, output)):
            outcome.skipped = record
            return

        check = partial(
            check_label_output, file, output, field=predictor.field, extra=predictor.extra
        )
        notes = check(codes=predictor.codes())
        self._claims[file] = claim = ExitStack()
        if self._is_small(file):  # claimed when it is written: a lock takes an open file
            self._check_free(output)
        else:
            self._claim(output, claim)
            claim.enter_context(decoded_once(file))
        outcome.opened = predictor.open(file, self._check_stopped)
        outcome.codes = predictor.codes(outcome.opened)
        if outcome.codes != predictor.codes():
            check(codes=outcome.codes)
        log_notes(file, notes)

    def _claim(self, output: Path, claim: ExitStack) -> None:
        claim.enter_context(claimed(output))
        self._check_stopped()
        self._check_free(output)

    def _check_free(self, output: Path) -> None:
        if output.exists() and not self._job.overwrite:
            other = ", and not from this model, input and options" * self._job.keeps_records
            raise FileError(
                output, f"it exists already{other}; choose another name, or --overwrite it"
            )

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
        def on_rows(prediction: Prediction, count: float) -> None:
            if outcome.error:  # it cannot be written, so the rest would be in vain
                raise outcome.error
            outcome.prediction = prediction
            outcome.rows.advance(count)

        on_rows(self._predictor.stream(outcome.opened, progress, on_rows), math.inf)

    def _finish(self, outcome: Outcome) -> Outcome:
        with self._claims.pop(outcome.input, ExitStack()) as claim, suppress(CancelledError):
            outcome.rows.wait_for(1)
            _attempt(partial(self._write, claim), outcome)
        return outcome

    def _write(self, claim: ExitStack, outcome: Outcome) -> None:
        file, output, prediction = outcome.input, outcome.output, outcome.prediction
        predictor = self._predictor
        if output is None or prediction is None:
            return
        if self._is_small(file):
            self._claim(output, claim)

        def sign(written: Path) -> None:
            outcome.rows.wait_for(math.inf)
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
            codes=outcome.codes,
            extra=dict(zip(predictor.extra, predictor.extra_values(prediction), strict=True)),
            columns=predictor.request.columns,
            before_rename=sign,
            wait_for=outcome.rows.wait_for,
        )
        log_notes(file, notes)


def _stamps(files: Sequence[Path]) -> Iterator[list[int]]:
    for file in files:
        with suppress(FileNotFoundError):
            yield stamp(file)


def _attempt(stage: Callable[[Outcome], None], outcome: Outcome) -> Outcome:
    try:
        if not outcome.error and not outcome.skipped:
            stage(outcome)
    except _FILE_ERRORS as error:
        outcome.error = outcome.error or error
    return outcome
