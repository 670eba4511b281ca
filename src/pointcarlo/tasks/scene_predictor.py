"""Applying a model of scenes to the files of a survey."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.device import Device
from pointcarlo.model_file import Model
from pointcarlo.pipeline.runner import Labelled, SceneRunner
from pointcarlo.progress import Progress, log
from pointcarlo.survey.airborne import unlike_airborne
from pointcarlo.survey.files import Site
from pointcarlo.survey.groups import Group, Groups
from pointcarlo.tasks.prediction import OnRows, Prediction, Predictor, Request
from pointcarlo.tasks.scene_task import SceneTask

# Smaller files are judged airborne or not with their group, which takes far less time.
_FEWEST_JUDGED_ALONE = 20_000


class Opened(NamedTuple):
    site: Site
    share: tuple[Group, slice] | None
    """The group that it is labelled with, if any, and its rows there."""


class ScenePredictor(Predictor):
    """`reading` has further arguments of the task's `survey`.

    Attributes:
        hidden: The network does not see points with these labels.
        embeddings: Those of the file that `blocks` last went through, if they are asked for.
    """

    keeps_records = True
    hidden: Sequence[int] = ()
    embeddings: np.ndarray | None = None

    def __init__(
        self,
        task: SceneTask,
        model: Model,
        request: Request,
        entries: Sequence[Entry],
        **reading: Any,
    ) -> None:
        super().__init__(model, request)
        self.task, self.survey = task, task.survey(model._config, request, entries, **reading)
        self._groups = Groups(self.survey, model._config.scenes.cell)

    def decode(self, outputs: Tensor) -> Sequence[Tensor]:
        return self.task.decode(self.model._config, outputs)

    def start(self, device: Device) -> None:
        request = self.request
        self.runner = SceneRunner(
            self.model, device, self.decode, request.tile_size, request.embeddings
        )

    def warm_up(self) -> None:
        self.runner.warm_up()

    def open(self, file: Path, on_chunk: Callable[[], None]) -> Opened:
        site = self.survey.open_alone(file, on_chunk)
        share = self._groups.open(file, site, on_chunk)
        if not share or len(site.own) >= _FEWEST_JUDGED_ALONE:
            self._judge(site)
        elif not share[0].is_judged:
            share[0].is_judged = True
            self._judge(share[0].site)
        return Opened(site if share else self.survey.with_neighbours(file, site, on_chunk), share)

    def forget(self) -> None:
        self.survey.forget()

    def close(self) -> None:
        self._groups.close()

    def _judge(self, site: Site) -> None:
        if self.model._is_aerial and (doubt := unlike_airborne(site.own)):
            log.warning("%s: aerial is made for airborne surveys, and %s", site.file.name, doubt)

    def around(self, file: Path) -> Sequence[Path]:
        return self.survey.around(file)

    def together(self, file: Path) -> Sequence[Path]:
        return self._groups.files_with(file)

    def predict(self, opened: Opened, progress: Progress) -> Prediction:
        return self.stream(opened, progress, _unheard)

    def stream(self, opened: Opened, progress: Progress, on_rows: OnRows) -> Prediction:
        site, share = opened
        if share is None:
            return self.label(site, progress, on_rows)
        group, rows = share
        if not group.is_labelled:
            group.is_labelled = True
            # One file may be at fault. Labelled alone, that one fails and the others do not.
            with suppress(ValueError, MemoryError, torch.OutOfMemoryError):
                group.result = self.label(group.site, progress, _unheard)
        if group.result is None:
            return self.label(site._replace(around=group.around(rows)), progress, on_rows)
        arrays = {name: array for name, array in vars(group.result).items() if array is not None}
        return Prediction(**{name: array[rows] for name, array in arrays.items()})

    @abstractmethod
    def label(self, site: Site, progress: Progress, on_rows: OnRows) -> Prediction: ...

    def blocks(self, site: Site, progress: Progress) -> Iterator[Labelled]:
        kept = np.zeros((site.file.count, 0), np.float32)
        for block in self.runner.blocks(site, progress, self.hidden):
            if self.request.embeddings and (found := block.results.pop()).size:
                kept = kept if kept.size else np.zeros((len(kept), found.shape[1]), np.float32)
                kept[block.records["row"]] = found
            yield block
        self.embeddings = kept if self.request.embeddings else None


def _unheard(prediction: Prediction, rows: int) -> None:
    pass
