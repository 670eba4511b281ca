"""The one loop: each file's blocks go through the steps, and then to the outputs.

Five things overlap, each on threads of its own: reading the next file and the next blocks, the
steps on the device, the steps on the host, the second pass of the file before, and writing. A GPU
is fed by the caller's thread. On the CPU, several blocks go through the network side by side.

A job without steps needs no device. It never imports torch, which can take longer than its work.
"""

from __future__ import annotations

import copy
import math
import operator
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pointcarlo.memory import memory_errors
from pointcarlo.pipeline.job import Job
from pointcarlo.pipeline.outputs.base import Sink
from pointcarlo.pipeline.steps.base import Step, WholeFileStep
from pointcarlo.pipeline.steps.surroundings import cells_near
from pointcarlo.pipeline.workers import count_workers, network_cores, side_by_side
from pointcarlo.progress import Progress, log, share_of, silent
from pointcarlo.survey.site import ADJACENT_ROW, Block, Blocks, Site, Wanted
from pointcarlo.survey.sites import MANY_FILES, Sites
from pointcarlo.tasks import SCENES
from pointcarlo.threads import Crew, Frontier, for_each, map_ahead, usable_cores

if TYPE_CHECKING:
    from pointcarlo.device import Device
    from pointcarlo.survey.blocks import ReadBlock

Result = TypeVar("Result")
SinkType = TypeVar("SinkType", bound=Sink)
Columns = dict[str, np.ndarray]

# Each holds a block in memory. This many keep ahead of the network.
_BLOCK_READERS = {"cpu": 1, "cuda": 3}
# These are for small files, whose writing is mostly waiting.
_WRITERS = 4
# In seconds. A file that takes longer to open is large, and is not being skipped.
_PATIENCE = 0.1
_WARM_UP_POINTS = {"cpu": 2_000, "cuda": 50_000}
# The steps on the host take at most this many points at a time, and this much memory for each.
_PART_POINTS, _BYTES_ON_HOST = 1 << 20, 250
# The columns that come from the store.
_STORED = {"row", "file_label", "is_hidden", "fields"}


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


class _Counter:
    """Tells how many of a site's points the network has done."""

    def __init__(self, site: Any, progress: Progress) -> None:
        self._name, self._total, self._progress, self._done = site.name, len(site.own), progress, 0
        self.add(0)

    def add(self, count: int) -> None:
        total = self._total
        done = self._done = min(self._done + count, total)
        self._progress(done / total if total else 1, f"{self._name}: {done:,} of {total:,} points")

    def reach(self, done: int) -> None:
        if done > self._done:
            self.add(done - self._done)


def _ended(writing: Future[Outcome]) -> Outcome:
    outcome = writing.result()
    if outcome.feeding:
        outcome.feeding.result()  # this raises an error that is not the file's own
    return outcome


def _in_parts(blocks: Iterable[Block]) -> Iterator[Block]:
    """Splits the blocks, since a GPU's are too large to keep the host's cores evenly busy."""
    return (part for block in blocks for part in block.split(_PART_POINTS))


def _host_workers() -> int:
    return count_workers(usable_cores(), _PART_POINTS * _BYTES_ON_HOST)


