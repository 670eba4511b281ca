"""Times `pointcarlo predict`, `evaluate` and `raster` from file to file, on one repeated tile.

python -m benchmarks.survey TILE.laz --model run --points 5e6 50e6 --jobs predict evaluate

Without --points, it runs the surveys in STANDARD. Without a tile, it uses a simulated one.
With --points 1 the survey is the tile itself. --cores repeats each job on so many cores (Linux).
Options that are not listed here go to each command that runs a model. The job `pdal` makes the
three rasters of `raster` with PDAL, which must be on the PATH.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np
import psutil

RESOLUTION = 0.5
# Each job's arguments, in a folder that holds `survey`. COPC takes a survey of one file.
JOBS = {
    "predict": "predict {0}/survey --out {0}/labelled",
    "height": "predict {0}/survey --out {0}/heights --height height",
    "copc": "predict {0}/survey --out {0}/labelled.copc.laz",
    "evaluate": "evaluate {0}/survey",
    "reference": "evaluate {0}/survey --reference {0}/survey",
    "raster": f"raster {{0}}/survey --out {{0}}/maps --resolution {RESOLUTION}",
}
WITHOUT_MODEL = ("reference", "raster")


class Survey(NamedTuple):
    points: float
    files: int = 1
    density: float | None = None
    """The tile is thinned to this many points in a square unit."""
    side: float | None = None
    """The survey is cut into squares of this side, a file for each."""


STANDARD = [Survey(5e6), Survey(2e6, density=6), Survey(1e6), Survey(1e6, side=10)]
ON_A_GPU = [Survey(50e6)]
_SECONDS_BETWEEN_SAMPLES = 0.1


def write_survey(
    tile: Path, folder: Path, points: float, files: int, density: float | None = None
) -> int:
    """Lays copies edge to edge, in rows of a square, and returns the number of points."""
    source = laspy.read(tile)
    if density:
        share = density * np.ptp(source.x) * np.ptp(source.y) / len(source)
        source.points = source.points[np.random.default_rng(0).random(len(source)) < share]
    copies = math.ceil(points / len(source))
    side = math.ceil(math.sqrt(copies))
    steps = [int(np.ptp(source[axis])) + 1 for axis in "XY"]
    header = laspy.LasHeader(version=source.header.version, point_format=source.point_format)
    header.scales, header.offsets = source.header.scales, source.header.offsets
    header.vlrs.extend(v for v in source.vlrs if v.user_id == "LASF_Projection")
    together = math.ceil(2e6 / len(source))  # enough for the compressor to use every core
    folder.mkdir()
    for number, part in enumerate(np.array_split(np.arange(copies), min(files, copies))):
        with laspy.open(folder / f"{number:04}.laz", "w", header=header) as writer:
            for start in range(0, len(part), together):
                batch = part[start : start + together]
                moved = np.tile(source.points.array, (len(batch), 1))
                moved["X"] += batch[:, None] % side * steps[0]
                moved["Y"] += batch[:, None] // side * steps[1]
                writer.write_points(laspy.PackedPointRecord(moved.ravel(), source.point_format))
    return copies * len(source)


def simulated_tile(path: Path) -> Path:
    from pointcarlo import io
    from pointcarlo.training.simulate import simulate_scan

    scan = simulate_scan(0)
    scan.points = scan.points.round(2)
    io.write(path, scan)
    return path


def cut_into_squares(folder: Path, side: float) -> None:
    (file,) = folder.iterdir()
    whole = laspy.read(file)
    file.unlink()
    # What is left over at the far edges joins the last squares.
    columns, rows = (
        np.minimum((along - along.min()) // side, max(round(np.ptp(along) / side) - 1, 0))
        for along in whole.xyz.T[:2]
    )
    for column, row in np.unique(np.c_[columns, rows], axis=0):
        whole[(columns == column) & (rows == row)].write(folder / f"{column:04.0f}_{row:04.0f}.laz")


def resident_bytes(process: psutil.Process) -> int:
    """With its children. Pages that they share count once for each."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                # Between its fork and its start, a child still shows its parent's memory.
                if each is process or each.cmdline() != process.cmdline():
                    total += each.memory_info().rss
    return total


