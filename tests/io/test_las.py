import struct

import laspy
import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.chunks import read_chunks
from pointcarlo.io.formats.las import source
from pointcarlo.io.labels import write_labels
from tests.io import samples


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


NOTE = laspy.VLR("someone", 7, "a note", b"kept")


def survey(path, point_format=1):
    """LAS 1.4 with its CRS before the points and another record after them."""
    return samples.las(path, point_format=point_format, crs="EPSG:2154", extended=[NOTE])


def adding(offset, code, amount):
    def change(path):
        (value,) = struct.unpack_from(code, path.read_bytes(), offset)
        samples.patch(path, offset, code, value + amount)

    return change


def only_the_legacy_count(path):
    samples.patch(samples.patch(path, 107, "<I", 4), 247, "<Q", 0)


def overlong_last_record(path):
    data = path.read_bytes()
    owner = max(data.rfind(b"LASF_Projection"), data.rfind(b"laszip encoded"))
    adding(owner + 18, "<H", 9)(path)


SLIPS = {
    "a record too many": adding(100, "<I", 1),
    "a record too few": adding(100, "<I", -1),
    "no records": lambda path: samples.patch(path, 100, "<I", 0),
    "a long record": overlong_last_record,
    "an extended record too many": adding(243, "<I", 1),
    "extended records at 0": lambda path: samples.patch(path, 235, "<Q", 0),
    "extended records too late": adding(235, "<Q", 5000),
    "extended records too early": adding(235, "<Q", -7),
    "legacy count": only_the_legacy_count,
}
CASES = [(suffix, name) for suffix in ("las", "laz") for name in SLIPS]
CASES += [("las", "start"), ("las", "compressed"), ("las", "two counts")]
SLIPS |= {
    "start": adding(96, "<I", 2),
    "compressed": adding(104, "B", 128),
    "two counts": lambda path: samples.patch(samples.patch(path, 107, "<I", 4), 247, "<Q", 99),
}


@pytest.mark.parametrize(("suffix", "slip"), CASES)
def test_a_slightly_wrong_header_is_noted_and_mended_in_copies(tmp_path, suffix, slip):
    path, copy = survey(tmp_path / f"a.{suffix}"), tmp_path / f"b.{suffix}"
    SLIPS[slip](path)
    scan = io.read(path)
    np.testing.assert_allclose(scan.points, samples.POINTS, 1e-14)
    assert (scan.crs.to_epsg(), len(scan.notes)) == (2154, 1)
    write_labels(path, copy, [2] * 4)
    assert io.read(copy).notes == []
    copied = laspy.read(copy)
    np.testing.assert_array_equal(copied.xyz, scan.points)
    assert [record.record_data for record in copied.evlrs] == [b"kept"]


@pytest.mark.parametrize(("point_format", "minor"), [(1, 3), (1, 4), (6, 2)])
def test_a_version_that_the_header_belies(tmp_path, point_format, minor):
    path = samples.patch(samples.las(tmp_path / "a.las", point_format=point_format), 25, "B", minor)
    scan = io.read(path)
    np.testing.assert_allclose(scan.points, samples.POINTS, 1e-14)
    assert f"claims LAS 1.{minor}" in scan.notes[0]


def test_compressed_points_whose_header_says_plain(tmp_path):
    path = tmp_path / "a.laz"
    io.write(path, io.Scan(np.arange(900.0).reshape(-1, 3)))
    scan = io.read(samples.patch(path, 104, "B", 6))
    assert (len(scan), scan.notes) == (
        300,
        ["its points are compressed, although its header says otherwise"],
    )


def unchunked(path):
    """As LASzip 1 wrote it: one stream, without a chunk table, and a chunk size of 0."""
    data = bytearray(samples.las(path, point_format=3).read_bytes())
    scheme = data.index(b"laszip encoded") + 52
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<Q", data, start)
    data[scheme], data[scheme + 12 : scheme + 16] = 1, bytes(4)
    path.write_bytes(data[:start] + data[start + 8 : table])
    return path


