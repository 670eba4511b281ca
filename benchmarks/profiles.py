"""Figures other than a job's time: start-up, a training step's shares, and waits for the GPU."""

import cProfile
import itertools
import pstats
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

import pointcarlo as pc
from benchmarks import inputs, trials
from benchmarks.measure import seconds, wait
from pointcarlo.data._augment import scene_augmentation
from pointcarlo.data._crops import CropBatches
from pointcarlo.data._scenes import Scene
from pointcarlo.data._simulate import simulate_scan
from pointcarlo.data._stored import Store
from pointcarlo.models._description import Description, SceneSetup
from pointcarlo.models._inputs import Inputs
from pointcarlo.training._step import make_optimizer, train_step

Figures = dict[str, float]

_FIRST_SEARCH = """
import os, sys, time, torch
for _ in range(3):
    if os.fork() == 0:  # a process that has torch, and nothing else yet
        points = torch.rand(10_000, 3, device=sys.argv[1])
        start = time.perf_counter()
        import pointcarlo as pc
        pc.ops.radius_search(pc.Clouds(points), 0.1).row_splits[-1].item()
        print(time.perf_counter() - start, flush=True)
        os._exit(0)
    os.wait()
"""


def collect(device: torch.device) -> dict[str, Figures]:
    figures = {"Start-up": start_up(device), "Training the LiDAR U-Net": training(device)}
    if device.type == "cuda":
        figures["Waits for the GPU"] = synchronisations(device)
    return figures


def start_up(device: torch.device) -> Figures:
    command = [sys.executable, "-c", _FIRST_SEARCH, str(device)]
    times = [float(line) for line in subprocess.check_output(command).split()]
    return {"`import pointcarlo` and a first search, warm cache, s": statistics.median(times)}


def training(device: torch.device) -> Figures:
    """The steps of `train segment`, on crops of a simulated scan."""
    gpu = device.type == "cuda"
    steps, workers, budget = (40, 8, 200_000) if gpu else (8, 0, 40_000)
    scan = simulate_scan(0, side=300)
    targets = np.unique(scan.fields["classification"], return_inverse=True)[1]
    values = np.empty((len(targets), 0), np.float32)
    scene = Store(0, spacing=0.4).add([Scene(scan.points, values, targets)])
    described = Inputs(fields=(), height_cells=(0.8, 3.2, 9.6), height_scale=0.2)
    model = Description("segment", "UNet", {}, SceneSetup("metre", 0.4, 3, 16), described)
    augment = scene_augmentation(model, outdoors=True)
    batches = CropBatches(
        [scene], described, spacing=0.4, batch_points=budget, seed=0, augment=augment
    )
    loader = iter(
        torch.utils.data.DataLoader(
            batches, None, sampler=itertools.count(), num_workers=workers, pin_memory=gpu
        )
    )
    classes = int(targets.max()) + 1
    network = pc.models.UNet(batches[0].features.shape[1], classes).to(device)
    optimizer, class_weights = make_optimizer(network), torch.ones(classes, device=device)

    def step(batch: Any) -> None:
        train_step(network, optimizer, batch, class_weights)

    for _ in range(2 * workers + 2):  # uses up what the workers made in advance
        step(next(loader))
    wait(device)
    start, loading, seen = time.perf_counter(), 0.0, []
    for _ in range(steps):
        asked = time.perf_counter()
        seen.append(next(loader))
        loading += time.perf_counter() - asked
        step(seen[-1])
    wait(device)
    total = time.perf_counter() - start

    points = sum(len(batch.points) for batch in seen)
    shares = (_gpu_seconds if gpu else _cpu_seconds)(lambda: [step(batch) for batch in seen])
    if gpu:
        shares["the GPU idle, behind the host"] = total - loading - sum(shares.values())
    else:
        shares = {name: (total - loading) * share for name, share in shares.items()}
    return {
        "Points per step": points / steps,
        "Points per second": points / total,
        **{f"% in {name}": 100 * value / total for name, value in shares.items()},
        f"% waiting for data, with {workers} loader processes": 100 * loading / total,
    }


def _gpu_seconds(work: Callable[[], Any]) -> Figures:
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        seconds(work, torch.device("cuda"))
    times = {event.key: event.device_time_total / 1e6 for event in profiled.key_averages()}
    sources = "".join(path.read_text() for path in Path(pc.ops.__file__).parent.rglob("*.py"))
    ours = sum(value for name, value in times.items() if f"@kernel\ndef {name}(" in sources)
    return {"our kernels": ours, "torch's kernels": sum(times.values()) - ours}


def _cpu_seconds(work: Callable[[], Any]) -> Figures:
    """As shares of the profiled run."""
    with cProfile.Profile() as profiled:
        total = seconds(work, torch.device("cpu"))
    calls = pstats.Stats(profiled).stats.items()
    ours = sum(
        t[3] for (file, _, name), t in calls if name == "run" and file.endswith("runtime/cpu.py")
    )
    return {"our kernels": ours / total, "torch": 1 - ours / total}


def synchronisations(device: torch.device) -> Figures:
    batch = inputs.objects(device)

    def hierarchy() -> None:
        levels = pc.Hierarchy(batch.clouds(), [0.1, 0.4, 1.84], relative=True)
        for level, radius in enumerate([0.2, 0.8, 1.84]):
            levels.neighbors(level, level + 1, radius)

    jobs = {
        "Checking a batch (`Clouds`)": batch.clouds,
        "That, a search and its density": lambda: pc.ops.neighbor_density(batch.search()),
        "That check, three levels and three searches": hierarchy,
        "A whole MCClassS step on those": trials.classifier_step(batch).ours,
    }
    counts = {}
    for name, job in jobs.items():
        job()
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiled:
            job()
        counts[name] = sum(event.name == "cudaStreamSynchronize" for event in profiled.events())
    return counts
