import logging
import tomllib

import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from pointcarlo.catalogue.splits import entries_in
from pointcarlo.io.formats.las import source
from pointcarlo.survey import spacing
from pointcarlo.survey.reader import Reading
from pointcarlo.tasks import task_named
from pointcarlo.training import scenes
from tests import village
from tests.figures import same_weights


def train(tmp_path, name, scan, **options):
    data = village.write(tmp_path / f"{name}.laz", scan)
    return pc.train("segment", data, out=tmp_path / name, **village.QUICK | {"steps": 1} | options)


def proposal(paths):
    return spacing.proposed_spacing(spacing.measure_spacing(entries_in(paths), Reading()))


def test_the_spacing_is_measured_printed_and_saved_unless_it_is_given(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pointcarlo")
    scan = village.scan()
    scan.points = (scan.points / 24).round(4)
    model = train(tmp_path, "measured", scan, spacing=None)
    assert model.network.spacings == (0.05, 0.1, 0.2, 0.4)
    assert "spacings: 0.05, 0.1, 0.2, 0.4 m" in caplog.messages
    assert "radii: 0.125, 0.25, 0.5, 1 m" in caplog.messages
    assert tomllib.loads((tmp_path / "measured/options.toml").read_text())["spacing"] == 0.05
    assert train(tmp_path, "given", scan, spacing=0.3).network.spacings[0] == 0.3


@pytest.mark.parametrize(("density", "expected"), [(10, 0.4), (30, 0.4), (2400, 0.05), (0.1, 2)])
def test_the_proposal_follows_the_density_of_all_chunks(tmp_path, monkeypatch, density, expected):
    monkeypatch.setattr(source, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(spacing, "_POINTS_IN_PATCHES", 4000)
    side = np.sqrt(30_000 / density)
    points = np.random.default_rng(0).uniform(0, [side, side, side / 1000], (30_000, 3))
    assert proposal(village.write(tmp_path / "a.las", pc.io.Scan(points.round(4)))) == expected


def test_real_airborne_tiles_get_the_airborne_spacing(real_data):
    assert proposal(sorted(real_data.glob("lidar/train/s0770*"))[:2]) == 0.4


def test_units_come_from_the_crs_or_the_option(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pointcarlo")
    scan = village.scan()

    def scaled(lengths, crs):
        return pc.io.Scan((scan.points / lengths).round(4), scan.fields, crs and CRS(crs))

    metres = train(tmp_path, "bare", scaled(1, None), spacing=None)
    assert caplog.text.count("the unit is assumed to be the metre") == 1
    stated = scaled([0.3048, 0.3048, 1], "EPSG:2222+5703")
    assert same_weights(metres, train(tmp_path, "stated", stated, spacing=None))
    misstated = scaled(0.3048, "EPSG:2154")
    assert same_weights(metres, train(tmp_path, "named", misstated, spacing=None, units="ft"))
    for crs in ("EPSG:4326", None):
        degrees = pc.io.Scan(((scan.points - scan.points[0]) / [1e5, 1e5, 1]).round(7), scan.fields)
        degrees.crs = crs and CRS(crs)
        with pytest.raises(ValueError, match="degrees of longitude"):
            train(tmp_path, "degrees", degrees, spacing=None)


def test_chunks_that_bring_classes_in_any_order_keep_their_codes(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 50_000)
    seen = []

    monkeypatch.setattr(scenes, "augment", lambda crop, *_: seen.append(crop) or crop)
    scan = village.scan()
    scan.fields["intensity"] = scan.fields["classification"].astype(np.uint16)
    scan = village.subset(scan, np.argsort(-scan.fields["intensity"].astype(int)))
    model = train(tmp_path, "run", scan, inputs="intensity")
    _, values, targets = map(np.concatenate, zip(*seen, strict=True))
    assert list(model.classes) == [2, 5, 64]
    np.testing.assert_array_equal(values[:, 0], targets)
    encoded = task_named("segment").encode(model._config, targets)
    np.testing.assert_array_equal(values[:, 0], np.array([2, 5, 64])[encoded])
