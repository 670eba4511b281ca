"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator

import torch

from pointcarlo.models.registry import is_built_in
from pointcarlo.nn import Graphed
from pointcarlo.progress import Progress
from pointcarlo.shapes.protocols import mixed_seed
from pointcarlo.tasks.base import Loss, Metric
from pointcarlo.training.data import TrainingData
from pointcarlo.training.schedule import Schedule
from pointcarlo.training.state import Checkpoint, TrainerState
from pointcarlo.training.step import graphed_if_able, train_step
from pointcarlo.training.world import World

_ROUNDS = 10
_SECONDS_BETWEEN_CHECKPOINTS = 60.0
# Reading the loss waits for the GPU, so it is not done at every step.
_SECONDS_BETWEEN_REPORTS = 1.0


def train_with_pauses(
    state: Checkpoint,
    loss_of: Loss,
    metric: Metric,
    data: TrainingData,
    world: World,
    workers: int,
    progress: Progress,
) -> Iterator[bool]:
    """Trains on from `state`, and pauses when a checkpoint is due and the weights are finite.

    At each pause it yields whether a validation is due too, as it is after each tenth of the run.
    The clock leaves out the pauses, and the first step, which compiles the kernels.
    """
    options, position = data.options, state.position
    schedule = Schedule(options.steps, options.minutes, options.learning_rate)
    fraction = schedule.fraction(position.steps, position.seconds)
    if fraction == 1:
        return
    own = graphed_if_able(state.model.network.train(), world.device)
    capacities = own._capacities if isinstance(own, Graphed) else []
    if len(position.capacities) == world.size:
        capacities += position.capacities[world.rank]
    network = world.wrap_ddp(own, may_skip=not is_built_in(type(state.model.network)))
    numbers = itertools.count(position.steps * world.size + world.rank, world.size)
    losses: list[torch.Tensor] = []
    reported_at = paused_at = position.seconds
    clock = None
    for batch in data.batches(numbers, world.device, workers):
        seed_torch(mixed_seed(options.seed, position.steps, world.rank, 1), world.device)
        for group in state.optimizer.param_groups:
            group["lr"] = schedule.learning_rate(fraction)
        loss = train_step(
            network,
            state.optimizer,
            batch,
            loss_of,
            device=world.device,
            mixed_precision=options.precision == "mixed",
        )
        losses.append(loss)
        now = time.perf_counter()
        # The processes share one clock, so that they pause and stop at the same step.
        seconds, points = world.sums(now - (clock or now), len(batch.points))
        clock = now
        position.steps += 1
        position.seconds += seconds / world.size
        position.points += int(points)

        before, fraction = fraction, schedule.fraction(position.steps, position.seconds)
        ends_round = int(fraction * _ROUNDS) > int(before * _ROUNDS)
        pauses = ends_round or position.seconds >= paused_at + _SECONDS_BETWEEN_CHECKPOINTS
        if not pauses and position.seconds < reported_at + _SECONDS_BETWEEN_REPORTS:
            continue
        reported_at = position.seconds
        position.loss_sum += world.sums(torch.stack(losses).double().sum().item())[0] / world.size
        losses.clear()
        if not math.isfinite(position.loss_sum) or (pauses and not state.is_finite()):
            raise FloatingPointError(
                f"training diverged by step {position.steps}: try a lower --learning-rate"
            )
        progress(fraction, _status(position, metric))
        if pauses:
            position.capacities = world.gathered(list(capacities))
            yield ends_round
            if fraction == 1:
                return
            paused_at, clock = position.seconds, time.perf_counter()


def seed_torch(seed: int, device: torch.device) -> None:
    """Seeds the initial weights and dropout. `torch.manual_seed` would seed other GPUs too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _status(position: TrainerState, metric: Metric) -> str:
    parts = [f"step {position.steps:,}", f"loss {position.mean_loss():.3f}"]
    if position.history:
        parts.append(metric.text(position.history[-1]["validation"]))
    if position.seconds:
        parts.append(f"{position.points / position.seconds:,.0f} points/s")
    return ", ".join(parts)