def pdal_commands(folder: str) -> dict[str, list[str]]:
    """A pipeline for each raster. They fill no gaps or pits, which would take PDAL longer."""
    terrain, grid = f"{folder}/terrain.tif", {"resolution": RESOLUTION}
    highest = {"type": "writers.gdal", "output_type": "max", "binmode": True, **grid}
    pipelines = {
        "terrain": [
            "Classification == 2",
            {"type": "filters.delaunay"},
            {"type": "filters.faceraster", **grid},
            {"type": "writers.raster"},
        ],
        "surface": ["Classification != 7 && Classification != 18", highest],
        "canopy": [
            "Classification >= 2 && Classification <= 5",
            {"type": "filters.hag_dem", "raster": terrain},
            {**highest, "dimension": "HeightAboveGround"},
        ],
    }
    commands = {}
    for kind, (chosen, *filters, writer) in pipelines.items():
        stages = [
            f"{folder}/survey/*.laz",
            {"type": "filters.merge"},
            {"type": "filters.expression", "expression": f"{chosen} && Withheld == 0"},
            *filters,
            {**writer, "filename": f"{folder}/{kind}.tif", "data_type": "float32"},
        ]
        (file := Path(folder, f"{kind}.json")).write_text(json.dumps(stages))
        commands[f"pdal {kind}"] = ["pdal", "pipeline", str(file)]
    return commands


def commands_of(job: str, folder: str, for_model: list[str]) -> dict[str, list[str]]:
    if job == "pdal":
        return pdal_commands(folder)
    command = [sys.executable, "-m", "pointcarlo", *(w.format(folder) for w in JOBS[job].split())]
    return {job: command + ([] if job in WITHOUT_MODEL else for_model)}


def run(command: list[str], cores: int | None = None) -> tuple[float, int]:
    """Returns the seconds and the peak resident bytes of a new process, its start included."""
    if cores:
        chosen = sorted(os.sched_getaffinity(0))[:cores]
        command = ["taskset", "--cpu-list", ",".join(map(str, chosen)), *command]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(os.wait4, process.pid, 0)
        while wait([ending], _SECONDS_BETWEEN_SAMPLES).not_done:
            peak = max(peak, resident_bytes(process))
    seconds, (_, status, usage) = time.perf_counter() - start, ending.result()
    if code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(code, command)
    return seconds, max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def measure(
    tile: Path, survey: Survey, jobs: list[str], for_model: list[str], cores: list[int]
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        place = Path(folder, "survey")
        points = write_survey(tile, place, survey.points, survey.files, survey.density)
        if survey.side:
            cut_into_squares(place, survey.side)
        name = f"{points:,} points in {len(list(place.iterdir()))} files"
        name += f" at {survey.density:g} points/m²" if survey.density else ""
        for job, count in product(jobs, cores or [None]):
            commands = commands_of(job, folder, for_model)
            results = {part: run(command, count) for part, command in commands.items()}
            for output in set(Path(folder).iterdir()) - {place}:  # or a rerun would skip the work
                shutil.rmtree(output) if output.is_dir() else output.unlink()
            where = f", {count} cores" if count else ""
            times, peaks = zip(*results.values(), strict=True)
            for part, (seconds, peak) in (results | {job: (sum(times), max(peaks))}).items():
                print(
                    f"{part}, {name}{where}: {seconds:.1f} s, {points / seconds:,.0f} points/s, "
                    f"peak memory {peak / 1e9:.2f} GB",
                    flush=True,
                )


def has_gpu() -> bool:
    """Asked in another process, so that this one stays small."""
    question = "import sys, torch; sys.exit(torch.cuda.is_available())"
    return bool(subprocess.run([sys.executable, "-c", question], check=False).returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("tile", type=Path, nargs="?")
    parser.add_argument("--points", type=float, nargs="+")
    parser.add_argument("--files", type=int, default=1, help="how many files hold the survey")
    parser.add_argument("--density", type=float, help="thin the tile to this many points/m²")
    parser.add_argument("--side", type=float, help="cut one file into squares of this side")
    parser.add_argument("--cores", type=int, nargs="+", default=[])
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "pdal"], default=["predict"])
    options, for_model = parser.parse_known_args()
    if options.points:
        surveys = [Survey(n, options.files, options.density, options.side) for n in options.points]
    else:
        surveys = STANDARD + ON_A_GPU * has_gpu()

    with tempfile.TemporaryDirectory() as folder:
        tile = options.tile or simulated_tile(Path(folder, "tile.laz"))
        write_survey(tile, Path(folder, "survey"), 1, 1)
        for job in set(options.jobs):  # compiles the kernels
            if job in JOBS:
                run(commands_of(job, folder, for_model)[job])
        for survey in surveys:
            measure(tile, survey, options.jobs, for_model, options.cores)


if __name__ == "__main__":
    main()
