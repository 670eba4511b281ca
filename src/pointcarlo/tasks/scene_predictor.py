"""Applying a model of scenes to the files of a survey."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pointcarlo._device import Device
from pointcarlo._progress import Progress, log
from pointcarlo.checkpoint import Model
from pointcarlo.datasets.entry import Entry
from pointcarlo.scenes.airborne import unlike_airborne
from pointcarlo.scenes.runner import SceneRunner
from pointcarlo.scenes.survey import Site
from pointcarlo.tasks.prediction import Predictor, Request
from pointcarlo.tasks.scene_task import SceneTask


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

    def decode(self, outputs: Tensor) -> Sequence[Tensor]:
        return self.task.decode(self.model._config, outputs)

    def start(self, device: Device) -> None:
        request = self.request
        self.runner = SceneRunner(
            self.model, device, self.decode, request.tile_size, request.embeddings
        )

    def open(self, file: Path, on_chunk: Callable[[], None]) -> Site:
        site = self.survey.open(file, on_chunk)
        if self.model._is_aerial and (doubt := unlike_airborne(site.own)):
            log.warning("%s: aerial is made for airborne surveys, and %s", site.file.name, doubt)
        return site

    def around(self, file: Path) -> Sequence[Path]:
        return self.survey.around(file)

    def blocks(
        self, site: Site, progress: Progress
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        kept = np.zeros((site.file.count, 0), np.float32)
        for records, results in self.runner.blocks(site, progress, self.hidden):
            if self.request.embeddings and (found := results.pop()).size:
                kept = kept if kept.size else np.zeros((len(kept), found.shape[1]), np.float32)
                kept[records["row"]] = found
            yield records, results
        self.embeddings = kept if self.request.embeddings else None
