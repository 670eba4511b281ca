import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from pointcarlo.pipeline.paths import plan_outputs
from pointcarlo.survey import tiles
from tests import village

pytestmark = pytest.mark.usefixtures("one_validation")


def labels_of(scan, **options):
    return pc.predict(scan, model=village.model(), **{"keep": "none"} | options).labels


def accuracy(scan):
    return np.mean(labels_of(scan) == scan.fields["classification"])


def test_codes_are_written_back_in_input_order(tmp_path):
    scan = village.scan()
    truth = scan.fields["classification"].copy()
    scan.fields["classification"][:] = 0
    rows = np.random.default_rng(0).permutation(np.r_[: len(scan), :100])
    source = village.write(tmp_path / "in.laz", village.subset(scan, rows))
    labels = labels_of(source, out=tmp_path / "out.laz")

    written = pc.io.read(tmp_path / "out.laz")
    np.testing.assert_array_equal(written.points, pc.io.read(source).points)
    np.testing.assert_array_equal(written.fields["classification"], labels)
    assert set(labels) == {2, 5, 64}
    assert np.mean(labels == truth[rows]) > 0.95


def test_feet_get_the_labels_of_metres():
    scan = village.scan()
    in_feet = pc.io.Scan(scan.points / 0.3048, scan.fields, CRS("EPSG:2222"))
    np.testing.assert_array_equal(labels_of(in_feet), labels_of(scan))


@pytest.mark.parametrize(
    ("units", "lengths", "crs"),
    [
        (None, [1, 1, 1200 / 3937], "EPSG:26910+6360"),
        ("cm,ft", [0.01, 0.01, 0.3048], None),
        ("m", [1, 1, 1], "EPSG:2222"),
    ],
)
def test_units_come_from_the_option_or_else_the_crs(tmp_path, units, lengths, crs):
    scan = village.scan()
    other = pc.io.Scan(scan.points / lengths, scan.fields, crs and CRS(crs))
    labels = labels_of(other, units=units)
    np.testing.assert_array_equal(labels, labels_of(scan))
    scores = pc.evaluate(
        village.write(tmp_path / "a.npz", other), model=village.model(), units=units
    )
    assert scores.accuracy == np.mean(labels == scan.fields["classification"])


def test_coordinates_that_are_no_lengths_on_a_map_are_refused():
    degrees = village.scan().points / [1e5, 1e5, 1] + [2.3, 48.8, 0]
    with pytest.raises(ValueError, match="look like degrees"):
        labels_of(pc.io.Scan(degrees))
    with pytest.raises(ValueError, match="degrees of longitude"):
        labels_of(pc.io.Scan(degrees, crs=CRS("EPSG:4326")), units="m")
    with pytest.raises(ValueError, match="geocentric"):
        labels_of(pc.io.Scan(degrees, crs=CRS("EPSG:4978")))
    assert len(labels_of(pc.io.Scan(degrees[:50]), units="m")) == 50


@pytest.mark.parametrize("suffix", [".laz", ".ply"])
def test_kept_classes_stay_and_the_others_get_a_confidence(tmp_path, suffix):
    scan = village.scan()
    plain, is_noise = np.zeros(len(scan), int), np.arange(len(scan)) % 9 == 0
    plain[~is_noise] = labels_of(village.subset(scan, ~is_noise))
    scan.fields["classification"][is_noise] = 7
    source, out = village.write(tmp_path / f"a{suffix}", scan), tmp_path / f"b{suffix}"
    options = {"field": "guess", "confidence": "trust", "keep": [7, 300]}
    result = pc.predict(source, model=village.model(), out=out, **options)

    written = pc.io.read(out).fields
    np.testing.assert_array_equal(written["classification"], scan.fields["classification"])
    np.testing.assert_array_equal(written["guess"], np.where(is_noise, 7, plain))
    np.testing.assert_array_equal(written["trust"], result.confidence)
    assert not result.confidence[is_noise].any()
    trust, right = result.confidence[~is_noise], (plain == written["classification"])[~is_noise]
    assert 1 / 3 <= trust.min() <= trust.max() <= 1
    assert trust[right].mean() > trust[~right].mean()


