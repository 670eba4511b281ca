import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import pointcarlo as pc
from pointcarlo.classes import AS_THEY_ARE
from pointcarlo.pictures.colours import by_error, by_value, class_pairs, standard_styles
from pointcarlo.pictures.depth_buffer import Camera, DepthBuffer
from pointcarlo.pictures.statistics import ValueSummary
from tests import figures, village

RED, BLUE, WHITE = [255, 0, 0], [0, 0, 255], [255, 255, 255]


def square(z=0.0, side=1.0):
    x, y = np.mgrid[0:1:60j, 0:1:60j].reshape(2, -1) * side
    return np.column_stack([x, y, np.full_like(x, z)])


def drawn(points, camera, colours):
    seen = camera.axes() @ points.T
    buffer = DepthBuffer(np.stack([seen.min(axis=1), seen.max(axis=1)]), 200)
    buffer.add(seen, colours)
    return buffer


def where(image, colour):
    """The mean row and column of a pure colour, however it is shaded."""
    return np.argwhere(((image > 0) == (np.array(colour) > 0)).all(axis=2)).mean(axis=0)


@pytest.mark.parametrize(
    ("camera", "right", "up"),
    [
        (Camera(), [1, 0, 0], [0, 1, 0]),
        (Camera(tilt=90), [1, 0, 0], [0, 0, 1]),
        (Camera(tilt=90, turn=90), [0, 1, 0], [0, 0, 1]),
        (Camera(tilt=90, up="y"), [0, 0, 1], [0, 1, 0]),
    ],
)
def test_directions_are_not_mirrored(camera, right, up):
    raster = drawn(np.array([right, up], float) + 6e6, camera, np.array([RED, BLUE], np.uint8))
    image = raster.image()
    assert where(image, RED) - where(image, BLUE) == pytest.approx(
        [1 / raster.pixel_length] * 2, 0.01
    )
    assert np.cross(right, up) == pytest.approx(camera.axes()[2])


@pytest.mark.parametrize(("tilt", "seen"), [(0, RED), (180, BLUE)])
def test_near_points_hide_far_ones_in_any_order(tilt, seen):
    points = np.concatenate([square(z=0.2), square()])
    colours = np.repeat(np.array([RED, BLUE], np.uint8), 3600, axis=0)
    order = np.random.default_rng(0).permutation(7200)
    image = drawn(points[order], Camera(tilt), colours[order]).image()
    assert ((image[10:-10, 10:-10] > 0) == (np.array(seen) > 0)).all()


def test_ground_is_darker_beside_a_roof():
    points = square()
    points[points[:, 0] > 0.5, 2] = 0.2
    image = drawn(points, Camera(), np.full((3600, 3), 200, np.uint8)).image()
    assert image[20:-20, 94:98].mean() < 0.85 * image[20:-20, 20:60].mean()


def test_the_scale_bar_measures_the_picture_in_metres(view):
    figure = view(pc.io.Scan(square(side=1000)), "--units ft")
    assert "50 m" in figure.words
    bar = np.ptp(figure.axes[0].lines[0].get_xdata()) * figure.dpi
    cloud = (figure.pixels[100] < 255).any(axis=1).sum()
    assert bar / cloud == pytest.approx(50 / 304.8, rel=0.03)
    assert "200 units" in view(None).words


def test_classes_have_their_names_shares_and_colours(view):
    points = square()
    codes = np.where(points[:, 0] < 0.25, 6, np.where(points[:, 0] < 0.5, 3, 5))
    figure = view(pc.io.Scan(points, {"classification": codes}), "--merge 3,4=5")
    assert {"5 vegetation (75.0%)", "6 building (25.0%)"} <= set(figure.words)
    for column, code in ((20, 6), (80, 5)):
        pixel, listed = (
            figure.pixels[100, column],
            np.array(to_rgb(standard_styles(AS_THEY_ARE)[code][1])),
        )
        assert pixel / pixel.sum() == pytest.approx(listed / listed.sum(), abs=0.01)
    assert imread("a.png").std() > 0.1
    assert sorted(path.name for path in Path().iterdir()) == ["a.npz", "a.png"]


def test_class_names_are_those_that_models_use():
    for code in range(256):
        name = standard_styles(AS_THEY_ARE).get(code, [""])[0]
        assert name == AS_THEY_ARE.standard_name(code)


def test_the_default_is_the_first_of_class_rgb_and_height_that_varies(view):
    points = square()
    x, zero = points[:, 0].round(), np.zeros(3600)
    fields = {"classification": zero, "red": x, "green": zero, "blue": 1 - x}
    figure = view(pc.io.Scan(points, fields))
    assert "a.npz: colour" in figure.words
    assert where(figure.pixels, RED)[1] > 140 > 60 > where(figure.pixels, BLUE)[1]
    assert "a.npz: classification" in view(pc.io.Scan(points, fields | {"classification": x})).words
    assert "a.npz: height" in view(pc.io.Scan(points, fields | {"red": zero, "blue": zero})).words


def test_a_colour_bar_ignores_wild_values_and_marks_missing_ones():
    values = np.linspace(0, 1, 1000)
    values[[3, 4]] = 1e30, np.nan
    colouring = by_value("v", ValueSummary(values))
    assert (colouring.bar.norm.vmin, colouring.bar.norm.vmax) == pytest.approx((0, 1), abs=0.01)
    expected = colouring.bar.to_rgba(values[[3, 500]])[:, :3] * 255
    assert colouring.paint(values)[[3, 500]] == pytest.approx(expected, abs=1)
    ((text, colour),) = colouring.legend
    assert text == "no value (0.1%)"
    assert colouring.paint(values)[4] / 255 == pytest.approx(to_rgb(colour))


