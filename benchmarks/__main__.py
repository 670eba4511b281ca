"""Runs the cases on one device, and writes their figures: `python -m benchmarks --help`."""

import argparse
import json
import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks import profiles
from benchmarks.cases import Case, cases
from benchmarks.measure import ceilings, measure
from benchmarks.report import RESULTS, table_row
from pointcarlo.io._atomic import replacing

_PACKAGES = {"torch", "triton", "numba", "vesin", "scipy", "open3d", "point-cloud-utils"}


def describe(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        cpuinfo = Path("/proc/cpuinfo")
        models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
        name = f"{(models or [platform.machine()])[0]}, {torch.get_num_threads()} threads"
    installed = {d.name.replace("_", "-"): d.version for d in metadata.distributions()}
    versions = {package: installed[package] for package in sorted(_PACKAGES & installed.keys())}
    return {"device": name, "versions": versions, **ceilings(device)}


def run_case(case: Case, device: torch.device, machine: dict[str, Any]) -> dict[str, Any]:
    torch.manual_seed(0)
    trial = case.prepare()
    limit = max(
        trial.least_bytes / machine["bytes_per_s"],
        trial.multiply_adds / machine["multiply_adds_per_s"],
    )
    return {
        "group": case.group,
        "name": case.name,
        "target_ms": case.target_ms if "H100" in machine["device"] else None,
        "limit_ms": 1e3 * limit or None,
        "facts": trial.facts,
        "contenders": measure(trial, device),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Times pointcarlo and its peers."
    )
    parser.add_argument("files", nargs="*", type=Path, help="point files to run on as well")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--out", type=Path, help="by default benchmarks/results/<device>.json")
    options = parser.parse_args()
    for path in options.files:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    device = torch.device(options.device)
    # A part of the cases must not replace the figures of a whole run.
    out = options.out or (None if options.only else RESULTS / f"{device.type}.json")

    # As in pointcarlo's own training loop. Two cases show what autograd's thread adds.
    torch.autograd.set_multithreading_enabled(False)
    results = describe(device) | {"cases": []}
    print(results["device"])
    for case in cases(device, options.files):
        if re.search(options.only, f"{case.group}: {case.name}"):
            results["cases"].append(row := run_case(case, device, results))
            print(f"{case.group} |", " | ".join(table_row(row).values()), flush=True)
    # Last, because launches stay slower in a process once the profiler has run.
    if re.search(options.only, "Profiles"):
        results["profiles"] = profiles.collect(device)
        print(json.dumps(results["profiles"], indent=1))
    if out is not None:
        with replacing(out) as temporary:
            temporary.write_text(json.dumps(results, indent=1) + "\n")
        print(f"wrote {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
