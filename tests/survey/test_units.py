import pyproj
import pytest

import pointcarlo as pc
from tests import village


def scaled(scale, crs=None):
    scan = village.subset(village.scan(), slice(None, None, 20))
    return pc.io.Scan((scan.points + 4e6 * (scale < 1)) * scale, scan.fields, crs)


@pytest.mark.parametrize(
    ("scale", "crs", "units", "warns"),
    [
        (1, None, None, False),
        (100, pyproj.CRS(2154), None, True),
        (1e-4, None, None, True),
        (100, None, "cm", False),
        (100, None, "m", False),
    ],
)
def test_an_implausible_unit_gets_a_warning(caplog, scale, crs, units, warns):
    pc.predict(scaled(scale, crs), model=village.model(), units=units)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("--units" in warning for warning in warnings) == warns


def test_a_file_without_a_unit_is_refused_if_its_spacing_rules_out_metres(tmp_path):
    pc.io.write(path := tmp_path / "a.ply", scaled(1000))
    with pytest.raises(pc.io.FileError, match=r"a\.ply: it states no unit.*--units"):
        pc.predict(path, model=village.model(), out=tmp_path / "b.ply")
    assert not (tmp_path / "b.ply").exists()
    with pytest.raises(pc.io.FileError, match=r"a\.ply: it states no unit.*--units"):
        pc.train("segment", path, out=tmp_path / "run", steps=1, device="cpu")


@pytest.mark.parametrize("given", ["spacing", "start_from"])
def test_training_checks_the_unit_of_each_file_though_it_measures_no_spacing(tmp_path, given):
    pc.io.write(tmp_path / "in/a.ply", scaled(1))
    pc.io.write(tmp_path / "in/b.ply", scaled(1000))
    village.model().save(start := tmp_path / "start.safetensors")
    options = {given: 0.5 if given == "spacing" else start}
    with pytest.raises(pc.io.FileError, match=r"b\.ply: it states no unit.*--units"):
        pc.train("segment", tmp_path / "in", out=tmp_path / "run", steps=1, device="cpu", **options)