def test_errors_are_counted_after_merging_and_ignoring(view):
    truth = np.repeat([2, 3, 6, 0], [1500, 1000, 500, 600])
    given = np.repeat([2, 5, 2, 6, 2], [1500, 1000, 300, 200, 600])
    scan = pc.io.Scan(square(), {"classification": truth, "guess": given})
    figure = view(scan, "--color guess --reference a.npz --merge 3=5 --ignore 0")
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["right (90.0%)", "6 building as 2 ground (10.0%)", "ignored"]


def test_each_error_has_the_colour_of_its_legend_entry():
    truth = np.repeat(np.arange(9), np.arange(1, 10))
    pairs = class_pairs(np.zeros(45, int), truth, np.ones(45, bool))
    errors = by_error("errors", ValueSummary(pairs, are_classes=True), {})
    legend = {text.split(" (")[0]: to_rgb(colour) for text, colour in errors.legend}
    for code, colour in zip(truth, errors.paint(pairs), strict=True):
        entry = "right" if code == 0 else "other errors" if code < 3 else f"{code} as 0"
        assert colour / 255 == pytest.approx(legend[entry])


def test_outliers_and_nan_rows_are_counted_and_change_nothing(view):
    clean = village.scan().points
    expected = view(pc.io.Scan(clean), "--tilt 50").pixels
    strays = [[20, 20, 1400], [-6e6, 0, 100], [np.nan, 0, 0], [0, np.inf, 0], [1e308, 0, 0]]
    figure = view(pc.io.Scan(np.concatenate([strays, clean])), "--tilt 50")
    assert np.array_equal(figure.pixels, expected)
    left_out = "3 without a position left out; 2 far from the rest left out"
    assert f"{len(clean) + 5:,} points; {left_out}" in figure.words
    assert "1e+06 units" in view(None, "--keep-outliers").words


@pytest.mark.parametrize(
    "points",
    [[[1, 2, 3]], [[1, 2, 3]] * 30, [[0, 0, 0], [0, 0, 9]], [[0, 0, 0], [0, 1e-9, 0]]],
    ids=["one", "duplicates", "end-on", "tiny"],
)
def test_the_smallest_clouds_are_visible(view, points):
    assert (view(pc.io.Scan(points)).pixels != WHITE).any(axis=2).sum() > 10


def test_a_mesh_is_drawn_as_a_surface(view):
    pixels = view(figures.CUBE, name="cube.ply").pixels
    assert (pixels[10:-10, 10:-10] != WHITE).any(axis=2).all()


@pytest.mark.filterwarnings("error")
def test_names_stay_plain_text_whatever_the_users_settings(view):
    field, kinds = r"$\oops$", np.array([r"$\frac$", "樹\x1b"] * 1800)
    with matplotlib.rc_context({"text.usetex": True}):
        figure = view(pc.io.Scan(square(), {field: kinds}), f"--color {field}", name="$_^$.npz")
    assert {rf"$_^$.npz: {field}", r"$\frac$ (50.0%)", "樹? (50.0%)"} <= set(figure.words)


def test_a_legend_lists_only_the_commonest_classes(view):
    figure = view(pc.io.Scan(square(), {"label": np.arange(3600) // 2}))
    assert "and 1,780 rarer ones" in figure.words


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--color nothing", "no field 'nothing'; its fields are: label, blank, wide"),
        ("--color rgb", "no field 'rgb'"),
        ("--color blank", "is NaN"),
        ("--color wide", "several values per point"),
        ("--color blank --reference a.npz", "does not hold class codes"),
        ("--reference short.npz", "short.npz: it has 5 points, but the file to be drawn has 3,600"),
        ("--reference shuffled.npz", "in the same order"),
        ("--reference a.npz --ignore 1", "leaves no point"),
        ("--ignore 1", "--reference"),
        ("--out a.npz", "must name a .png"),
        ("--tilt nan", "--tilt"),
        ("--turn inf", "--turn"),
        ("--up w", "--up"),
        ("--size 100000", "--size"),
    ],
)
def test_a_mistake_is_named_and_the_old_picture_stays(view, flags, cause):
    fields = {"label": np.ones(3600, int), "blank": np.full(3600, np.nan), "wide": square()}
    pc.io.write("short.npz", pc.io.Scan(square()[:5]))
    pc.io.write("shuffled.npz", pc.io.Scan(square()[::-1], fields))
    Path("a.png").write_text("from before")
    assert cause in view(pc.io.Scan(square(), fields), flags)
    assert Path("a.png").read_text() == "from before"


def test_a_file_without_positions_is_refused(view):
    assert "no point with finite" in view(pc.io.Scan(np.full((3, 3), np.nan)))


def test_drawing_does_not_import_torch(tmp_path):
    village.write(tmp_path / "a.laz")
    command = [sys.executable, "-X", "importtime", "-m", "pointcarlo", "view", "a.laz"]
    command += ["--out", "a.png", "--size", "200"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "matplotlib" in result.stderr
    assert "torch" not in result.stderr