def test_laz_from_before_chunks(tmp_path):
    np.testing.assert_allclose(io.read(unchunked(tmp_path / "a.laz")).points, samples.POINTS, 1e-14)


@pytest.mark.parametrize("make", [unchunked, lambda path: samples.las(path, point_format=1)])
def test_laz_with_points_never_reads_as_empty(tmp_path, make):
    with pytest.raises(io.FileError, match="more than the 0 points"):
        io.read(samples.patch(make(tmp_path / "a.laz"), 107, "<I", 0))


@pytest.mark.parametrize("point_format", [1, 6])
def test_empty_laz(tmp_path, point_format):
    assert len(io.read(samples.las(tmp_path / "a.laz", point_format=point_format, count=0))) == 0


def test_newer_compression_is_not_called_damage(tmp_path):
    path = samples.las(tmp_path / "a.laz")
    samples.patch(path, path.read_bytes().index(b"laszip encoded") + 52 + 38, "<H", 4)
    with pytest.raises(io.FileError, match="version 4 of LAZ compression"):
        io.read(path)


def with_extra(path, stored, **options):
    extra = laspy.ExtraBytesParams("width", **options)
    data = laspy.read(samples.las(path, extra=[extra]))
    data.points.array["width"] = stored
    data.write(path)
    return path


@pytest.mark.parametrize(
    ("options", "stored", "expected"),
    [
        ({"type": "f4", "no_data": [0.1]}, [1.5, 0.1, 2, 0], [1.5, np.nan, 2, 0]),
        ({"type": "u1", "no_data": [255]}, [1, 255, 2, 0], [1, np.nan, 2, 0]),
        ({"type": "i8", "no_data": [-1]}, [2**60 + 1] * 4, [2**60 + 1] * 4),
        (
            {"type": "i2", "no_data": [-9], "scales": [0.5], "offsets": [-10]},
            [1, -9, 2, 0],
            [-9.5, np.nan, -9, -10],
        ),
    ],
)
def test_no_data_in_extra_bytes_is_nan(tmp_path, options, stored, expected):
    path = with_extra(tmp_path / "a.las", stored, **options)
    for scan in (io.read(path), list(read_chunks(path, ["width"], None))[-1]):
        np.testing.assert_equal(scan.fields["width"].tolist(), expected)


def test_labels_that_would_mean_no_data_are_refused(tmp_path):
    path = with_extra(tmp_path / "a.las", 1, type="u1", no_data=[0])
    with pytest.raises(io.FileError, match="0 means no data"):
        write_labels(path, tmp_path / "b.las", [0, 1, 1, 1], field="width")


def test_extra_bytes_described_after_the_points(tmp_path):
    path = with_extra(tmp_path / "a.las", [1, 2, 3, 4], type="i2", scales=[0.5], offsets=[0])
    data = path.read_bytes()
    start = data.index(b"LASF_Spec") + 52
    record = struct.pack("<2x16sHQ32x", b"LASF_Spec", 4, 192) + data[start : start + 192]
    path.write_bytes(data.replace(b"LASF_Spec", b"LASF_Gone") + record)
    samples.patch(path, 235, "<QI", len(data), 1)
    write_labels(path, tmp_path / "b.laz", [7] * 4, field="predicted")
    copy = laspy.read(tmp_path / "b.laz")
    assert io.read(path).fields["width"].tolist() == list(copy.width) == [0.5, 1, 1.5, 2]
    assert (list(copy.predicted), len(copy.evlrs)) == ([7] * 4, 0)


@pytest.mark.parametrize(("code", "options", "name"), [(0, 8, "width"), (99, 0, "ExtraBytes")])
def test_extra_bytes_of_no_known_type(tmp_path, code, options, name):
    path = with_extra(tmp_path / "a.las", 5, type="u8")
    samples.patch(path, path.read_bytes().index(b"LASF_Spec") + 54, "BB", code, options)
    assert io.read(path).fields[name][0, :3].tolist() == [5, 0, 0]
