"""Label an aerial survey, make its rasters, and measure its trees from them.

python examples/canopy_height.py survey/ results/ --resolution 1
"""

import argparse
from pathlib import Path

import rasterio

import pointcarlo as pc


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("survey", type=Path, help="a point file, or a folder of them")
    parser.add_argument("out", type=Path, help="the folder for the labelled files and the rasters")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--resolution", type=float, help="in the files' unit")
    parser.add_argument("--tree", type=float, default=3.0, help="the least height of a tree")
    options = parser.parse_args(arguments)

    results = pc.predict_files(options.survey, out=options.out / "labelled", model=options.model)
    if any(result.error for result in results):
        parser.error("some files could not be labelled")
    labelled = [result.output for result in results]
    paths = pc.rasterize(labelled, out=options.out, resolution=options.resolution, overwrite=True)

    cells, under_trees, tallest = 0, 0, 0.0
    with rasterio.open(paths["canopy"]) as canopy:
        for _, window in canopy.block_windows():  # a survey's raster may not fit in memory
            heights = canopy.read(1, window=window, masked=True).compressed()
            cells += len(heights)
            under_trees += (heights >= options.tree).sum()
            tallest = heights.max(initial=tallest)
    print(f"trees cover {under_trees / cells:.0%} of the survey, and the tallest is {tallest:.1f}")


if __name__ == "__main__":
    main()
