"""One run, from its options to its last checkpoint."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from pointcarlo import upgrade
from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Paths
from pointcarlo.catalogue.splits import entries_to_train_on
from pointcarlo.classes import Relabelling
from pointcarlo.model_file import Model, load
from pointcarlo.model_file.config import Config, SceneSetup
from pointcarlo.model_file.model import SHIPPED
from pointcarlo.models.batch import NotFiniteError
from pointcarlo.models.registry import is_built_in
from pointcarlo.progress import Progress, log, silent
from pointcarlo.records import digest
from pointcarlo.tasks import CLASSES, SHAPES
from pointcarlo.tasks.base import Task
from pointcarlo.tasks.scenes import SceneTask
from pointcarlo.tasks.shapes import ShapeTask
from pointcarlo.threads import map_ahead, usable_cores
from pointcarlo.training.data import DataRequest, TrainingData, loss_for
from pointcarlo.training.defaults import saved_options, with_defaults
from pointcarlo.training.loop import seed_torch, train_with_pauses
from pointcarlo.training.probe import check_network
from pointcarlo.training.run_folder import RunFolder, best_entry
from pointcarlo.training.scenes import prepare_scenes
from pointcarlo.training.shapes import prepare_shapes
from pointcarlo.training.state import Checkpoint, read_state
from pointcarlo.training.step import make_optimizer
from pointcarlo.training.transfer import transfer_weights
from pointcarlo.training.world import World

_MAX_WORKERS = 12
# These classes differ only in their height, which the steps after the network measure.
_ONE_KIND = ({3, 5}, {4, 5}, {7, 18})


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    run: RunFolder
    world: World
    resume: bool = False
    overwrite: bool = False
    workers: int | None = None
    progress: Progress = silent

    def complete(self, paths: Paths, given: Mapping[str, Any]) -> TrainingData:
        """Train to the end. Nothing is written or removed until the data has proved usable."""
        run, world, device = self.run, self.world, self.world.device
        self._check_folder()
        resumes = any(world.gathered(world.is_main and self.resume and run.checkpoint.exists()))
        if resumes:
            self._check_folder_is_shared()
            given = run.resumed_options(given)
        files = entries_to_train_on(paths, given.get("validation"))
        request = DataRequest(
            *files, with_defaults(self.task, given, device), progress=self.progress
        )
        start = None if resumes else self._model_to_start_from(request.options.start_from)
        facts = _facts(self.task, *files)
        world.check_same(
            digest(*facts),
            "the processes do not have the same data; give each of them all the files",
        )
        if resumes:
            request = replace(request, start=self._stored_config(request, facts), is_resumed=True)
        elif start:
            request = replace(request, start=_as_users_own(start._config))
        data = prepare(self.task, request)
        loss_of = loss_for(data, device)

        with ExitStack() as stack:
            gpus = [device] if device.type == "cuda" else []
            stack.enter_context(torch.random.fork_rng(gpus))
            state = self._first_state(data, start, digest(*facts))
            if self.world.is_main:
                stack.enter_context(run.locked())
                self._check_folder()  # another process may have used it meanwhile
            if resumes:
                state.restore(run.checkpoint)
                log.info(f"resuming after step {state.position.steps:,}")
            if self.world.is_main and resumes:
                run.resume(state)
            elif self.world.is_main:
                run.begin(saved_options(self.task, data.options))
            self._check_folder_is_shared()
            if start:
                self._pause(state, data, validates=True)
            workers = default_workers(self.world) if self.workers is None else self.workers
            for validates in train_with_pauses(
                state, loss_of, self.task.metric, data, self.world, workers, self.progress
            ):
                self._pause(state, data, validates)
            self.world.wait()
        return data

    def _check_folder(self) -> None:
        if self.world.is_main:
            self.run.check_usable(resume=self.resume, overwrite=self.overwrite)

    def _check_folder_is_shared(self) -> None:
        self.world.wait()  # for the main process to write the record
        self.world.check_same(
            bool(self.run.record()),
            f"{self.run.folder}: not every machine sees it; --out must be a folder that all of "
            "them share",
        )

    def _model_to_start_from(self, name: str | None) -> Model | None:
        if name is None:
            return None
        path = Path(name).resolve()
        if name not in SHIPPED and self.run.folder.resolve() in (path, path.parent):
            raise ValueError("the model to start from is in --out, and would be lost")
        if (start := load(name)).task != self.task.name:
            raise ValueError(
                f"{name}: it is a model for the task {start.task}, not {self.task.name}"
            )
        return start

    def _stored_config(self, request: DataRequest, facts: list[Any]) -> Config:
        """Returns the config of the run that is resumed, if the data is still the same."""
        run, name = self.run, request.options.start_from

        def derive(shipped: dict[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any] | None]:
            start = Config.from_dict(shipped) if shipped else load(name)._config if name else None
            config = prepare(self.task, replace(request, start=start)).config
            return config.as_dict(), start.as_dict() if start else None

        def old_run() -> upgrade.OldRun:
            paths = [entry.path for entry in (*request.training, *request.validation)]
            saved = load(run.last_model)._config.as_dict() if run.last_model.exists() else None
            return upgrade.OldRun(run.version(), name, paths, facts, saved, derive)

        state = upgrade.checkpoint(read_state(run.checkpoint), old_run)
        if state["data"] != digest(*facts):
            raise ValueError(
                f"{run.folder}: the run was started on other data; give it the same files again, "
                "or fine-tune with --start-from and a new --out"
            )
        return Config.from_dict(state["config"])

    def _first_state(self, data: TrainingData, start: Model | None, data_digest: str) -> Checkpoint:
        config, options = data.config, data.options
        seed_torch(options.seed, self.world.device)
        model = Model(config.build_network(), config)
        if not is_built_in(type(model.network)):
            check_network(model.network, data, self.world.device)
        size = sum(weight.numel() for weight in model.network.parameters())
        for line in [*data.summary(), f"network: {config.network}, {size:,} parameters"]:
            log.info("%s", line)
        if start:
            new = transfer_weights(start, model)
            classes = f"; new classes: {new}" if config.codes else ""
            log.info("starting from %s%s", options.start_from, classes)
            # The model's own may take away just the class that was to be added.
            merge, ignore = config.relabelling.merge, config.relabelling.ignore
            if options.merge is None and merge:
                log.info(
                    "merging classes as that model does: %s",
                    " ".join(f"{old}={to}" for old, to in merge),
                )
            if options.ignore is None and ignore:
                log.info("ignoring classes as that model does: %s", ",".join(map(str, ignore)))
        network = model.network.to(self.world.device)
        return Checkpoint(model, make_optimizer(network, options.optimizer), data_digest)

    def _pause(self, state: Checkpoint, data: TrainingData, validates: bool) -> None:
        if not self.world.is_main:
            return
        position, metric = state.position, self.task.metric
        if validates:
            try:
                position.add_validation(data.validate(state.model, self.world.device)._as_json())
            except NotFiniteError:
                raise FloatingPointError(
                    f"the network gives NaN or infinity in the validation after step "
                    f"{position.steps}: try a lower --learning-rate"
                ) from None
        self.run.save(state)
        if validates:
            last = position.history[-1]
            mark = ", the best so far" if last is best_entry(position.history, metric) else ""
            score = metric.text(last["validation"]) + mark
            loss = f"loss {last['loss']:.3f}" if last["steps"] else "the starting weights"
            log.info("step %d: %s, validation %s", last["steps"], loss, score)


def default_workers(world: World) -> int:
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", world.size))
    spare = max(1, (usable_cores() - 2) // local_size)
    return 0 if world.device.type == "cpu" else min(_MAX_WORKERS, spare)


def prepare(task: Task, request: DataRequest) -> TrainingData:
    if isinstance(task, SceneTask):
        return prepare_scenes(task, request)
    assert isinstance(task, ShapeTask)
    return prepare_shapes(task, request)


def _as_users_own(config: Config) -> Config:
    """A fine-tuned model is no shipped one, and is meant for whatever scans it was tuned on."""
    if config.name:
        # It merged and ignored what its own data could not teach. The user's tiles may teach it.
        merge = {old: new for old, new in config.relabelling.merge if {old, new} in _ONE_KIND}
        ignore = {0}.intersection(config.relabelling.ignore)
        config = replace(config, relabelling=Relabelling.of(merge, ignore))
    if isinstance(config.setup, SceneSetup):
        config = replace(config, setup=replace(config.setup, airborne=False))
    return replace(config, name="")


def _facts(task: Task, training: Sequence[Entry], validation: Sequence[Entry]) -> list[Any]:
    """Returns what tells one data set from another. Data that has only moved is the same."""
    files = [*training, *validation]
    folders_are_labels = SHAPES in task.scopes and CLASSES in task.scopes
    categories = [entry.category for entry in files if folders_are_labels]
    return [len(training), *map_ahead(_contents, files), *categories]


def _contents(entry: Entry) -> list[str]:
    digests = []
    for path in (entry.path, *entry.sidecars):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests
