"""Thin a scan to an even spacing, keeping its fields and coordinate system.

python examples/thin_scan.py tile.laz thin.laz --spacing 0.5
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import pointcarlo as pc


def thin(scan, spacing):
    """Returns a sample in which no two points are closer than `spacing`.

    Every point that is dropped lies within `spacing` of one that is kept.
    """
    rows = np.flatnonzero(np.isfinite(scan.points).all(axis=1))
    # The points stay float64: float32 would round survey coordinates by up to half a metre.
    clouds = pc.Clouds(torch.from_numpy(scan.points[rows]))
    kept = rows[pc.ops.poisson_sample(clouds, spacing).numpy()]
    fields = {name: values[kept] for name, values in scan.fields.items()}
    return pc.io.Scan(scan.points[kept], fields, scan.crs)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--spacing", type=float, default=0.5, help="in the file's units")
    options = parser.parse_args(arguments)
    if options.out.exists():
        parser.error(f"{options.out} exists already")

    scan = pc.io.read(options.source)
    thinned = thin(scan, options.spacing)
    pc.io.write(options.out, thinned)
    print(f"{options.out}: {len(thinned):,} of {len(scan):,} points")


if __name__ == "__main__":
    main()
