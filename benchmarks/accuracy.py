"""Scores a model on classified aerial sites: as scanned, with defects, and across seams.

python -m benchmarks.accuracy SITE.laz... --model run
python -m benchmarks.accuracy SITE.laz... --smrf pdal

The sites are in metres, with the classes of docs/accuracy.md.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import laspy
import numpy as np
from scipy.interpolate import LinearNDInterpolator

import pointcarlo as pc
from pointcarlo.models.registry import import_plugin

SETS = {100: (1, 5, 6, 14, 15, 17), 101: (1, 5, 14, 15)}
MAIN_CLASSES, TERRAIN, OTHER, NOISE, HIGH_NOISE = (2, 5, 6), (2, 9), 1, 7, 18
RARE_CLASSES = {9: "water", 14: "wire", 15: "tower", 17: "bridge"}
# In metres: a terrain that is this far off has a spike or a hole, and ground this far up floats.
GROSS_ERROR, FLOATING = 1, 2
FEWEST_OF_A_CLASS = 500
# In metres above the ground. Producers also give class 1 to much that lies lower than the first.
LOWEST_OBJECT, HIGHEST_SHRUB = 0.5, 3
VEGETATION, CLUTTER_SCORES = 5, ("1 as 1", "1 as 5", "shrubs as 1")

# From points [N, 3], and return numbers and counts [N, 2], to class codes.
Labeller = Callable[[np.ndarray, np.ndarray], np.ndarray]
Row = dict[str, float]


def label(points: np.ndarray, returns: np.ndarray, model: pc.Model) -> np.ndarray:
    fields = {"return_number": returns[:, 0], "number_of_returns": returns[:, 1]}
    labels = pc.predict(pc.io.Scan(points, fields), model=model, units="m").labels
    return np.where(labels == HIGH_NOISE, NOISE, labels)


def ious(labels: np.ndarray, truth: np.ndarray, codes: Iterable[int]) -> dict[int, float]:
    """In %, over the points of these classes, and those with a set that their label is not in."""
    scored = np.isin(truth, codes := list(codes))
    for code, members in SETS.items():
        scored |= (truth == code) & ~np.isin(labels, members)
    pairs = {code: (labels[scored] == code, truth[scored] == code) for code in codes}
    return {
        code: 100 * (ours & true).sum() / (ours | true).sum()
        for code, (ours, true) in pairs.items()
        if true.sum() >= FEWEST_OF_A_CLASS
    }


def mean_iou(labels: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([*ious(labels[: len(truth)], truth, MAIN_CLASSES).values()]))


def corners_of(points: np.ndarray, is_terrain: np.ndarray) -> np.ndarray:
    """A terrain is triangulated from one point in each square metre."""
    squares = points[is_terrain, :2].astype(np.int64) @ [1 << 32, 1]
    return points[is_terrain][np.unique(squares, return_index=True)[1]]


def heights_over(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    order = np.lexsort((points[:, 0], points[:, 1] // 2))  # the interpolator walks in order
    terrain = LinearNDInterpolator(corners[:, :2], corners[:, 2])
    return points[:, 2] - terrain(points[order, :2])[order.argsort()]


def ground_scores(points: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> Row:
    ours, true = np.isin(labels, TERRAIN), np.isin(truth, TERRAIN)
    points = points - points.min(axis=0)
    corners = [corners_of(points, mask) for mask in (ours, true)]
    row = {"ground %": 100 * np.mean((ours != true)[truth > 0])}
    if min(map(len, corners)) < 3:  # no triangle
        return row | dict.fromkeys(("terrain cm", "off 1 m %", "floating ‰"), np.nan)
    middles = corners[1] // 1 + 0.5
    errors = np.abs(heights_over(corners[0], middles) - heights_over(corners[1], middles))
    errors = errors[~np.isnan(errors)]
    heights = heights_over(corners[1], points[ours & ~true & (truth > 0)])
    return row | {
        "terrain cm": 100 * np.sqrt(np.mean(errors**2)),
        "off 1 m %": 100 * np.mean(errors > GROSS_ERROR),
        "floating ‰": 1000 * np.sum(heights > FLOATING) / ours.sum(),
    }


def clutter_scores(points: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> Row:
    """How often objects of class 1 and low plants get class 1, and such objects class 5, in %."""
    points, rows = points - points.min(axis=0), np.isin(truth, (OTHER, VEGETATION))
    if len(corners := corners_of(points, np.isin(truth, TERRAIN))) < 3:
        return {}
    heights, labels, truth = heights_over(corners, points[rows]), labels[rows], truth[rows]
    objects = labels[(truth == OTHER) & (heights > LOWEST_OBJECT)]
    shrubs = labels[(truth == VEGETATION) & (heights > LOWEST_OBJECT) & (heights < HIGHEST_SHRUB)]
    shares = objects == OTHER, objects == VEGETATION, shrubs == OTHER
    return {
        name: 100 * each.mean()
        for name, each in zip(CLUTTER_SCORES, shares, strict=True)
        if len(each) >= FEWEST_OF_A_CLASS
    }


def with_defects(
    points: np.ndarray, returns: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Added points come last."""
    count, up = len(points), np.array([0, 0, 1])
    for name, percentile, reach in (("low noise", 1, (-2, -40)), ("high noise", 100, (10, 150))):
        rng = np.random.default_rng(0)
        strays = points[rng.choice(count, count // 200)]
        distances = np.sign(reach[0]) * rng.uniform(*np.abs(reach), len(strays))
        strays[:, 2] = np.percentile(points[:, 2], percentile) + distances
        yield name, np.r_[points, strays], np.r_[returns, np.ones_like(returns[: len(strays)])]
    yield (
        "strips",
        points + 0.15 * up * (np.random.default_rng(0).random((count, 1)) < 0.5),
        returns,
    )
    yield "rough", points + up * np.random.default_rng(0).normal(0, 0.08, (count, 1)), returns
    yield "no returns", points, np.zeros_like(returns)


def read_site(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    las = laspy.read(path)
    returns = np.stack([las.return_number, las.number_of_returns], axis=1)
    return np.asarray(las.xyz), returns, np.asarray(las.classification)


def model_scores(path: Path, labeller: Labeller, defects: bool = True) -> Row:
    points, returns, truth = read_site(path)
    labels = labeller(points, returns)
    row = {"mIoU3": mean_iou(labels, truth), **ground_scores(points, labels, truth)}
    row["false 7 %"] = 100 * np.mean(labels[(truth > 1) & (truth != NOISE)] == NOISE)
    is_rare = np.isin(labels, [*RARE_CLASSES])
    row["false rare %"] = 100 * np.mean(is_rare[np.isin(truth, MAIN_CLASSES)])
    for name, *spoiled in with_defects(points, returns) if defects else ():
        row[name] = mean_iou(found := labeller(*spoiled), truth)
        if len(found) > len(truth):
            row[f"{name.split()[0]} found %"] = 100 * np.mean(found[len(truth) :] == NOISE)
    each = ious(labels, truth, (*MAIN_CLASSES, NOISE, *RARE_CLASSES))
    row |= {name: each[code] for code, name in RARE_CLASSES.items() if code in each}
    others = ious(labels, truth, (OTHER, *MAIN_CLASSES, NOISE, *RARE_CLASSES))
    row |= clutter_scores(points, labels, truth)
    return row | ({"other": others[OTHER]} if OTHER in others else {})


def smrf_scores(path: Path, pdal: str) -> Row:
    """With the filter's defaults, after PDAL's two noise filters."""
    with tempfile.TemporaryDirectory() as folder:
        bare, filtered = laspy.read(path), Path(folder, "filtered.las")
        bare.classification[:] = np.ones(len(bare), np.uint8)
        for name in ("return_number", "number_of_returns"):  # SMRF refuses zeros
            bare[name] = np.maximum(bare[name], 1)
        bare.add_extra_dim(laspy.ExtraBytesParams("row", np.uint32))
        bare["row"] = np.arange(len(bare))
        bare.write(source := Path(folder, "bare.las"))
        stages = "elm", "outlier", "smrf", "--filters.smrf.ignore=Classification[7:7]"
        keep_rows = "--writers.las.extra_dims=all"
        subprocess.run([pdal, "translate", source, filtered, *stages, keep_rows], check=True)
        result = laspy.read(filtered)
    points, _, truth = read_site(path)
    return ground_scores(
        points, np.asarray(result.classification)[np.argsort(result["row"])], truth
    )


def seam_scores(path: Path, model: pc.Model) -> Row:
    """The share of labels, in %, that stay as they are with the default tiles."""
    source = laspy.read(path)
    whole = pc.predict(path, model=model).labels
    in_tiles = pc.predict(path, model=model, tile_size=np.ptp(source.x) / 3).labels
    in_halves, west = np.empty_like(whole), np.median(source.X) > source.X
    halves = {"west.laz": west, "east.laz": ~west}
    with tempfile.TemporaryDirectory() as cut, tempfile.TemporaryDirectory() as labelled:
        for name, rows in halves.items():
            source[rows].write(Path(cut, name))
        pc.predict_files(cut, out=labelled, model=model)
        for name, rows in halves.items():
            in_halves[rows] = laspy.read(Path(labelled, name)).classification
    return {
        "in tiles": 100 * np.mean(in_tiles == whole),
        "in halves": 100 * np.mean(in_halves == whole),
    }


def landform_scores(density: float, labeller: Labeller) -> Row:
    """The share of right labels, in %, on bare shapes in a square of 260 m, with 3 cm of noise."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-130, 130, (2, round(density * 260**2)))
    roof = (np.abs(x) < 75) & (np.abs(y) < 50)
    cases = {f"roof {height} m up": (height * roof, roof, 6) for height in (5, 12)}
    pits = {"round pit": (np.hypot(x, y), 3.6), "square pit": (np.maximum(abs(x), abs(y)), 0.9)}
    for name, (distance, face) in pits.items():  # four faces of 10 m, at 70° and at 85°
        heights = sum(10 * np.clip((distance - foot) / face, 0, 1) for foot in (30, 45, 60, 75))
        cases[name] = heights, (distance > 30) & (distance < 100), 2
    row = {}
    for name, (heights, scored, code) in cases.items():
        points = np.stack([x, y, heights + rng.normal(0, 0.03, len(x))], axis=1)
        row[name] = 100 * np.mean(labeller(points, np.ones((len(x), 2), np.uint8))[scored] == code)
    return row


def print_table(rows: Iterable[tuple[str, Row]]) -> None:
    """A rare class comes after the columns, where a site has it."""
    done, rare = [], [*RARE_CLASSES.values(), "other", *CLUTTER_SCORES]
    for name, row in rows:
        columns = [key for key in row if key not in rare]
        if not done:
            print(f"{'':24}" + "".join(f"{key:>13}" for key in columns))
        done.append([row[key] for key in columns])
        others = "".join(f"  {key} {row[key]:.1f}" for key in rare if key in row)
        print(f"{name:24}" + "".join(f"{value:13.3f}" for value in done[-1]) + others, flush=True)
    if done:
        print(f"{'mean':24}" + "".join(f"{value:13.3f}" for value in np.mean(done, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="*")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--plugin", help="the file that registers the model's network")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--smrf", metavar="PDAL", help="score the ground filter of this program")
    instead.add_argument("--clean", action="store_true", help="leave out the defects")
    instead.add_argument("--seams", action="store_true", help="compare tiles, and halves")
    instead.add_argument("--landforms", action="store_true", help="score bare roofs and pits")
    options = parser.parse_args()
    if options.plugin:
        import_plugin(options.plugin)
    labeller = partial(label, model=(model := pc.load(options.model)))

    if options.landforms:
        print_table((f"{n} points/m²", landform_scores(n, labeller)) for n in (1, 3, 10))
        return
    score = partial(model_scores, labeller=labeller, defects=not options.clean)
    if options.smrf:
        score = partial(smrf_scores, pdal=options.smrf)
    elif options.seams:
        score = partial(seam_scores, model=model)
    print_table((path.stem, score(path)) for path in options.sites)


if __name__ == "__main__":
    main()