def _map_on_host(function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    return map_ahead(Crew(usable_cores()).member(function), items, _host_workers())


class Loop:
    """One process's part in a job."""

    def __init__(self, job: Job, files: Sites, device: Device, names_device: bool = False) -> None:
        self._job, self._files, self._names_device = job, files, names_device
        self._wanted_device, self._has_started = device, not job.steps
        self._block_readers = 1
        self._stopped, self._open_files = threading.Event(), set[Outcome]()
        self._first_pass = [*takewhile(lambda s: not isinstance(s, WholeFileStep), job.steps)]
        self._has_two_passes = len(self._first_pass) < len(job.steps)
        self._feeding: Future[None] | None = None
        self._uses_device = any(type(step).on_device is not Step.on_device for step in job.steps)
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
        self._block_readers = _BLOCK_READERS[self._device.type]
        if self._names_device:
            log.info("device: %s", describe_device(self._device))
        for step in self._job.steps:
            step.start(self._job.plan, self._device)
        self._files.start(self._job.plan.tiling, self._device)
        self._has_started = True

    def run(
        self, files: Sequence[Path], progress: Progress = silent, is_last: bool = True
    ) -> Iterator[Outcome]:
        """Yields one outcome for each file, in order. Unless it `is_last`, more calls follow."""
        self._stopped.clear()
        reader, feeder, writer, writers = map(ThreadPoolExecutor, (1, 1, 1, _WRITERS))
        writing: deque[Future[Outcome]] = deque()
        try:
            for number, opening in enumerate(self._openings(files, reader)):
                advance = share_of(progress, number, len(files))
                advance(0, f"{files[number]}: reading")
                if number == 0:
                    self._warm_up_during(opening)
                outcome = opening.result()
                is_small = self._is_small(outcome.file)
                writing.append((writers if is_small else writer).submit(self._finish, outcome))
                # With two passes, the device is free for the next file after the first.
                is_alone = len(self._files.together(outcome.file)) == 1
                goes_on = self._has_two_passes and is_alone and number + 1 < len(files)
                self._label(outcome, advance, feeder if goes_on else None)
                while len(writing) > (_WRITERS if is_small else 1):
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

    # A file's way through the threads.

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

    def _label(
        self, outcome: Outcome, progress: Progress, feeder: ThreadPoolExecutor | None
    ) -> None:
        """Takes the file through the steps. A `feeder` gets the work that follows a first pass."""

        def label(outcome: Outcome) -> None:
            blocks = self._files.process(outcome.site, partial(self._process, progress))
            if feeder:
                outcome.feeding = self._feeding = feeder.submit(self._feed_outputs, outcome, blocks)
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
            if not self._has_two_passes:  # on this thread, it does not hold up the device
                self._on_host(block)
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

    # A site's blocks on their way through the steps.

    def _process(self, progress: Progress, site: Any) -> Blocks:
        """Runs the first of two passes at once. The last pass runs as the blocks are drawn."""
        later = [*map(copy.copy, self._job.steps[len(self._first_pass) :])]
        for step in (*self._first_pass, *later):
            step.begin(site)
        counter = _Counter(site, progress)
        if not later:
            return self._through_device(self._files.blocks(site, None, self._uses_device), counter)
        wanted, waiting = self._gather_site(site, later, counter)
        if self._feeding:  # the steps of a second pass share the plan
            wait([self._feeding])
        return self._second_pass(self._files.blocks(site, wanted, False), later, waiting)

    def _gather_site(
        self, site: Site, steps: Sequence[Step], counter: _Counter
    ) -> tuple[Wanted, deque[Columns]]:
        """Returns the cells of the first pass, and the new columns of each of its blocks."""
        gatherers = [step for step in steps if isinstance(step, WholeFileStep)]
        # Adjacent files' cells are labelled here too, so that no file waits for another. Those
        # next to the file go with its blocks, which spares them a margin of their own.
        own = site.own.cell_counts()[0]
        wanted = [np.ones(len(own), bool)]
        wanted += [cells_near(own, scene.cell_counts()[0]) for scene in site.around]
        waiting = self._gather(self._files.blocks(site, wanted, True), gatherers, counter)
        further = [
            np.any([step.wanted_from(scene) for step in gatherers], axis=0) & ~is_done
            for scene, is_done in zip(site.around, wanted[1:], strict=True)
        ]
        if any(mask.any() for mask in further):
            reads = self._files.blocks(site, [~wanted[0], *further], True)
            self._gather(reads, gatherers, _Counter(site, silent))
        return wanted, waiting

    def _gather(
        self, reads: Iterable[ReadBlock], steps: Sequence[WholeFileStep], counter: _Counter
    ) -> deque[Columns]:
        """Returns the blocks' new columns. Only those wait in memory: the points are read again."""
        waiting: deque[Columns] = deque()

        def summarize(block: Block) -> tuple[Columns, list[Any]]:
            self._on_host(block)
            summaries = [step.summarize(block) for step in steps]
            return {name: block[name] for name in block.columns.keys() - _STORED}, summaries

        def keep(item: tuple[Columns, list[Any]]) -> None:
            for step, summary in zip(steps, item[1], strict=True):
                step.gather(summary)
            waiting.append(item[0])

        with closing(self._through_device(reads, counter)) as blocks:
            for_each(keep, _map_on_host(summarize, _in_parts(blocks)))
        return waiting

    def _second_pass(
        self, reads: Iterable[ReadBlock], steps: Sequence[Step], waiting: deque[Columns]
    ) -> Blocks:
        def finish(item: tuple[Block, Columns]) -> Block:
            block, columns = item
            block.columns |= columns
            if not (is_own := block["row"] != ADJACENT_ROW).all():
                block = block.take(np.flatnonzero(is_own))
            for step in steps if block.own else ():
                step.on_host(block)
            return block

        for step in steps:
            if isinstance(step, WholeFileStep):
                step.solve()
        again = _in_parts(map_ahead(lambda read: read()[0], reads, math.ceil(_host_workers() / 3)))
        blocks = _map_on_host(finish, ((part, waiting.popleft()) for part in again))
        yield from (block for block in blocks if block.own)
        self._job.plan.ground = None

    def _on_host(self, block: Block) -> Block:
        for step in self._first_pass:
            step.on_host(block)
        return block

    def _through_device(self, reads: Iterable[ReadBlock], counter: _Counter) -> Blocks:
        """Yields the blocks on the host, with the columns that the steps on the device give."""

        def on_device(block: Block, with_margin: Block | None, reports: bool = False) -> Block:
            if with_margin:
                if reports:
                    with_margin.report = counter.add
                self._run_on_device(with_margin, block)
            return block

        workers = 1
        if block_bytes := self._job.plan.block_bytes:
            reads = list(reads)
            workers = min(len(reads), count_workers(network_cores(), block_bytes))
        blocks: Blocks
        if workers > 1:
            blocks = side_by_side(lambda read: on_device(*read()), reads, workers)
        else:
            pairs = map_ahead(operator.call, reads, self._block_readers)
            blocks = (on_device(*pair, reports=True) for pair in pairs)
        done = 0
        with closing(blocks):
            for block in blocks:
                done += int(np.count_nonzero(block["row"] != ADJACENT_ROW))
                counter.reach(done)
                yield block

    def _run_on_device(self, with_margin: Block, block: Block) -> None:
        """Copies the columns that are needed to `block`, with zeros for its hidden points."""
        import torch

        with torch.no_grad():
            for step in self._job.steps:
                step.on_device(with_margin)
        block.whole |= with_margin.whole
        for name in self._job.plan.needed & (with_margin.columns.keys() - _STORED):
            column = torch.as_tensor(with_margin[name][: with_margin.own]).detach()
            found = column.contiguous().cpu().numpy()
            if hidden := block.own - len(found):
                found = np.r_[found, np.zeros_like(found, shape=(hidden, *found.shape[1:]))]
            block[name] = found

    def _warm_up_during(self, opening: Future[Outcome]) -> None:
        """Warms up the kernels while the first file is read."""
        self.start()
        if not self._uses_device or wait([opening], _PATIENCE).done:
            return
        import torch

        from pointcarlo.models import UNet

        plan, device = self._job.plan, self._device
        if SCENES in plan.task.scopes and type(plan.model.network) is UNet:
            sides = plan.tiling.spacing * np.array([100, 100, 2])
            points = np.random.default_rng(0).random((_WARM_UP_POINTS[device.type], 3)) * sides
            fields = torch.zeros(len(points), len(plan.reading.fields), dtype=torch.float32)
            with suppress(torch.OutOfMemoryError):  # each file will report it
                columns = {"fields": fields.to(device)}
                sample = Block(torch.from_numpy(points).to(device), columns, len(points))
                self._run_on_device(sample, Block(points, {}, len(points)))
