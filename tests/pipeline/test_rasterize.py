"""`rasterize` and `pointcarlo raster`, on scenes whose rasters are known."""

import json
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
from pyproj import CRS
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.io.crs import CrsParts, Unit, height_crs
from tests import village

ORIGIN = np.array([700_000.0, 6_600_000.0, 0.0])
FOOT = 1200 / 3937
ALL = "terrain,surface,canopy,density,intensity"


def slope(x, y):
    return 100 + 0.2 * x + 0.05 * y


def scene(density=10, side=60):
    """A slope with a house, a pond, a wire, and a flat crown that one pulse in six goes through."""
    rng = np.random.default_rng(0)
    x, y = (rng.random((2, int(density * side**2))) * (side - 0.01)).round(2)
    is_house = (abs(x - 15) < 8) & (abs(y - 15) < 8)
    is_crown = (np.hypot(x - 42, y - 42) < 10) & (rng.random(len(x)) > 1 / 6)
    is_wire = (abs(y - 5) < 0.1) & (x > 30)
    is_pond = (abs(x - 15) < 8) & (abs(y - 45) < 8)
    cases = [is_house, is_crown, is_wire, is_pond]
    z = slope(x, y) + np.select(cases, [6, 12, 9, -1])
    fields = {
        "classification": np.select(cases, [6, 5, 14, 9], 2).astype(np.uint8),
        "return_number": rng.choice([1, 1, 1, 2], len(x)).astype(np.uint8),
        "intensity": rng.integers(0, 1000, len(x)).astype(np.uint16),
    }
    return pc.io.Scan(np.c_[x, y, z.round(3)] + ORIGIN, fields, CRS("EPSG:2154"))


def part(scan, rows):
    taken = village.subset(scan, rows)
    taken.crs = scan.crs
    return taken


def with_points(scan, points, code, **fields):
    longer = part(scan, np.r_[np.arange(len(scan)), np.zeros(len(points), int)])
    longer.points[len(scan) :] = points
    for name, value in {"classification": code, **fields}.items():
        longer.fields.setdefault(name, np.zeros(len(longer), np.uint8))[len(scan) :] = value
    return longer


class Raster(NamedTuple):
    values: np.ndarray
    x: np.ndarray
    y: np.ndarray
    profile: dict

    def around(self, x, y, radius):
        return self.values[np.hypot(self.x - x, self.y - y) < radius]


def read(path, origin=ORIGIN):
    """Its rows run north, and its cells' centres are measured from the origin."""
    with rasterio.open(path) as file:
        values = file.read(1, masked=True).filled(np.nan)[::-1]
        y, x = (np.indices(values.shape) + 0.5) * file.res[0]
        profile = file.profile | {"res": file.res, "bounds": file.bounds, "units": file.units}
        profile |= {"descriptions": file.descriptions, **file.tags(ns="IMAGE_STRUCTURE")}
        return Raster(
            values, x + file.bounds[0] - origin[0], y + file.bounds[1] - origin[1], profile
        )


@pytest.fixture
def make(tmp_path_factory):
    def rasterize(*scans, suffix="las", origin=ORIGIN, **options):
        folder = tmp_path_factory.mktemp("rasters")
        files = [village.write(folder / f"{n}.{suffix}", scan) for n, scan in enumerate(scans)]
        paths = pc.rasterize(files, out=folder / "maps", **options)
        assert sorted((folder / "maps").iterdir()) == sorted(paths.values())
        return {kind: read(path, origin) for kind, path in paths.items()}

    return rasterize


def assert_same(found, expected):
    for kind, raster in expected.items():
        assert found[kind].profile == raster.profile
        np.testing.assert_array_equal(found[kind].values, raster.values, err_msg=kind)


