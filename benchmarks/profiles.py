"""Figures other than a job's time: start-up, a training step's shares, and waits for the GPU."""

import cProfile
import itertools
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

import pointcarlo as pc
from benchmarks import inputs, networks
from benchmarks.measure import seconds, wait
from pointcarlo.catalogue.entry import Entry
from pointcarlo.tasks import task_named
from pointcarlo.training.data import DataRequest, loss_for
from pointcarlo.training.defaults import with_defaults
from pointcarlo.training.job import default_workers, prepare
from pointcarlo.training.simulate import simulate_scan
from pointcarlo.training.step import graphed_if_able, make_optimizer, train_step
from pointcarlo.training.world import World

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


def for_device(device: torch.device) -> dict[str, Callable[[torch.device], Figures]]:
    profiles = {"Start-up": start_up, "Training the LiDAR U-Net": training}
    return profiles | ({"Waits for the GPU": synchronisations} if device.type == "cuda" else {})


def start_up(device: torch.device) -> Figures:
    command = [sys.executable, "-c", _FIRST_SEARCH, str(device)]
    times = [float(line) for line in subprocess.check_output(command).split()]
    return {"`import pointcarlo` and a first search, warm cache, s": statistics.median(times)}


def training(device: torch.device) -> Figures:
    """The steps of `train segment`, on crops of a simulated scan."""
    gpu = device.type == "cuda"
    workers = default_workers(World(device))
    steps, budget = (200, 200_000) if gpu else (8, 40_000)
    scan = simulate_scan(0, side=300)
    with tempfile.TemporaryDirectory() as folder:
        pc.io.write(file := Path(folder, "scan.laz"), scan)
        task, given = task_named("segment"), {"spacing": 0.4, "inputs": [], "batch_points": budget}
        options = with_defaults(task, given, device)
        data = prepare(task, DataRequest([Entry(file)], [], options))
    loader = iter(data.batches(itertools.count(), device, workers))
    network = graphed_if_able(data.config.build_network().to(device), device)
    optimizer, loss_of = make_optimizer(network), loss_for(data, device)

    def step(batch: Any) -> None:
        train_step(network, optimizer, batch, loss_of, device=device)

    for _ in range(first := 2 * workers + 2):  # uses up what the workers made in advance
        step(next(loader))
    wait(device)
    start, loading, points = time.perf_counter(), 0.0, 0
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(loader)
        loading += time.perf_counter() - asked
        step(batch)
        points += len(batch.points)
    wait(device)
    total = time.perf_counter() - start

    # The same batches once more, since the profiler slows the host.
    again = data.batches(iter(range(first, first + steps)), device, workers)
    if gpu:
        shares = _gpu_seconds(lambda: [*map(step, again)])
        shares["the GPU idle"] = total - sum(shares.values())
    else:
        seen = [*again]
        shares = _cpu_seconds(lambda: [*map(step, seen)])
        shares = {name: (total - loading) * share for name, share in shares.items()}
    return {
        "Points per step": points / steps,
        "Points per second": points / total,
        **{f"% in {name}": 100 * value / total for name, value in shares.items()},
        f"% of the host's time waiting for data, with {workers} loader processes": 100
        * loading
        / total,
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
        "A whole MCClassS step on those": networks.classifier_step(batch).ours,
        "The same, `Graphed`": networks.classifier_step(batch, graphed=True).ours,
    }
    counts = {}
    for name, job in jobs.items():
        job()
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiled:
            job()
        counts[name] = sum(event.name == "cudaStreamSynchronize" for event in profiled.events())
    return counts
