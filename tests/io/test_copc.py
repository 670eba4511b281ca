import laspy
import numpy as np
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.io.formats.las import compression, source
from pointcarlo.io.formats.las.copc import octree, writer
from pointcarlo.io.labels import check_label_output, write_labels
from tests.io import samples

COUNT = 6000
LABELS = np.arange(COUNT) % 200


@pytest.fixture
def small_nodes(monkeypatch):
    """A few thousand points then make a deep tree, and pass through files and batches."""
    for name, value in {
        "MAX_NODE_POINTS": 200,
        "GRID": 8,
        "_SMALL_NODE_POINTS": 100,
        "_BLOCK_BYTES": 20_000,
        "_MEMORY_BYTES": 30_000,
    }.items():
        monkeypatch.setattr(octree, name, value)
    monkeypatch.setattr(writer, "_BATCH_BYTES", 20_000)
    monkeypatch.setattr(source, "CHUNK_BYTES", 50_000)


def write_copc(path, points):
    """Each point has its row in the field `row`."""
    scan = io.Scan(points, {"row": np.arange(len(points), dtype="u4")}, pyproj.CRS(2154))
    with pytest.warns(UserWarning, match="order changes"):
        io.write(path, scan)
    return path


def nodes_of(path):
    with laspy.CopcReader.open(path) as reader:
        entries = reader.root_page.entries.values()
        return {(e.key.level, e.key.x, e.key.y, e.key.z): e.point_count for e in entries}


def terrain(count=COUNT):
    """Flat, and nine times as dense in the west."""
    points = np.random.default_rng(0).uniform(0, [50, 100, 1], (count, 3))
    points[::10, 0] += 50
    return (points + np.array([650_000, 6_860_000, 0])).round(2)


@pytest.mark.parametrize("has_threads", [True, False])
def test_queries_by_area_and_level(tmp_path, small_nodes, monkeypatch, has_threads):
    if not has_threads:
        monkeypatch.setattr(compression, "_FIRST_PROCESS", 0)
    points = terrain()
    path = write_copc(tmp_path / "a.COPC.Laz", points)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
    assert len(io.read(path)) == len(laspy.read(path)) == COUNT
    with laspy.CopcReader.open(path) as reader:
        assert reader.header.parse_crs().to_epsg() == 2154
        np.testing.assert_allclose(reader.header.mins, points.min(axis=0), rtol=0, atol=1e-6)
        np.testing.assert_allclose(reader.header.maxs, points.max(axis=0), rtol=0, atol=1e-6)
        levels = [reader.query(level=level) for level in range(6)]
        for corner in points[:8] - 10.0025:
            found = reader.query(laspy.copc.Bounds(corner, corner + 20.005))
            inside = ((points > corner) & (points < corner + 20.005)).all(axis=1)
            assert sorted(found["row"]) == np.flatnonzero(inside).tolist()
    assert sum(map(len, levels)) == COUNT
    for level, grid in zip(levels, (8, 16), strict=False):
        is_west = np.asarray(level.x) < 650_050
        assert len(level) == pytest.approx(grid**2, rel=0.1)
        assert is_west.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "points",
    [
        np.random.default_rng(0).uniform(0, 9, (COUNT, 3)).round(2),
        np.ones((COUNT, 3)),
        np.r_[terrain(500), np.tile(terrain(2), (COUNT, 1))],
        np.tile([[0, 0, 0], [0, 0, 0.01], [1e7, 0, 0]], (COUNT // 2, 1)),
        np.ones((1, 3)),
    ],
    ids=["volume", "one place", "piles", "close piles", "one point"],
)
def test_no_node_is_too_large(tmp_path, small_nodes, points):
    path = write_copc(tmp_path / "a.copc.laz", points)
    assert max(nodes_of(path).values()) <= 200
    assert max(nodes_of(path))[0] <= 30
    with laspy.CopcReader.open(path) as reader:
        found = reader.query()
    order = np.argsort(found["row"])
    np.testing.assert_allclose(np.c_[found.x, found.y, found.z][order], points, rtol=0, atol=1e-6)


def test_points_at_one_place_stay_in_their_order(tmp_path, small_nodes):
    path = write_copc(tmp_path / "a.copc.laz", np.tile(terrain(2000), (3, 1)))
    rows = io.read(path).fields["row"]
    assert (np.diff(rows.argsort().reshape(3, -1), axis=0) > 0).all()


def test_the_real_limit_on_nodes_holds_for_duplicates(tmp_path):
    path = write_copc(tmp_path / "a.copc.laz", np.ones((100_001, 3)))
    assert sorted(nodes_of(path).values()) == [1, 100_000]


def test_no_points(tmp_path):
    path = write_copc(tmp_path / "a.copc.laz", np.empty((0, 3)))
    assert (len(io.read(path)), nodes_of(path)) == (0, {(0, 0, 0, 0): 0})


@pytest.mark.parametrize(("before", "after"), {0: 6, 1: 6, 2: 7, 3: 7, 6: 6, 7: 7, 8: 8}.items())
def test_every_value_is_kept(tmp_path, small_nodes, before, after):
    extra = [laspy.ExtraBytesParams("depth", "i2", scales=[0.5], offsets=[9])]
    options = {"crs": "EPSG:2154", "records": [laspy.VLR("someone", 1, "", b"before")]}
    options["extended"] = [laspy.VLR("someone", 2, "", b"after")] * (before > 3)
    original = samples.las(
        tmp_path / "a.las", point_format=before, count=900, extra=extra, **options
    )
    output = tmp_path / "b.copc.laz"
    assert check_label_output(original, output, field="classification", codes=LABELS) == []
    rows = np.arange(900)
    (note,) = write_labels(original, output, LABELS[rows], labelled=rows > 99, extra={"row": rows})
    assert "order changes" in note

    old, new = laspy.read(original), laspy.read(output)
    order = np.argsort(new["row"])
    expected = {name: np.asarray(old[name]) for name in old.point_format.dimension_names}
    if before < 6:
        expected["overlap"] = expected["classification"] == 12
        expected["classification"][expected["overlap"]] = 1
    expected["classification"][100:] = LABELS[100:900]
    if before < 6:
        degrees = np.rint(new.scan_angle[order] * 0.006)
        np.testing.assert_array_equal(degrees, expected.pop("scan_angle_rank"))
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(new[name])[order], values, name)
    np.testing.assert_array_equal(new.xyz[order], old.xyz)
    returns = np.bincount(old.return_number, minlength=16)[1:]
    np.testing.assert_array_equal(new.header.number_of_points_by_return, returns)
    assert (new.point_format.id, new.header.parse_crs().to_epsg()) == (after, 2154)
    keys = [(record.user_id, record.record_id) for record in (*new.vlrs, *new.evlrs)]
    assert ("LASF_Projection", 34735) not in keys
    assert [number for owner, number in keys if owner == "someone"] == [1, 2][: 1 + (before > 3)]