def by_cell(scan, raster, operation, values, start):
    cells = ((scan.points - ORIGIN)[:, 1::-1] // raster.profile["res"][0]).astype(int)
    found = np.full(raster.values.shape, start, float)
    operation.at(found, tuple(cells.T), values)
    return found


def test_the_default_is_three_cloud_optimised_rasters_on_one_round_grid(make):
    scan = scene()
    rasters = make(part(scan, (scan.points[:, :2] > ORIGIN[:2] + 3.3).all(axis=1)))
    assert list(rasters) == ["terrain", "surface", "canopy"]
    for kind, raster in rasters.items():
        assert raster.profile["bounds"] == (700_003, 6_600_003, 700_060, 6_600_060)
        expected = {"dtype": "float32", "nodata": -9999, "LAYOUT": "COG", "res": (1, 1)}
        expected |= {"descriptions": (kind,), "units": ("metre",), "crs": "EPSG:2154"}
        assert {key: raster.profile[key] for key in expected} == expected
        assert not np.isnan(raster.values).any()


@pytest.mark.parametrize(("density", "expected"), [(0.3, 5), (1, 2), (15, 0.5), (60, 0.25)])
def test_the_resolution_follows_the_density_of_a_strip_and_not_of_its_box(make, density, expected):
    scan = scene(density, side=40 if density > 1 else 300)
    x, y, _ = (scan.points - ORIGIN).T
    (raster,) = make(part(scan, abs(x - y) < x.max() / 4), kinds="density").values()
    assert raster.profile["res"][0] == expected


@pytest.mark.parametrize("resolution", [0.25, 0.5, 1, 2])
def test_each_kind_holds_what_it_should(make, resolution):
    scan = scene()
    terrain, surface, canopy, density, mean = make(scan, kinds=ALL, resolution=resolution).values()

    above = terrain._replace(values=terrain.values - slope(terrain.x, terrain.y))
    np.testing.assert_allclose(above.around(30, 15, 20), 0, atol=0.005)  # also under the house
    np.testing.assert_allclose(above.around(15, 45, 6), -1, atol=0.005)

    tops = by_cell(scan, surface, np.fmax, scan.points[:, 2], np.nan)
    is_hit = ~np.isnan(tops)
    np.testing.assert_allclose(surface.values[is_hit], tops[is_hit], atol=1e-4)
    roof = surface._replace(values=surface.values - slope(surface.x, surface.y)).around(15, 15, 6)
    np.testing.assert_allclose(roof, 6, atol=0.3)

    np.testing.assert_allclose(canopy.around(42, 42, 8), 12, atol=0.005)
    assert not canopy.values[np.hypot(canopy.x - 42, canopy.y - 42) > 10 + 2 * resolution].any()

    firsts = by_cell(scan, density, np.add, scan.fields["return_number"] == 1, 0)
    np.testing.assert_allclose(density.values, firsts / resolution**2, rtol=1e-6)
    sums, counts = (by_cell(scan, mean, np.add, each, 0) for each in (scan.fields["intensity"], 1))
    np.testing.assert_allclose(mean.values, sums / np.where(counts, counts, np.nan), rtol=1e-6)


def test_a_coarse_cell_on_a_slope_has_its_tallest_plant_and_not_its_highest(make):
    plants = ORIGIN + np.array(
        [[40.5, 20.5, slope(40.5, 20.5) + 3], [49.5, 29.5, slope(49.5, 29.5) + 2]]
    )
    canopy = make(with_points(scene(), plants, 4), resolution=10)["canopy"]
    assert canopy.around(45, 25, 1) == pytest.approx(3, abs=0.005)


def test_a_narrow_roof_between_crowns_is_no_pit(make):
    scan = scene()
    is_roof = abs(scan.points[:, 0] - ORIGIN[0] - 42.5) <= 0.5
    scan.fields["classification"][is_roof & (scan.fields["classification"] == 5)] = 6
    canopy = make(scan, resolution=1)["canopy"]
    assert not canopy.values[36:48, 42].any()
    assert canopy.values[36:48, [41, 43]].min() > 11.9


@pytest.mark.parametrize("resolution", [0.1, 0.7, 3])
def test_files_windows_and_the_order_of_points_leave_no_trace(make, resolution):
    """At 0.1, there are several windows. The extra point moves their edges."""
    scan = scene(density=6)
    scan.points[:, 2] += np.random.default_rng(1).normal(0, 0.2, len(scan)).round(1)
    x, y, _ = (scan.points - ORIGIN).T
    whole = make(scan, kinds=ALL, resolution=resolution)
    lines = np.where(x + 0.3 * y < 20, 0, 1 + np.arange(len(x)) % 2)
    parts = [part(scan, np.flatnonzero(lines == line)[::-1]) for line in (2, 0, 1)]
    assert_same(make(*parts, kinds=ALL, resolution=resolution), whole)

    wider = with_points(scan, ORIGIN + np.array([[-77.7, 133.3, 100]]), 1)
    for kind, raster in make(wider, kinds=ALL, resolution=resolution).items():
        height, width = whole[kind].values.shape
        np.testing.assert_array_equal(raster.values[:height, -width:], whole[kind].values)


def test_noise_withheld_points_and_far_strays_do_not_count(make, caplog):
    clean = scene()
    scan = with_points(clean, ORIGIN + np.array([[20, 30, 900], [80, 30, 900]]), 18)
    scan = with_points(scan, ORIGIN + np.array([[21, 30, 0]]), 7)
    scan = with_points(scan, ORIGIN + np.array([[30, 30, 500], [-9, 30, 500]]), 2, withheld=1)
    scan = with_points(scan, [[0, 0, 0]] * 500 + [ORIGIN + 9000], 2)
    alone = with_points(part(clean, slice(1)), [ORIGIN * 1.1], 2)
    found = make(scan, part(alone, slice(1, 2)), part(clean, slice(0)), kinds=ALL)
    assert "left out: 502 in all" in caplog.text
    assert_same(found, make(clean, kinds=ALL))


def test_a_small_second_site_is_no_stray(make):
    small = part(scene(side=15), slice(None))
    small.points[:, 0] += 5000
    terrain = make(scene(density=1, side=200), small, kinds="terrain", resolution=2)["terrain"]
    assert not np.isnan(terrain.around(5007, 7, 5)).any()
    assert np.isnan(terrain.around(2500, 100, 2000)).all()


def test_a_corridor_is_not_filled_to_its_hull_and_a_canal_is(make):
    scan = scene(density=1, side=300)
    x, y, _ = (scan.points - ORIGIN).T
    is_kept = ((x < 40) | (y < 40)) & (abs(x - 150) > 10)
    rasters = make(part(scan, is_kept), kinds=ALL, resolution=1)
    for raster in rasters.values():
        assert np.isnan(raster.values[(raster.x > 52) & (raster.y > 52)]).all()
        assert np.isnan(raster.around(250, 54, 10)).all()
    terrain = rasters["terrain"]
    assert not np.isnan(
        terrain.values[(terrain.x < 39) | (terrain.y < 39) & (terrain.x < 135)]
    ).any()
    assert terrain.around(150.5, 20.5, 0.1) == pytest.approx(slope(150.5, 20.5), abs=0.01)
    assert np.isnan(rasters["surface"].around(150, 20, 7)).all()
    assert not rasters["density"].around(150, 20, 7).any()


def test_a_forest_that_the_surveys_edge_cuts_has_no_rim_of_zeros(make):
    scan = scene()
    x, y, _ = (scan.points - ORIGIN).T
    canopy = make(part(scan, x + y < 84), resolution=0.5)["canopy"].around(42, 42, 7)
    assert 0.4 < np.isnan(canopy).mean() < 0.5
    assert np.mean(canopy == 0) < 0.01


@pytest.mark.parametrize(
    ("crs", "lengths", "unit"),
    [
        ("EPSG:2263", [FOOT] * 3, "US survey foot"),
        ("EPSG:26918+6360", [1, 1, FOOT], "US survey foot"),
        ("EPSG:2154+5715", [1, 1, -1], "metre"),
    ],
)
def test_the_rasters_have_the_files_units(make, crs, lengths, unit):
    scan, origin = scene(), np.array([600_000, 200_000, 0])
    scan.points, scan.crs = ((scan.points - ORIGIN) / lengths).round(3) + origin, CRS(crs)
    terrain, surface, canopy, density, _ = make(scan, kinds=ALL, origin=origin).values()
    assert terrain.profile["res"][0] == (1 if lengths[0] == 1 else 3)
    assert CRS(terrain.profile["crs"].to_wkt()) == CRS(crs)
    assert terrain.profile["units"] == (unit,)
    house, crown = (np.array([at, at, 3]) / lengths[0] for at in (15, 42))
    assert terrain.around(*house).mean() * lengths[2] == pytest.approx(slope(15, 15), abs=0.1)
    assert surface.around(*house).mean() * lengths[2] == pytest.approx(slope(15, 15) + 6, abs=0.2)
    np.testing.assert_allclose(canopy.around(*crown) * abs(lengths[2]), 12, atol=0.01)
    assert np.median(density.values) == pytest.approx(7.5, abs=0.7)


@pytest.mark.parametrize(
    ("crs", "unit"),
    [
        (CrsParts(CRS(2154), height_crs(Unit("foot", 0.3048))).joined(), "foot"),
        (CrsParts(CRS(2154), height_crs(Unit("metre", 1))).joined(), "metre"),
        (CRS(2154).to_3d(), "metre"),
    ],
)
def test_heights_that_geotiff_cannot_describe_keep_their_map_and_their_unit(make, crs, unit):
    scan = scene(density=1)
    scan.crs = crs
    profile = make(scan, kinds="surface")["surface"].profile
    assert (profile["crs"], profile["units"]) == ("EPSG:2154", (unit,))


def test_a_table_without_classes_or_returns_gives_the_kinds_that_need_none(make):
    scan = pc.io.Scan(scene().points, {"my value": np.where(np.arange(36_000) % 9, 2.5, np.nan)})
    rasters = make(scan, suffix="csv", kinds=" Surface, density,my value", resolution=2)
    assert rasters["density"].values.mean() == pytest.approx(10)
    assert (rasters["my value"].values == 2.5).all()
    with pytest.raises(ValueError, match=r"no field 'classification'.*pointcarlo predict"):
        make(scan, suffix="csv")


def test_missing_ground_or_vegetation_is_pointed_out(make, caplog):
    scan = scene()
    scan.fields["classification"][scan.fields["classification"] == 5] = 1
    is_east = scan.points[:, 0] > ORIGIN[0] + 50
    scan.fields["classification"][is_east] = 1
    make(part(scan, ~is_east), part(scan, is_east))
    assert "1.las: it has no ground" in caplog.text
    assert "no vegetation" in caplog.text


def changed(points=None, crs="EPSG:2154", code=None, density=3):
    scan = scene(density)
    scan.points, scan.crs = points(scan.points) if points else scan.points, crs and CRS(crs)
    if code is not None:
        scan.fields["classification"][:] = code
    return scan


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ([{"code": 1}], {}, "no ground"),
        ([{"code": 1}], {"kinds": "canopy"}, "no ground"),
        ([{"code": 7}], {"kinds": "surface"}, "no points except noise"),
        ([{"density": 0}], {}, "no points"),
        ([{}, {"crs": "EPSG:32631"}], {}, "coordinate system .*UTM zone 31N"),
        ([{}, {"crs": None}], {}, r"1.las: its coordinate system \(none\)"),
        ([{}, {"points": lambda p: p + 200_000}], {}, "past the limit"),
        ([{"points": lambda p: np.r_[p[:5000], p[5000:] + 200_000]}], {}, "past the limit"),
        ([{"points": lambda p: p / [1e5, 1e5, 1], "crs": "EPSG:4326"}], {}, "degrees"),
        ([{"points": lambda p: p / [1e5, 1e5, 1], "crs": None}], {}, "degrees"),
        ([{"points": lambda p: ((p - ORIGIN) * 1000).round(), "crs": None}], {}, "--units"),
        ([{}], {"kinds": "terain"}, "no field 'terain'.*its fields are"),
        ([{}], {"kinds": ","}, "kinds must be"),
        ([{}], {"resolution": 0}, "resolution must be"),
        ([{}], {"resolution": 0.001}, "must be from 0.01"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_file(tmp_path, changes, options, message):
    files = [village.write(tmp_path / f"{n}.las", changed(**c)) for n, c in enumerate(changes)]
    with pytest.raises(ValueError, match=message):
        pc.rasterize(files, out=tmp_path / "maps", **options)
    assert not list(tmp_path.glob("maps/*"))


def test_a_run_that_fails_leaves_the_earlier_rasters(tmp_path):
    file, out = village.write(tmp_path / "a.laz", scene()), tmp_path / "maps"
    pc.rasterize(file, out=out, resolution=2)
    before = {path: path.read_bytes() for path in out.iterdir()}

    def interrupt(fraction, text):
        if "canopy.tif" in text:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pc.rasterize(file, out=out, overwrite=True, progress=interrupt)
    damaged = village.write(tmp_path / "b.laz", scene())
    damaged.write_bytes(damaged.read_bytes()[:-20_000])
    with pytest.raises(ValueError, match=r"b\.laz"):
        pc.rasterize([file, damaged], out=out, overwrite=True)
    with pytest.raises(ValueError, match=r"terrain\.tif: it exists already"):
        pc.rasterize(file, out=out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    fractions = []
    (out / "terrain.tif.aux.xml").write_text("<PAMDataset/>")
    pc.rasterize(file, out=out, overwrite=True, progress=lambda done, _: fractions.append(done))
    assert read(out / "terrain.tif").profile["res"] == (1, 1)
    assert set(out.iterdir()) == set(before)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_without_rasterio_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match="pip install rasterio"):
        pc.rasterize(tmp_path, out=tmp_path)


def test_the_command_prints_its_rasters(tmp_path, capsys):
    village.write(tmp_path / "survey/a.laz", scene())
    command = ["raster", f"{tmp_path}/survey/*.laz", "--out", str(tmp_path), "--resolution", "2"]
    for extra in ([], ["--json", "--overwrite", "--kinds", "density"]):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command + extra)
    *lines, facts = capsys.readouterr().out.splitlines()
    assert lines[2] == f"{tmp_path / 'canopy.tif'}: 30 by 30 cells at a resolution of 2"
    assert json.loads(facts) == {
        "results": [{"kind": "density", "output": str(tmp_path / "density.tif")}],
        "resolution": 2,
        "width": 30,
        "height": 30,
        "bounds": [700_000, 6_600_000, 700_060, 6_600_060],
    }


def test_a_town_follows_a_triangulation_of_all_its_ground_and_has_no_pits(real_data, tmp_path):
    file = real_data / "aerial/train/fr_0770_77050_627755.laz"
    paths, scan = pc.rasterize(file, out=tmp_path), pc.io.read(file)
    origin = scan.points.min(axis=0) * [1, 1, 0]
    terrain, canopy = read(paths["terrain"], origin), read(paths["canopy"], origin).values
    ground = scan.points[scan.fields["classification"] == 2] - origin
    errors = (
        LinearNDInterpolator(ground[:, :2], ground[:, 2])(terrain.x, terrain.y) - terrain.values
    )
    assert np.mean(abs(errors[~np.isnan(errors)]) < 0.15) > 0.95
    assert np.mean(ndimage.median_filter(canopy, 3) - canopy > 2) < 0.01


def test_the_command_does_not_wait_for_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from pointcarlo.cli import main; main()"
    file = village.write(tmp_path / "a.laz", scene())
    subprocess.run([sys.executable, "-c", code, "raster", file, "--out", tmp_path], check=True)
    assert read(tmp_path / "canopy.tif").around(42, 42, 1) == pytest.approx(12, abs=0.005)
