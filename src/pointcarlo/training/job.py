"""One run, from its options to its last checkpoint."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Paths
from pointcarlo.catalogue.splits import entries_to_train_on
from pointcarlo.model_file import Model, load
from pointcarlo.model_file.config import Config
from pointcarlo.model_file.model import AERIAL, first_aerial, shipped_file
from pointcarlo.models.registry import is_built_in
from pointcarlo.progress import Progress, log, silent
from pointcarlo.tasks.base import Plan, Task, TrainingData
from pointcarlo.threads import map_ahead
from pointcarlo.training.loop import seed_torch, train_with_pauses
from pointcarlo.training.probe import check_network
from pointcarlo.training.run_folder import Run, best_entry
from pointcarlo.training.state import State
from pointcarlo.training.step import make_optimizer
from pointcarlo.training.transfer import transfer_weights
from pointcarlo.training.world import World

_MAX_WORKERS = 12


@dataclass(frozen=True)
class Job:
    task: Task
    run: Run
    world: World
    resume: bool = False
    overwrite: bool = False
    workers: int | None = None
    progress: Progress = silent

    def complete(self, paths: Paths, given: Mapping[str, Any]) -> TrainingData:
        """Train to the end. Nothing is written or removed until the data has proved usable."""
        run, device = self.run, self.world.device
        self._check_folder()
        resumes = self.resume and run.checkpoint.exists()
        if resumes:
            given = run.resumed_options(given)
        files = entries_to_train_on(paths, given.get("validation"))
        options = self.task.with_defaults(given, device)
        start = self._model_to_start_from(options.start_from)
        plan = Plan(*files, options, start._config if start else None, run.is_legacy, self.progress)
        data = self.task.prepare(plan)
        loss_of = self.task.loss(data, device)

        with ExitStack() as stack:
            gpus = [device] if device.type == "cuda" else []
            stack.enter_context(torch.random.fork_rng(gpus))
            state = self._first_state(data, start, _fingerprint(plan, data.config))
            if self.world.leads:
                stack.enter_context(run.locked())
                self._check_folder()  # another process may have used it meanwhile
            if resumes:
                state.restore(run.checkpoint)
                log.info(f"resuming after step {state.position.steps:,}")
            if self.world.leads and resumes:
                run.publish(state)
            elif self.world.leads:
                run.begin(self.task.saved_options(data.options))
            workers = default_workers(self.world) if self.workers is None else self.workers
            for validates in train_with_pauses(
                state, loss_of, self.task.metric, data, self.world, workers, self.progress
            ):
                self._pause(state, data, validates)
            self.world.wait()
        return data

    def _check_folder(self) -> None:
        if self.world.leads:
            self.run.check_usable(resume=self.resume, overwrite=self.overwrite)

    def _model_to_start_from(self, name: str | None) -> Model | None:
        if name is None:
            return None
        if name == AERIAL and self.run.is_legacy:
            return first_aerial()
        path = Path(name).resolve()
        if not shipped_file(name) and self.run.folder.resolve() in (path, path.parent):
            raise ValueError("the model to start from is in --out, and would be lost")
        if (start := load(name)).task != self.task.name:
            raise ValueError(f"{name}: is a model for the task {start.task}, not {self.task.name}")
        return start

    def _first_state(self, data: TrainingData, start: Model | None, fingerprint: str) -> State:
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
                log.info("merging as it does: %s", " ".join(f"{old}={to}" for old, to in merge))
            if options.ignore is None and ignore:
                log.info("ignoring as it does: %s", ",".join(map(str, ignore)))
        network = model.network.to(self.world.device)
        return State(model, make_optimizer(network, options.optimizer), fingerprint)

    def _pause(self, state: State, data: TrainingData, validates: bool) -> None:
        if not self.world.leads:
            return
        position, metric = state.position, self.task.metric
        if validates:
            position.add_validation(data.validate(state.model, self.world.device)._as_json())
        self.run.save(state)
        if validates:
            last = position.history[-1]
            mark = ", the best so far" if last is best_entry(position.history, metric) else ""
            score = metric.text(last["validation"]) + mark
            log.info("step %d: loss %.3f, validation %s", last["steps"], last["loss"], score)


def default_workers(world: World) -> int:
    spare = max(1, ((os.cpu_count() or 1) - 2) // world.size)
    return 0 if world.device.type == "cpu" else min(_MAX_WORKERS, spare)


def _fingerprint(plan: Plan, config: Config) -> str:
    """Of the files and the config. Without folders, so that data which has moved is the same."""
    files = [*plan.training, *plan.validation]
    facts: list[object] = [(entry.path.name, entry.path.stat().st_size) for entry in files]
    if not plan.legacy:
        facts = [len(plan.training), *map_ahead(_contents, files)]
        if getattr(config.setup, "categories", None):  # there, a folder is a label
            facts += [entry.category for entry in files]
    return hashlib.sha256(json.dumps([facts, config.to_json()]).encode()).hexdigest()


def _contents(entry: Entry) -> list[str]:
    digests = []
    for path in (entry.path, *entry.sidecars):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests
