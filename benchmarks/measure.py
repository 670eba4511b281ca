"""Checks that contenders agree, then times them in turn and measures their memory."""

import ctypes
import gc
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

OURS = "pointcarlo"
_SECONDS_PER_CASE = 0.5
_FEWEST_REPEATS, _MOST_REPEATS = 3, 101


@dataclass
class Trial:
    """One job, done by us and by the peers."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    # How far a peer's result is from ours, and how far it may be.
    difference: Callable[[Any, Any], float] | None = None
    tolerance: float = 0.0
    # The least that any implementation must do, for the limit.
    least_bytes: float = 0.0
    multiply_adds: float = 0.0
    facts: dict[str, float] = field(default_factory=dict)


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds(function: Callable[[], Any], device: torch.device) -> float:
    wait(device)
    start = time.perf_counter()
    function()
    wait(device)
    return time.perf_counter() - start


def measure(trial: Trial, device: torch.device) -> dict[str, dict[str, Any]]:
    results = _check(trial)
    contenders = {OURS: trial.ours} | trial.peers
    contenders = {name: run for name, run in contenders.items() if "failed" not in results[name]}
    slowest = 0.0
    for name, function in contenders.items():
        with _peak_memory(device) as peak:
            slowest = max(slowest, seconds(function, device))
        results[name]["peak_mb"] = peak[0] / 1e6 if peak else None
    fewest = _FEWEST_REPEATS if slowest > 1 else 7
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(min(max(int(_SECONDS_PER_CASE / slowest), fewest), _MOST_REPEATS)):
        for name, function in contenders.items():
            times[name].append(1e3 * seconds(function, device))
    for name, values in times.items():
        low, median, high = statistics.quantiles(values, n=4, method="inclusive")
        results[name] |= {"ms": median, "spread_ms": high - low, "repeats": len(values)}
    return results


def _check(trial: Trial) -> dict[str, dict[str, Any]]:
    """Also the warm-up. A peer that cannot run is recorded; one that disagrees stops the run."""
    ours = trial.ours()
    results: dict[str, dict[str, Any]] = {OURS: {}}
    for name, function in trial.peers.items():
        try:
            theirs = function()
        except (RuntimeError, MemoryError, ImportError) as error:
            results[name] = {"failed": str(error).strip().splitlines()[0][:120]}
            continue
        assert trial.difference is not None
        difference = trial.difference(ours, theirs)
        if not difference <= trial.tolerance:
            raise ArithmeticError(f"{name} differs by {difference:.2g}, over {trial.tolerance:g}")
        results[name] = {"difference": difference}
        del theirs
    return results


@contextmanager
def _peak_memory(device: torch.device) -> Iterator[list[float]]:
    """Bytes above those in use at the start: torch's on a GPU, the process's on Linux CPUs."""
    peak: list[float] = []
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield peak
        peak.append(torch.cuda.max_memory_allocated(device) - before)
    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _high_water_mark()
        yield peak
        peak.append(_high_water_mark() - before)
    else:
        yield peak


def _high_water_mark() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def ceilings(device: torch.device) -> dict[str, float]:
    """What this device reaches in a large copy, and in a large exact float32 matrix product."""
    size = 8192 if device.type == "cuda" else 2048
    source = torch.randn(size * 4, size, device=device)
    target, square = torch.empty_like(source), source[:size]
    copy = min(seconds(lambda: target.copy_(source), device) for _ in range(5))
    product = min(seconds(lambda: square @ square, device) for _ in range(5))
    return {
        "bytes_per_s": 2 * source.nbytes / copy,
        "multiply_adds_per_s": size**3 / product,
    }
