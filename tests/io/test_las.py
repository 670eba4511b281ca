import struct

import laspy
import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io._units import metres_per_unit
from pointcarlo.io.formats.las import source
from tests.io import samples

US_FOOT = 1200 / 3937


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format_agrees_with_laspy(tmp_path, monkeypatch, point_format, suffix):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1000)
    scaled = laspy.ExtraBytesParams("depth", "i2", scales=np.array([0.5]), offsets=np.array([9]))
    path = samples.las(
        tmp_path / f"a.{suffix}", point_format=point_format, count=90, extra=[scaled]
    )
    scan, expected = io.read(path), laspy.read(path)
    np.testing.assert_array_equal(scan.points, expected.xyz)
    for name in list(expected.point_format.dimension_names)[3:]:
        values = np.asarray(expected[name])
        if name in ("red", "green", "blue"):
            values = values.astype(np.float32) / 65535
        np.testing.assert_array_equal(scan.fields[name], values, err_msg=name)


@pytest.mark.parametrize("minor", [0, 1])
def test_oldest_versions(tmp_path, minor):
    path = samples.patch(samples.las(tmp_path / "a.las", point_format=1), 25, "B", minor)
    np.testing.assert_allclose(io.read(path).points, samples.POINTS, 1e-14)


def test_latin_1_in_the_description_of_an_extra_field(tmp_path):
    path = samples.las(tmp_path / "a.las", extra=[laspy.ExtraBytesParams("ecart", "u1", "ecart z")])
    path.write_bytes(path.read_bytes().replace(b"ecart z", "écart z".encode("latin-1")))
    assert "ecart" in io.read(path).fields


def test_a_header_that_claims_too_few_points(tmp_path):
    path = samples.las(tmp_path / "a.las", point_format=0)
    assert "has room for 4" in io.read(samples.patch(path, 107, "<I", 3)).notes[0]
    with pytest.raises(io.FileError, match="did not finish"):
        io.read(samples.patch(path, 107, "<I", 0))
    with pytest.raises(io.FileError, match="more than the 3 points"):
        io.read(samples.patch(samples.las(tmp_path / "a.laz"), 247, "<Q", 3))


def geotiff(keys):
    entries = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
    payload = b"".join(struct.pack("<4H", *entry) for entry in entries)
    return {"records": [laspy.VLR("LASF_Projection", 34735, "", payload)], "point_format": 1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"crs": "EPSG:2154"}, (1, 1)),
        ({"crs": "EPSG:2263"}, (US_FOOT, US_FOOT)),
        ({"crs": "EPSG:26910+6360"}, (1, US_FOOT)),
        (geotiff({1024: 1, 3072: 2263, 3076: 9003}), (US_FOOT, US_FOOT)),
        (geotiff({1024: 1, 3072: 2263, 4096: 5703}), (US_FOOT, 1)),
        (geotiff({1024: 1, 3072: 26910, 4096: 5703, 4099: 9002}), (1, 0.3048)),
        (geotiff({1024: 1, 3072: 26910, 3076: 9002}), (0.3048, 0.3048)),
        (geotiff({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002, 4099: 9001}), (0.3048, 1)),
        (geotiff({1024: 1, 2048: 4269, 3072: 32767}), None),
    ],
)
def test_units_come_from_wkt_or_geotiff_keys_and_survive_writing(tmp_path, options, expected):
    scan = io.read(samples.las(tmp_path / "a.las", **options))
    expected = expected and pytest.approx(expected, rel=1e-12)
    assert metres_per_unit(scan) == expected
    for name in ("b.laz", "b.ply", "b.npz"):
        io.write(tmp_path / name, scan)
        assert metres_per_unit(io.read(tmp_path / name)) == expected


@pytest.mark.parametrize("options", [{"crs": "EPSG:4326+5773"}, geotiff({1024: 2, 2048: 4326})])
def test_degrees_have_no_length(tmp_path, options):
    with pytest.raises(ValueError, match=r"degrees.*reproject"):
        metres_per_unit(io.read(samples.las(tmp_path / "a.las", **options)))


def test_an_unreadable_crs_is_noted(tmp_path):
    record = laspy.VLR("LASF_Projection", 2112, "", b"PROJCS[cut")
    scan = io.read(samples.las(tmp_path / "a.las", records=[record]))
    assert scan.crs is None
    assert "cannot be understood" in scan.notes[0]
