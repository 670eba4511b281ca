"""Times `pointcarlo predict` and `evaluate` from file to file, on a survey of one repeated tile.

python -m benchmarks.survey TILE.laz --model run --points 5e6 50e6 --jobs predict evaluate

Options that are not listed here go to each command that runs a model.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np

# Each job's arguments, in a folder that holds `survey`. COPC takes a survey of one file.
JOBS = {
    "predict": "predict {0}/survey --out {0}/labelled",
    "height": "predict {0}/survey --out {0}/heights --height height",
    "copc": "predict {0}/survey --out {0}/labelled.copc.laz",
    "evaluate": "evaluate {0}/survey",
    "reference": "evaluate {0}/survey --reference {0}/survey",
}


def write_survey(tile: Path, folder: Path, points: float, files: int) -> int:
    """Lays copies edge to edge, in rows of a square, and returns the number of points."""
    source = laspy.read(tile)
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


def run(job: str, folder: str, for_model: list[str]) -> tuple[float, int]:
    """The seconds and the peak resident bytes of a new process, its start included."""
    command = [sys.executable, "-m", "pointcarlo", *(w.format(folder) for w in JOBS[job].split())]
    command += [] if job == "reference" else for_model
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("tile", type=Path)
    parser.add_argument("--points", type=float, nargs="+", default=[5e6, 50e6])
    parser.add_argument("--files", type=int, default=1, help="how many files hold the survey")
    parser.add_argument(
        "--jobs", nargs="+", choices=JOBS, default=["predict", "height", "evaluate"]
    )
    options, for_model = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:  # compiles the kernels
        write_survey(options.tile, Path(folder, "survey"), 1, 1)
        for job in options.jobs:
            run(job, folder, for_model)
    for wanted in options.points:
        with tempfile.TemporaryDirectory() as folder:
            points = write_survey(options.tile, Path(folder, "survey"), wanted, options.files)
            for job in options.jobs:
                seconds, peak = run(job, folder, for_model)
                print(
                    f"{job}, {points:,} points in {options.files} files: {seconds:.1f} s, "
                    f"{points / seconds:,.0f} points/s, peak memory {peak / 1e9:.2f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
