"""The one loop: each file is read, its blocks go through the steps, and the outputs get them.

Five things overlap, each on threads of its own: reading the next file and the next blocks, the
steps on the device, the steps on the host, the second passes of earlier files, and writing. A GPU
is fed by the caller's thread. On the CPU, several blocks go through the network side by side.

A job without steps needs no device. It never imports torch, which can take longer than its work.
"""

from __future__ import annotations

import math
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pointcarlo.memory import memory_errors
from pointcarlo.pipeline.job import Job
from pointcarlo.pipeline.outputs.base import Sink
from pointcarlo.pipeline.passes import Passes
from pointcarlo.progress import Progress, log, share_of, silent
from pointcarlo.survey.site import Block, Blocks
from pointcarlo.survey.sites import MANY_FILES, Sites
from pointcarlo.threads import Frontier, for_each

if TYPE_CHECKING:
    from pointcarlo.device import Device

SinkType = TypeVar("SinkType", bound=Sink)

# These are for small files, whose writing is mostly waiting.
_WRITERS = 4
# Much of a second pass cannot keep many cores busy, so a GPU may get this many files ahead. Their
# results wait in memory, so that is only as far as they hold about this many points together.
_SECOND_PASSES, _WAITING_POINTS = 3, 100_000_000
# In seconds. A file that takes longer to open is large, and is not being skipped.
_PATIENCE = 0.1
# While a smaller file is read, the CPU has no core to spare for warming up.
_LARGE_BYTES = 1 << 23


def file_errors() -> tuple[type[Exception], ...]:
    """Returns the errors that fail one file, and not the whole job."""
    return ValueError, OSError, ImportError, MemoryError, *_gpu_errors()


def _gpu_errors() -> tuple[type[Exception], ...]:
    return (torch.OutOfMemoryError,) if (torch := sys.modules.get("torch")) else ()


@dataclass(eq=False)
class Outcome:
    """One file on its way through the loop. It has ended once it is skipped or has an error."""

    file: Path
    sinks: list[Sink] = field(default_factory=list)
    site: Any = None
    rows: Frontier = field(default_factory=Frontier)
    """How many of the file's first rows the sinks have been given."""
    error: BaseException | None = None
    feeding: Future[None] | None = None
    """Its second pass, if that runs while the next file is in its first."""

    @property
    def is_skipped(self) -> bool:
        return any(sink.is_done for sink in self.sinks)

    def sink(self, kind: type[SinkType]) -> SinkType:
        return next(sink for sink in self.sinks if type(sink) is kind)

    def attempt(self, stage: Callable[[Outcome], None]) -> None:
        try:
            if not self.error and not self.is_skipped:
                with memory_errors():
                    stage(self)
        except file_errors() as error:
            # Its frames would hold on to the memory that the next file needs.
            traceback.clear_frames(error.__traceback__)
            self.error = self.error or error

    def close(self) -> None:
        for sink in self.sinks:
            sink.close()


def describe_failure(file: Path, error: BaseException) -> str:
    """Returns one line that names the file and the cause."""
    cause = str(error) or type(error).__name__
    if isinstance(error, _gpu_errors()):
        cause = "the GPU is out of memory; choose a smaller --tile-size"
    elif isinstance(error, MemoryError):
        cause = f"there is not enough memory for it ({cause}); choose a smaller --tile-size"
    return cause if str(file) in cause else f"{file}: {cause}"


