"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator

import numpy as np
import torch

from pointcarlo.data._protocols import mixed_seed
from pointcarlo.inference._metrics import METRICS
from pointcarlo.inference._segment import Progress
from pointcarlo.training._options import Options
from pointcarlo.training._problem import Problem, balanced_weights
from pointcarlo.training._schedule import Schedule
from pointcarlo.training._state import Position, State
from pointcarlo.training._step import train_step
from pointcarlo.training._team import Team

_ROUNDS = 10
_SECONDS_BETWEEN_CHECKPOINTS = 60.0
# Reading the loss waits for the GPU, so it is not done at every step.
_SECONDS_BETWEEN_REPORTS = 1.0
# Whole shapes are few and soon memorised; softened targets keep their gradients alive.
_SMOOTHING = {"classify": 0.2}


def train_with_pauses(
    state: State, problem: Problem, options: Options, team: Team, progress: Progress | None
) -> Iterator[bool]:
    """Train on from `state`, and pause for each checkpoint, when the weights are sure to be finite.

    Yields whether a validation is due too, as it is after each tenth of the run. The clock leaves
    out the pauses, and the first step, which compiles the kernels.
    """
    schedule = Schedule(options.steps, options.minutes, options.learning_rate)
    position, task = state.position, problem.description.task
    fraction = schedule.fraction(position.steps, position.seconds)
    if fraction == 1:
        return
    network = team.shared(state.model.network.train())
    class_weights = _class_weights(problem, options, team.device)
    numbers = itertools.count(position.steps * team.size + team.rank, team.size)
    losses: list[torch.Tensor] = []
    reported_at = paused_at = position.seconds
    clock = None
    for batch in problem.batches(numbers, team.device):
        seed_torch(mixed_seed(options.seed, position.steps, team.rank, 1), team.device)
        for group in state.optimizer.param_groups:
            group["lr"] = schedule.learning_rate(fraction)
        loss = train_step(
            network,
            state.optimizer,
            batch,
            class_weights,
            smoothing=_SMOOTHING.get(task, 0.0),
            mixed_precision=options.precision == "mixed",
        )
        losses.append(loss)
        now = time.perf_counter()
        # One clock for the whole team, so that all its members pause and stop at the same step.
        seconds, points = team.sums(now - (clock or now), len(batch.points))
        clock = now
        position.steps += 1
        position.seconds += seconds / team.size
        position.points += int(points)

        before, fraction = fraction, schedule.fraction(position.steps, position.seconds)
        ends_round = int(fraction * _ROUNDS) > int(before * _ROUNDS)
        pauses = ends_round or position.seconds >= paused_at + _SECONDS_BETWEEN_CHECKPOINTS
        if not pauses and position.seconds < reported_at + _SECONDS_BETWEEN_REPORTS:
            continue
        reported_at = position.seconds
        position.loss_sum += team.sums(torch.stack(losses).double().sum().item())[0] / team.size
        losses.clear()
        if not math.isfinite(position.loss_sum) or (pauses and not state.is_finite()):
            raise FloatingPointError(
                f"training diverged by step {position.steps}: try a lower --learning-rate"
            )
        if progress:
            progress(fraction, _status(position, task))
        if pauses:
            yield ends_round
            if fraction == 1:
                return
            paused_at, clock = position.seconds, time.perf_counter()


def seed_torch(seed: int, device: torch.device) -> None:
    """For first weights and dropout. `torch.manual_seed` would seed the caller's other GPUs too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _class_weights(problem: Problem, options: Options, device: torch.device) -> torch.Tensor:
    is_balanced = options.class_weights == "balanced"
    equal = np.ones(len(problem.description.codes))
    weights = balanced_weights(problem.class_counts()) if is_balanced else equal
    return torch.tensor(weights, dtype=torch.float32, device=device)


def _status(position: Position, task: str) -> str:
    parts = [f"step {position.steps:,}", f"loss {position.mean_loss():.3f}"]
    if position.history:
        metric = METRICS[task]
        parts.append(f"{metric.label} {metric.shown(position.history[-1]['validation']):.1f}")
    if position.seconds:
        parts.append(f"{position.points / position.seconds:,.0f} points/s")
    return ", ".join(parts)
