"""Measures how the CPU operators and `train` scale with the number of cores.

    python -m benchmarks.cores [--cores 2 8 16] [--jobs operators train]

For each number of cores, the jobs run in a child process that is pinned to so many. Children run
side by side, on different cores, where there are enough. It prints a table of the rates, in
millions of points a second. It needs Linux. The first run on a machine compiles the kernels.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

Rates = Iterator[tuple[str, float]]
"""The name of each measurement, and its points a second."""

_SECONDS_PER_OPERATOR = 0.25
_TRAINING_STEPS = 6


class _Measured(Exception):
    """Ends a training run, and carries its rate."""


def operator_calls() -> Iterator[tuple[str, int, Callable[[], object]]]:
    """Yields the name of each operator, its number of points, and a function that runs it."""
    import torch

    import pointcarlo as pc
    from benchmarks import inputs, nearest, trials

    large, small = (inputs.scene(torch.device("cpu"), count) for count in (1_000_000, 100_000))
    yield "radius search", len(large.points), large.search
    yield "Poisson sampling", len(large.points), trials.poisson(large, with_peers=False).ours
    yield "grid pooling", len(large.points), nearest.grid_pool(large).ours
    yield "16 nearest", len(small.points), nearest.search(small).ours
    yield "whole MCConv 64 layer", len(small.points), trials.whole_layer(small).ours
    both = trials.convolution(small, pc.nn.BasisConv(64, 64), "both", with_peers=False)
    yield "BasisConv 64, both passes", len(small.points), both.ours


def operators() -> Rates:
    """Each rate is that of the quickest call, after one that loads the kernels."""
    for name, points, call in operator_calls():
        call()
        times: list[float] = []
        while sum(times) < _SECONDS_PER_OPERATOR:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        yield name, points / min(times)


def train() -> Rates:
    """Times the first steps of a run with the default options, on a simulated scan."""
    import pointcarlo as pc
    from pointcarlo.training.simulate import simulate_scan

    def stop_in_time(fraction: float, text: str) -> None:
        if found := re.fullmatch(r"step (\d+),.* (\d+) points/s", re.sub(r",(?=\d)", "", text)):
            steps, rate = map(int, found.groups())
            if steps >= _TRAINING_STEPS:
                # The run's clock starts after the first step, whose points it counts all the same.
                raise _Measured(rate * (steps - 1) / steps)

    with tempfile.TemporaryDirectory() as folder:
        pc.io.write(scan := Path(folder, "scan.las"), simulate_scan(0, side=120))
        try:
            pc.train("segment", scan, out=Path(folder, "run"), device="cpu", progress=stop_in_time)
        except _Measured as measured:
            yield "train segment", measured.args[0]


JOBS: dict[str, Callable[[], Rates]] = {"operators": operators, "train": train}


def start_child(jobs: Sequence[str], cores: Sequence[int]) -> subprocess.Popen[bytes]:
    # The commands keep torch's idle threads from spinning in the same way.
    environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "OMP_NUM_THREADS": str(len(cores))}
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    command = [*pinned, sys.executable, "-m", "benchmarks.cores", "--child", "--jobs", *jobs]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def measure(jobs: Sequence[str], counts: Sequence[int]) -> dict[str, dict[int, float]]:
    """Returns the rates by name and by number of cores."""
    waiting, rates = sorted(counts), {}
    while waiting:
        free, children = sorted(os.sched_getaffinity(0)), {}
        while waiting and (count := waiting[0]) <= len(free):
            children[waiting.pop(0)], free = start_child(jobs, free[:count]), free[count:]
        for count, child in children.items():
            for name, rate in map(json.loads, child.communicate()[0].splitlines()):
                rates.setdefault(name, {})[count] = rate
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 8, 16])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        for job in options.jobs:
            for result in JOBS[job]():
                print(json.dumps(result), flush=True)
        return
    if max(options.cores) > (usable := len(os.sched_getaffinity(0))):
        parser.error(f"this process may use only {usable} cores; choose --cores up to that")
    print("| M points/s |", *(f"{count} cores |" for count in options.cores))
    print("|---|" + "---|" * len(options.cores))
    for name, rates in measure(options.jobs, options.cores).items():
        cells = (f"{rates[n] / 1e6:.3g} |" if n in rates else "failed |" for n in options.cores)
        print(f"| {name} |", *cells)


if __name__ == "__main__":
    main()
