"""A site's blocks on their way through the steps, in one pass or in two.

There are two if a step must see the whole site before it can act. The first then takes the blocks
through the device, and the second runs on the host alone.
"""

from __future__ import annotations

import copy
import math
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pointcarlo.pipeline.job import Job
from pointcarlo.pipeline.steps.base import Step, WholeFileStep
from pointcarlo.pipeline.steps.surroundings import cells_near
from pointcarlo.pipeline.workers import count_workers, network_cores, side_by_side
from pointcarlo.progress import Progress, silent
from pointcarlo.survey.site import ADJACENT_ROW, Block, Blocks, Site, Wanted
from pointcarlo.survey.sites import Sites
from pointcarlo.tasks import SCENES
from pointcarlo.threads import Crew, allowed_cores, for_each, map_ahead

if TYPE_CHECKING:
    import torch

    from pointcarlo.survey.blocks import ReadBlock

Result = TypeVar("Result")
Columns = dict[str, np.ndarray]

# Each holds a block in memory. This many keep ahead of the network.
_BLOCK_READERS = {"cpu": 1, "cuda": 3}
_WARM_UP_POINTS = {"cpu": 2_000, "cuda": 50_000}
# The steps on the host take at most this many points at a time, and this much memory for each.
_PART_POINTS, _BYTES_ON_HOST = 1 << 20, 250
# The columns that come from the store.
_STORED = {"row", "file_label", "is_hidden", "fields"}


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


def _in_parts(blocks: Iterable[Block]) -> Iterator[Block]:
    """Splits the blocks, since a GPU's are too large to keep the host's cores evenly busy."""
    return (part for block in blocks for part in block.split(_PART_POINTS))


def _host_workers() -> int:
    return count_workers(allowed_cores(), _PART_POINTS * _BYTES_ON_HOST)


def _map_on_host(function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    return map_ahead(Crew(allowed_cores()).member(function), items, _host_workers())


class Passes:
    """Runs a job's steps on each site. `are_two` says whether that takes two passes."""

    def __init__(self, job: Job, files: Sites, stopped: threading.Event) -> None:
        self._job, self._files, self._stopped, self._block_readers = job, files, stopped, 1
        self._first_pass = [*takewhile(lambda s: not isinstance(s, WholeFileStep), job.steps)]
        self._uses_device = any(type(step).on_device is not Step.on_device for step in job.steps)
        self.are_two = len(self._first_pass) < len(job.steps)

    def start(self, device: torch.device) -> None:
        self._block_readers = _BLOCK_READERS[device.type]
        for step in self._job.steps:
            step.start(self._job.plan, device)
        self._files.start(self._job.plan.tiling, device)

    def warm_up(self, device: torch.device) -> None:
        """Loads the kernels, by giving a U-Net a few random points, and then the terrain's."""
        import torch

        from pointcarlo.kernels.caching import preload
        from pointcarlo.models import UNet

        plan = self._job.plan
        is_plain = plan.block_bytes if device.type == "cpu" else type(plan.model.network) is UNet
        if SCENES in plan.task.scopes and is_plain:
            sides = plan.tiling.spacing * np.array([100, 100, 2])
            points = np.random.default_rng(0).random((_WARM_UP_POINTS[device.type], 3)) * sides
            fields = torch.zeros(len(points), len(plan.reading.fields), dtype=torch.float32)
            with suppress(ValueError, torch.OutOfMemoryError):  # each file will report it
                columns = {"fields": fields.to(device)}
                sample = Block(torch.from_numpy(points).to(device), columns, len(points))
                self._run_on_device(sample, Block(points, {}, len(points)))
        preload("pointcarlo.terrain")

    def on_host(self, block: Block) -> None:
        """Calls `on_host` of each step that belongs to the first pass."""
        for step in self._first_pass:
            step.on_host(block)

    def process(self, progress: Progress, site: Any) -> Blocks:
        """Returns a generator of the site's finished blocks.

        If there are two passes, the first is complete when this returns, and the generator runs the
        second. With one pass, the generator runs it, and the caller gives each block to `on_host`.
        """
        plan = copy.copy(self._job.plan)
        later = [step.for_one_site(plan) for step in self._job.steps[len(self._first_pass) :]]
        for step in (*self._first_pass, *later):
            step.begin(site)
        counter = _Counter(site, progress)
        if not later:
            return self._through_device(self._files.blocks(site, None, self._uses_device), counter)
        wanted, waiting = self._gather_site(site, later, counter)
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
            self.on_host(block)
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

        # One step at a time is the quickest: side by side, their squares wait for the GIL.
        for step in steps:
            if isinstance(step, WholeFileStep):
                Crew(allowed_cores(), self._stopped).member(step.solve)()
        again = _in_parts(map_ahead(lambda read: read()[0], reads, math.ceil(_host_workers() / 3)))
        blocks = _map_on_host(finish, ((part, waiting.popleft()) for part in again))
        yield from (block for block in blocks if block.own)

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
