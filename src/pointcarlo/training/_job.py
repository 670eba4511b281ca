"""One run, from its options to its last checkpoint."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pointcarlo.checkpoint import AERIAL, Model, load
from pointcarlo.data._catalogue import entries_to_train_on
from pointcarlo.data._entry import Entry
from pointcarlo.data._files import Paths
from pointcarlo.data._spacing import measure_spacing, proposed_spacing
from pointcarlo.inference._metrics import METRICS
from pointcarlo.inference._segment import Progress
from pointcarlo.training._loop import seed_torch, train_with_pauses
from pointcarlo.training._options import Options
from pointcarlo.training._problem import Problem
from pointcarlo.training._recipes import with_defaults
from pointcarlo.training._run import Run, best_entry
from pointcarlo.training._scene_problem import prepare_scenes
from pointcarlo.training._shape_problem import prepare_shapes
from pointcarlo.training._state import State
from pointcarlo.training._step import make_optimizer
from pointcarlo.training._team import Team
from pointcarlo.training._transfer import transfer_weights

_MAX_WORKERS = 8

_log = logging.getLogger("pointcarlo")


@dataclass(frozen=True)
class Job:
    task: str
    run: Run
    team: Team
    resume: bool = False
    overwrite: bool = False
    workers: int | None = None
    progress: Progress | None = None

    def complete(self, data: Paths, given: Mapping[str, Any]) -> Problem:
        """Train to the end. Nothing is written or removed until the data has proved usable."""
        run, device = self.run, self.team.device
        self._check_folder()
        resumes = self.resume and run.checkpoint.exists()
        if resumes:
            given = run.resumed_options(given)
        training, validation = entries_to_train_on(data, given.get("validation"))
        values = with_defaults(self.task, given, device.type, training[0].layout.spacing)
        if self.task == "segment" and not values.keys() & {"spacing", "start_from"}:
            values["spacing"] = self._proposed_spacing(training, values)
        options = Options(**values)
        start = self._model_to_start_from(options)
        problem = self._prepare(training, validation, options, start)

        with ExitStack() as stack:
            gpus = [device] if device.type == "cuda" else []
            stack.enter_context(torch.random.fork_rng(gpus))
            state = self._first_state(problem, options, start, [*training, *validation])
            if self.team.leads:
                stack.enter_context(run.locked())
                self._check_folder()  # another process may have used it meanwhile
            if resumes:
                state.restore(run.checkpoint)
                _log.info(f"resuming after step {state.position.steps:,}")
            if self.team.leads and resumes:
                run.publish(state)
            elif self.team.leads:
                run.begin(values)
            for validates in train_with_pauses(state, problem, options, self.team, self.progress):
                self._pause(state, problem, validates)
            self.team.wait()
        return problem

    def _check_folder(self) -> None:
        if self.team.leads:
            self.run.check_usable(resume=self.resume, overwrite=self.overwrite)

    def _proposed_spacing(self, files: Sequence[Entry], values: Mapping[str, Any]) -> float:
        if self.progress:
            self.progress(0, "measuring the point spacing")
        distance = measure_spacing(files, values.get("columns"), values.get("units"))
        spacing = proposed_spacing(distance)
        _log.info(f"points lie {distance:.2g} m apart, so --spacing is taken to be {spacing:g}")
        return spacing

    def _model_to_start_from(self, options: Options) -> Model | None:
        if options.start_from is None:
            return None
        name, path = options.start_from, Path(options.start_from).resolve()
        if name != AERIAL and self.run.folder.resolve() in (path, path.parent):
            raise ValueError("the model to start from is in --out, and would be lost")
        if (start := load(name)).task != self.task:
            raise ValueError(f"{name}: is a model for the task {start.task}, not {self.task}")
        return start

    def _prepare(
        self, training: list[Entry], validation: list[Entry], options: Options, start: Model | None
    ) -> Problem:
        base = start._description if start else None
        if self.task != "segment":
            return prepare_shapes(self.task, training, validation, options, base, self.progress)
        workers = self.workers
        if workers is None:
            spare = max(1, ((os.cpu_count() or 1) - 2) // self.team.size)
            workers = 0 if self.team.device.type == "cpu" else min(_MAX_WORKERS, spare)
        return prepare_scenes(training, validation, options, base, workers, self.progress)

    def _first_state(
        self, problem: Problem, options: Options, start: Model | None, files: Sequence[Entry]
    ) -> State:
        description = problem.description
        seed_torch(options.seed, self.team.device)
        model = Model(description.build_network(), description)
        size = sum(weight.numel() for weight in model.network.parameters())
        for line in [*problem.summary(), f"network: {description.network}, {size:,} parameters"]:
            _log.info("%s", line)
        if start:
            new = transfer_weights(start, model)
            _log.info("starting from %s; new classes: %d", options.start_from, new)
            # The model's own may take away just the class that was to be added.
            merge, ignore = description.relabelling.merge, description.relabelling.ignore
            if options.merge is None and merge:
                _log.info("merging as it does: %s", " ".join(f"{old}={to}" for old, to in merge))
            if options.ignore is None and ignore:
                _log.info("ignoring as it does: %s", ",".join(map(str, ignore)))
        # Without their folders, so that data which has moved is still the same data.
        names = [(entry.path.name, entry.path.stat().st_size) for entry in files]
        fingerprint = hashlib.sha256(json.dumps([names, description.to_json()]).encode())
        network = model.network.to(self.team.device)
        return State(model, make_optimizer(network), fingerprint.hexdigest())

    def _pause(self, state: State, problem: Problem, validates: bool) -> None:
        if not self.team.leads:
            return
        position, metric = state.position, METRICS[self.task]
        if validates:
            position.add_validation(problem.validate(state.model, self.team.device)._as_json())
        self.run.save(state)
        if validates:
            last = position.history[-1]
            mark = ", the best so far" if last is best_entry(position.history, self.task) else ""
            score = f"{metric.label} {metric.shown(last['validation']):.1f}{mark}"
            _log.info("step %d: loss %.3f, validation %s", last["steps"], last["loss"], score)
