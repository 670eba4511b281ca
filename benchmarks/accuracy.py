"""Scores a model on classified aerial tiles, as scanned and degraded, and looks for seams.

python -m benchmarks.accuracy TILE.laz... --model run
"""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np

import pointcarlo as pc

CLASSES = (2, 5, 6)
THINNED_SHARE = 0.1


def degraded_copies(tile: Path, folder: Path) -> dict[str, Path]:
    source = laspy.read(tile)
    source[np.random.default_rng(0).random(len(source)) < THINNED_SHARE].write(folder / "thin.laz")
    source.return_number[:] = source.number_of_returns[:] = np.zeros(len(source), np.uint8)
    source.write(folder / "bare.laz")
    return {
        "as scanned": tile,
        "without return numbers": folder / "bare.laz",
        f"thinned to {THINNED_SHARE:.0%}": folder / "thin.laz",
    }


def seam_agreement(tile: Path, folder: Path, model: pc.Model) -> dict[str, float]:
    """The share of labels that stay as they are with the default tiles."""
    source = laspy.read(tile)
    whole = pc.predict(tile, model=model).labels
    side = np.ptp(source.x) / 3
    in_tiles = pc.predict(tile, model=model, tile_size=side).labels

    in_halves, west = np.empty_like(whole), np.median(source.X) > source.X
    halves = {"west.laz": west, "east.laz": ~west}
    (folder / "cut").mkdir()
    for name, rows in halves.items():
        source[rows].write(folder / "cut" / name)
    pc.predict_files(folder / "cut", out=folder / "labelled", model=model)
    for name, rows in halves.items():
        in_halves[rows] = laspy.read(folder / "labelled" / name).classification
    return {
        f"in tiles of {side:.0f} m": np.mean(in_tiles == whole),
        "cut into two files": np.mean(in_halves == whole),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--model", default="aerial")
    options = parser.parse_args()
    model = pc.load(options.model)

    for tile in options.tiles:
        with tempfile.TemporaryDirectory() as folder:
            for name, path in degraded_copies(tile, Path(folder)).items():
                scores = pc.evaluate(path, model=model, classes=CLASSES)
                each = ", ".join(f"{model.classes[c]} {100 * scores.iou[c]:.1f}" for c in CLASSES)
                print(f"{tile.name}, {name}: mean IoU {100 * scores.mean_iou:.1f} ({each})")
            for name, share in seam_agreement(tile, Path(folder), model).items():
                print(f"{tile.name}, {name}: {share:.4%} of labels agree")


if __name__ == "__main__":
    main()
