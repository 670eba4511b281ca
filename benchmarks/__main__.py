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

from benchmarks import profiles, records
from benchmarks.cases import Case, cases
from benchmarks.measure import ceilings, measure
from benchmarks.report import table_row

_PACKAGES = {
    "torch", "triton", "numba", "vesin", "scipy", "open3d", "open3d-cpu", "point-cloud-utils",
    "pykdtree", "fpsample", "cupy-cuda12x", "cupy-cuda13x", "spconv", "spconv-cu126",
    "spconv-triton", "flex-gemm",
}  # fmt: skip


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
        "setup": 0,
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
    parser.add_argument(
        "--out", type=Path, help="a file to write, instead of recording the results"
    )
    options = parser.parse_args()
    for path in options.files:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    device = torch.device(options.device)

    # As in pointcarlo's own training loop. Two cases show what autograd's thread adds.
    torch.autograd.set_multithreading_enabled(False)
    setup = describe(device)
    results = {"kind": device.type, "setups": [setup], "cases": [], "profiles": []}
    print(setup["device"])
    for case in cases(device, options.files):
        if re.search(options.only, f"{case.group}: {case.name}"):
            results["cases"].append(row := run_case(case, device, setup))
            print(f"{case.group} |", " | ".join(table_row(row).values()), flush=True)
            if options.out:  # so that a run that is cut short keeps what it has measured
                records.write(options.out, results)
    # Last, because launches stay slower in a process once the profiler has run.
    for name, collect in profiles.for_device(device).items():
        if re.search(options.only, f"Profiles: {name}"):
            results["profiles"].append({"name": name, "setup": 0, "figures": collect(device)})
            print(json.dumps(results["profiles"][-1], indent=1))
    if not results["cases"] and not results["profiles"]:
        parser.error(f"no case matches {options.only!r}")
    if options.out:
        records.write(options.out, results)
    path = options.out or records.record(results, replace=not options.only)
    print(f"wrote {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
