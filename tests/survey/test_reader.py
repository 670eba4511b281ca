import numpy as np
import pytest
from pyproj import CRS, Transformer

import pointcarlo as pc
from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.formats.las import source
from pointcarlo.survey.reader import RETURNS, Chunk, Reading, SceneReader
from tests import village

pytestmark = pytest.mark.usefixtures("one_validation")


def read(path, **options):
    reader = SceneReader(Entry(path), Reading(**options))
    return Chunk(*map(np.concatenate, zip(*reader.map(lambda chunk: chunk), strict=True))), reader


def test_the_first_chunk_settles_that_local_coordinates_are_metres(tmp_path, monkeypatch):
    points = np.r_[village.scan().points[:100], [[1, 1, 0], [1.01, 1, 20]]]
    monkeypatch.setattr(source, "_CHUNK_POINTS", 100)
    chunk, _ = read(village.write(tmp_path / "a.las", pc.io.Scan(points)))
    np.testing.assert_allclose(chunk.points, points)


def test_a_return_number_without_its_count_is_not_recorded(tmp_path):
    fields = {"return_number": np.uint8([1, 2, 0]), "number_of_returns": np.uint8([2, 0, 1])}
    chunk, _ = read(
        village.write(tmp_path / "a.las", pc.io.Scan(np.eye(3), fields)), fields=RETURNS
    )
    assert chunk.values.tolist() == [[1, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize("suffix", [".laz", ".ply"])
def test_withheld_points_are_no_context_and_not_scored_and_keep_their_class(tmp_path, suffix):
    clean = village.scan()
    scan = village.subset(clean, np.r_[: len(clean), :200])
    scan.fields["withheld"] = is_withheld = (np.arange(len(scan)) >= len(clean)).astype(np.uint8)
    scan.points[len(clean) :, 2] -= 20
    scan.fields["classification"][len(clean) :] = 9
    path, out = village.write(tmp_path / f"a{suffix}", scan), tmp_path / f"b{suffix}"

    result, expected = (
        pc.predict(s, model=village.model(), out=o) for s, o in [(path, out), (clean, None)]
    )
    np.testing.assert_array_equal(result.labelled, is_withheld == 0)
    written = pc.io.read(out).fields
    np.testing.assert_array_equal(written["classification"], np.r_[expected.labels, 200 * [9]])
    np.testing.assert_array_equal(written["withheld"], is_withheld)
    assert sum(pc.evaluate(path, model=village.model()).counts.values()) == len(clean)
    assert 9 not in pc.train("segment", path, out=tmp_path / "run", **village.QUICK).classes


def test_a_projections_scale_counts_and_adjacent_files_share_it(tmp_path):
    scan = village.scan()
    site = Transformer.from_crs("+proj=tmerc +lat_0=60 +lon_0=10 +ellps=WGS84", 3857)
    mapped = pc.io.Scan(
        np.transpose(site.transform(*scan.points.T)).round(3), scan.fields, CRS(3857)
    )
    chunk, reader = read(village.write(tmp_path / "whole.laz", mapped))
    np.testing.assert_allclose(
        np.ptp(chunk.points, axis=0), np.ptp(scan.points, axis=0), rtol=0.005
    )
    assert "0.5" in reader.notes[-1]

    west = scan.points[:, 0] < 20
    for name, rows in {"west": west, "east": ~west}.items():
        half = village.subset(mapped, rows)
        half.crs = mapped.crs
        village.write(tmp_path / "cut" / f"{name}.laz", half)
    whole, cut = (
        pc.evaluate(tmp_path / name, model=village.model()) for name in ("whole.laz", "cut")
    )
    np.testing.assert_array_equal(cut.confusion, whole.confusion)