def test_copc_keeps_its_octree_and_order(tmp_path, small_nodes, monkeypatch):
    original, output = write_copc(tmp_path / "a.copc.laz", terrain()), tmp_path / "b.copc.laz"
    monkeypatch.setattr(octree, "GRID", 4)
    assert write_labels(original, output, LABELS, extra={"trust": LABELS / 256}) == []
    assert nodes_of(output) == nodes_of(original)
    after = io.read(output)
    np.testing.assert_array_equal(after.points, io.read(original).points)
    np.testing.assert_array_equal(after.fields["classification"], LABELS)
    with laspy.CopcReader.open(output) as reader:
        found = reader.query(level=1)
    np.testing.assert_array_equal(found.classification, found["trust"] * 256)


def test_a_real_copc_file_keeps_every_byte_of_its_points(real_data, tmp_path):
    original = real_data / "formats/ign_77050_627755_buildings.copc.laz"
    before, output = laspy.read(original), tmp_path / "a.copc.laz"
    assert write_labels(original, output, np.array(before.classification)) == []
    assert nodes_of(output) == nodes_of(original)
    assert laspy.read(output).points.array.tobytes() == before.points.array.tobytes()


def test_an_index_that_does_not_fit_the_points_is_made_anew(tmp_path, small_nodes):
    original, output = write_copc(tmp_path / "a.copc.laz", terrain()), tmp_path / "b.copc.laz"
    samples.patch(original, original.stat().st_size - 4, "<i", 12345)
    assert "order changes" in write_labels(original, output, LABELS)[0]
    assert sum(nodes_of(output).values()) == COUNT


@pytest.mark.parametrize("point_format", [4, 5, 9, 10])
def test_waveforms_are_refused_before_the_work(tmp_path, point_format):
    original = samples.las(tmp_path / "a.las", point_format=point_format)
    with pytest.raises(io.FileError, match="COPC cannot hold the waveforms"):
        check_label_output(original, tmp_path / "b.copc.laz", field="classification", codes=[2])
