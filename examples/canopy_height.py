"""Label an aerial scan, then derive its terrain and canopy height as rasters that a GIS opens.

python examples/canopy_height.py tile.laz rasters/ --cell 1
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import pointcarlo as pc

GROUND, VEGETATION = 2, (3, 4, 5)
NO_DATA = -9999


def flat(plan):
    """Points on the plane z = 0, so that a search measures horizontal distances."""
    return pc.Clouds(torch.from_numpy(np.pad(plan, [(0, 0), (0, 1)])))


def terrain_at(places, ground, radius):
    """The mean height of the ground round each place. The reach doubles under roofs and trees."""
    heights = np.full(len(places), np.nan)
    for reach in radius * 2.0 ** np.arange(5):
        # Thinning keeps the neighbourhoods small as they grow wider.
        sample = ground[pc.ops.poisson_sample(flat(ground[:, :2]), reach / 4).numpy()]
        unknown = np.isnan(heights)
        near = pc.ops.radius_search(flat(sample[:, :2]), reach, flat(places[unknown]))
        values = torch.from_numpy(sample[:, 2])[near.indices]
        sums = pc.ops.reduce_subarrays_sum(values, near.row_splits)
        heights[unknown] = (sums / near.row_splits.diff()).numpy()  # NaN without neighbours
    return heights


def write_grid(path, values, corner, cell):
    """Esri's ASCII grid, whose first row is the northernmost."""
    header = (
        f"ncols {values.shape[1]}\nnrows {values.shape[0]}\nxllcorner {corner[0]}\n"
        f"yllcorner {corner[1]}\ncellsize {cell}\nNODATA_value {NO_DATA}"
    )
    np.savetxt(path, np.nan_to_num(values[::-1], nan=NO_DATA), "%.2f", header=header, comments="")
    print(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path, help="the folder for terrain.asc and canopy.asc")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--cell", type=float, default=1.0, help="in the file's units")
    options = parser.parse_args(arguments)

    scan, cell = pc.io.read(options.source), options.cell
    labels = pc.predict(scan, model=pc.load(options.model)).labels
    ground, plants = scan.points[labels == GROUND], scan.points[np.isin(labels, VEGETATION)]
    if not len(ground):
        parser.error(f"the model finds no ground in {options.source}")

    plan = np.concatenate([ground, plants])[:, :2]
    corner = np.floor(plan.min(axis=0) / cell) * cell
    columns, rows = ((plan.max(axis=0) - corner) // cell).astype(int) + 1
    centres = corner + cell * (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5)
    terrain = terrain_at(centres, ground, cell).reshape(rows, columns)

    tops = terrain.copy()
    column, row = ((plants[:, :2] - corner) // cell).astype(int).T
    np.fmax.at(tops, (row, column), plants[:, 2])

    options.out.mkdir(parents=True, exist_ok=True)
    write_grid(options.out / "terrain.asc", terrain, corner, cell)
    write_grid(options.out / "canopy.asc", tops - terrain, corner, cell)


if __name__ == "__main__":
    main()