def test_tiles_leave_no_seams():
    scan = village.scan(3, side=140)
    strip = village.subset(scan, scan.points[:, 1] < 40)
    fractions = []
    tiled = labels_of(strip, tile_size=40, progress=lambda done, text: fractions.append(done))
    assert np.mean(tiled == labels_of(strip)) >= 0.999
    assert len(fractions) > 4
    assert fractions == sorted(fractions)


def test_accuracy_survives_a_shift_outliers_thinning_and_missing_returns():
    scan = village.scan(4, side=120)
    plain = accuracy(scan)
    assert accuracy(pc.io.Scan(scan.points + np.array([5e5, 5e6, 0]), scan.fields)) > plain - 0.01
    assert accuracy(village.subset(scan, slice(None, None, 4))) > 0.9
    assert (
        accuracy(pc.io.Scan(scan.points, {"classification": scan.fields["classification"]})) > 0.9
    )
    scan.points[:3, 2] += 1300
    assert accuracy(scan) > plain - 0.01


def test_nan_rows_stay_in_place_unlabelled():
    scan = village.scan()
    finite = np.arange(len(scan)) % 7 != 0
    scan.points[~finite, 1] = np.nan
    result = pc.predict(scan, model=village.model(), keep="none")
    np.testing.assert_array_equal(result.labelled, finite)
    np.testing.assert_array_equal(result.labels[finite], labels_of(village.subset(scan, finite)))
    assert (result.labels[~finite] == -1).all()


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_scans(size):
    assert labels_of(pc.io.Scan(np.zeros((size, 3)))).shape == (size,)


def test_a_model_that_needs_colour_says_so(tmp_path):
    scan = village.scan()
    colours = ("red", "green", "blue")
    scan.fields |= dict.fromkeys(colours, scan.fields["classification"] / np.float32(255))
    data = village.write(tmp_path / "colour.laz", scan)
    model = pc.train("segment", data, out=tmp_path / "run", inputs=colours, **village.QUICK)
    with pytest.raises(ValueError, match="no field 'red'"):
        pc.predict(village.scan(), model=model)
    scan.fields |= dict.fromkeys(colours, np.zeros(len(scan)))
    with pytest.raises(ValueError, match="all are zero"):
        pc.predict(scan, model=model)


def test_what_cannot_be_labelled_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="degrees"):
        labels_of(pc.io.Scan(np.zeros((1, 3)), crs=CRS("EPSG:4326")))
    with pytest.raises(ValueError, match="past the limit"):
        labels_of(pc.io.Scan(np.full((1, 3), 3e38)))
    with pytest.raises(ValueError, match="tile size must be at least"):
        labels_of(village.scan(), tile_size=0)
    monkeypatch.setattr(tiles, "MAX_TILE_POINTS", 100)
    with pytest.raises(ValueError, match="smaller tile size"):
        labels_of(village.scan())


def test_an_output_is_replaced_only_on_request_and_the_input_never(tmp_path):
    source, out = village.write(tmp_path / "in.laz"), tmp_path / "out.laz"
    out.write_text("precious")
    with pytest.raises(ValueError, match="exists already"):
        labels_of(source, out=out)
    assert out.read_text() == "precious"
    with pytest.raises(ValueError, match="never overwritten"):
        labels_of(source, out=source, overwrite=True)
    assert len(labels_of(source, out=out, overwrite=True)) == len(pc.io.read(out))


def test_outputs_mirror_folders_and_never_collide(tmp_path):
    first, second = tmp_path / "in" / "a.laz", tmp_path / "in" / "deep" / "a.laz"
    second.parent.mkdir(parents=True)
    first.touch()
    second.touch()
    (other := tmp_path / "other" / "a.laz").parent.mkdir()
    other.touch()
    out = tmp_path / "out"
    assert plan_outputs([first.parent], out) == {first: out / "a.laz", second: out / "deep/a.laz"}
    for inputs, destination, cause in [
        ([second.parent, other.parent], out, "both"),
        ([first.parent], second.parent, "never overwritten"),
        ([first.parent], tmp_path / "one.laz", "name a folder"),
    ]:
        with pytest.raises(ValueError, match=cause):
            plan_outputs(inputs, destination)


@pytest.mark.parametrize("suffix", [".ply", ".csv", ".npz"])
def test_other_formats_get_the_same_labels(tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    labels_of(village.write(tmp_path / f"in{suffix}"), out=out)
    written = pc.io.read(out).fields["classification"]
    np.testing.assert_array_equal(written, labels_of(village.scan()))