def _files_ahead(outcome: Outcome) -> int:
    """Returns how many files like this one may still be unwritten when the next one begins."""
    points = outcome.site.count if outcome.site else 0
    return max(1, min(_SECOND_PASSES, _WAITING_POINTS // max(points, 1)))


def _ended(writing: Future[Outcome]) -> Outcome:
    outcome = writing.result()
    if outcome.feeding:
        outcome.feeding.result()  # this raises an error that is not the file's own
    return outcome


class Loop:
    """One process's part in a job."""

    def __init__(self, job: Job, files: Sites, device: Device, names_device: bool = False) -> None:
        self._job, self._files, self._names_device = job, files, names_device
        self._wanted_device, self._has_started = device, not job.steps
        self._stopped, self._open_files = threading.Event(), set[Outcome]()
        self._passes = Passes(job, files, self._stopped)
        if job.steps:
            import torch

            from pointcarlo.device import check_device

            check_device(device)
            if str(device) == "cpu" or not torch.cuda.device_count():
                self.start()

    def start(self) -> None:
        """Readies the device. A GPU takes seconds, so `run` does this while a file is read."""
        if self._has_started:
            return
        from pointcarlo.device import describe_device, pick_device

        self._device = pick_device(self._wanted_device)
        if self._names_device:
            log.info("device: %s", describe_device(self._device))
        self._passes.start(self._device)
        self._has_started = True

    def run(
        self, files: Sequence[Path], progress: Progress = silent, is_last: bool = True
    ) -> Iterator[Outcome]:
        """Yields one outcome for each file, in order. Unless it `is_last`, more calls follow."""
        self._stopped.clear()
        if not self._has_started:  # loading them would take far longer beside the GPU's start
            from pointcarlo.kernels.caching import preload

            preload("pointcarlo.survey")
        reader, feeder, writer, writers = map(ThreadPoolExecutor, (1, _SECOND_PASSES, 1, _WRITERS))
        writing: deque[Future[Outcome]] = deque()
        try:
            for number, opening in enumerate(self._openings(files, reader)):
                advance = share_of(progress, number, len(files))
                advance(0, f"{files[number]}: reading")
                if number == 0:
                    self._warm_up_during(opening, files[0])
                outcome = opening.result()
                is_small = self._is_small(outcome.file)
                writing.append((writers if is_small else writer).submit(self._finish, outcome))
                # With two passes, the device is free for the next file after the first.
                is_alone = len(self._files.together(outcome.file)) == 1
                goes_on = self._passes.are_two and is_alone and number + 1 < len(files)
                most = _WRITERS if is_small else _files_ahead(outcome) if goes_on else 1
                self._label(outcome, advance, feeder if goes_on else None)
                while len(writing) > most or (writing and writing[0].done()):
                    yield _ended(writing.popleft())
            if is_last:  # removing a large store takes as long as the rest of the writing
                self._files.forget()
            while writing:
                yield _ended(writing.popleft())
        finally:
            self._stopped.set()
            reader.shutdown(wait=False, cancel_futures=True)
            for outcome in list(self._open_files):
                outcome.rows.end()
            for pool in (feeder, writer, writers):
                pool.shutdown()
            self._release()

    def _openings(
        self, files: Sequence[Path], reader: ThreadPoolExecutor
    ) -> Iterator[Future[Outcome]]:
        """Keeps one file ahead, or a whole group of small ones."""
        openings: deque[Future[Outcome]] = deque()
        together = self._files.together
        for _, batch in groupby(files, lambda f: together(f)[0] if self._is_small(f) else f):
            while len(openings) > 1:
                yield openings.popleft()
            openings += [reader.submit(self._open, Outcome(file)) for file in batch]
        while openings:
            yield openings.popleft()

    def _is_small(self, file: Path) -> bool:
        return len(self._files.together(file)) >= MANY_FILES

    def _open(self, outcome: Outcome) -> Outcome:
        self._open_files.add(outcome)
        try:
            outcome.attempt(self._read)
            return outcome
        finally:
            if self._stopped.is_set():  # nobody has waited for this thread
                outcome.close()
                self._release()

    def _read(self, outcome: Outcome) -> None:
        for output in self._job.outputs:
            outcome.sinks.append(output.open(outcome.file, self._job.plan, self._files))
        if not outcome.is_skipped:
            outcome.site = self._files.open(outcome.file, self._stopped)
            for sink in outcome.sinks:
                sink.begin(outcome.site)
            if self._job.steps and self._has_started:
                self._files.prepare(outcome.site)

    def _label(
        self, outcome: Outcome, progress: Progress, feeder: ThreadPoolExecutor | None
    ) -> None:
        """Takes the file through the steps, and gives its blocks to the outputs.

        With a `feeder`, this returns after the first pass, and the rest runs on that thread.
        """

        def label(outcome: Outcome) -> None:
            blocks = self._files.process(outcome.site, partial(self._passes.process, progress))
            if feeder:
                outcome.feeding = feeder.submit(self._feed_outputs, outcome, blocks)
            else:
                self._feed_outputs(outcome, blocks)

        outcome.attempt(label)
        outcome.site = None
        if not outcome.feeding:
            outcome.rows.end()

    def _feed_outputs(self, outcome: Outcome, blocks: Blocks) -> None:
        def add(block: Block) -> None:
            if outcome.error:  # it cannot be written, so the rest would be in vain
                raise outcome.error
            if self._stopped.is_set():
                raise CancelledError
            if not self._passes.are_two:  # on this thread, it does not hold up the device
                self._passes.on_host(block)
            for sink in outcome.sinks:
                sink.add(block)
            outcome.rows.advance(block.finished)

        def feed(outcome: Outcome) -> None:
            with closing(blocks):
                for_each(add, blocks)
            outcome.rows.advance(math.inf)

        try:
            outcome.attempt(feed)
        finally:
            outcome.rows.end()

    def _finish(self, outcome: Outcome) -> Outcome:
        def finish(outcome: Outcome) -> None:
            for sink in outcome.sinks:
                sink.finish(outcome.rows.wait_for)

        try:
            with suppress(CancelledError):
                outcome.rows.wait_for(1)
                outcome.attempt(finish)
        finally:
            outcome.close()
            self._open_files.discard(outcome)
        return outcome

    def _release(self) -> None:
        for outcome in list(self._open_files):
            outcome.close()
        self._open_files.clear()
        self._files.close()

    def _warm_up_during(self, opening: Future[Outcome], file: Path) -> None:
        """Warms up the kernels while the first file is read."""
        deadline = time.monotonic() + _PATIENCE
        self.start()
        if not self._job.steps or wait([opening], max(0, deadline - time.monotonic())).done:
            return
        if self._device.type != "cpu" or (file.is_file() and file.stat().st_size > _LARGE_BYTES):
            self._passes.warm_up(self._device)
