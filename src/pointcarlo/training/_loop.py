"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from pointcarlo.data._crops import CropBatches
from pointcarlo.inference._segment import Progress
from pointcarlo.training._schedule import Schedule
from pointcarlo.training._step import make_optimizer, train_step

_ROUNDS = 10
# Reading the loss waits for the GPU, so it is not done at every step.
_SECONDS_BETWEEN_REPORTS = 1.0


class Round(NamedTuple):
    """Totals since the start, and the mean loss since the round before."""

    steps: int
    seconds: float
    points: int
    loss: float


def run_rounds(
    network: torch.nn.Module,
    batches: CropBatches,
    class_weights: torch.Tensor,
    schedule: Schedule,
    *,
    workers: int,
    progress: Progress | None,
) -> Iterator[Round]:
    """Train, and pause after each tenth of the run, when the weights are sure to be finite.

    The clock leaves out the pauses, and the first step, which compiles the kernels.
    """
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=itertools.count(),
        num_workers=workers,
        pin_memory=class_weights.is_cuda,
        # Its own generator, so that the loader leaves the caller's random state alone.
        generator=torch.Generator(),
    )
    optimizer = make_optimizer(network.train())
    losses: list[torch.Tensor] = []
    seconds = reported_at = fraction = 0.0
    points = rounds_done = 0
    resumed_at = None
    for steps, batch in enumerate(loader, start=1):
        for group in optimizer.param_groups:
            group["lr"] = schedule.learning_rate(fraction)
        losses.append(train_step(network, optimizer, batch, class_weights))
        points += len(batch.points)
        now = time.perf_counter()
        seconds += now - (resumed_at or now)
        resumed_at = now

        fraction = schedule.fraction(steps, seconds)
        ends_round = int(fraction * _ROUNDS) > rounds_done
        if not ends_round and seconds < reported_at + _SECONDS_BETWEEN_REPORTS:
            continue
        reported_at = seconds
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss) or (ends_round and not _is_finite(network)):
            raise FloatingPointError(
                f"training diverged by step {steps}: try a lower --learning-rate"
            )
        if progress:
            speed = f", {points / seconds:,.0f} points/s" if seconds else ""
            progress(fraction, f"step {steps:,}, loss {loss:.3f}{speed}")
        if ends_round:
            yield Round(steps, seconds, points, loss)
            if fraction == 1:
                return
            rounds_done = int(fraction * _ROUNDS)
            losses.clear()
            resumed_at = time.perf_counter()


def _is_finite(network: torch.nn.Module) -> bool:
    return all(tensor.isfinite().all() for tensor in network.state_dict().values())
