import csv

import laspy
import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.formats.las import copying, source
from pointcarlo.io.labels import check_label_output, write_labels
from tests.io import samples

COUNT = 200
LABELS = np.arange(COUNT) % 31
SCALED = laspy.ExtraBytesParams("depth", "i2", scales=np.array([0.5]), offsets=np.array([9.0]))


def point_bytes(path):
    array = laspy.read(path).points.array
    return array.view(np.uint8).reshape(len(array), -1)


def survey(path, point_format=6):
    return samples.las(
        path,
        point_format=point_format,
        count=COUNT,
        crs="EPSG:2154",
        records=[laspy.VLR("someone", 1, "before the points", b"\x00\xff")],
        extended=[laspy.VLR("someone", 2, "after them", b"\x01" * 3000)] * (point_format > 3),
        extra=[SCALED],
    )


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(copying, "CHUNK_BYTES", 1000)


@pytest.mark.parametrize("point_format", range(11))
def test_only_the_class_bits_of_a_file_change(tmp_path, point_format):
    original = survey(tmp_path / "a.las", point_format)
    labelled = np.arange(COUNT) % 3 > 0
    assert write_labels(original, tmp_path / "b.las", LABELS, labelled=labelled) == []

    expected = bytearray(original.read_bytes())
    start = laspy.read(original).header.offset_to_point_data
    size = point_bytes(original).shape[1]
    for row in np.flatnonzero(labelled):
        place = start + row * size + (15 if point_format < 6 else 16)
        expected[place] = LABELS[row] | (expected[place] & 0xE0 if point_format < 6 else 0)
    assert (tmp_path / "b.las").read_bytes() == expected


@pytest.mark.parametrize("point_format", [0, 1, 2, 3, 6, 7, 8])
def test_compression_on_the_way_changes_nothing(tmp_path, point_format):
    original = survey(tmp_path / "a.las", point_format)
    write_labels(original, tmp_path / "direct.las", LABELS)
    write_labels(original, tmp_path / "b.laz", LABELS[::-1])
    write_labels(tmp_path / "b.laz", tmp_path / "c.LAZ", LABELS)
    write_labels(tmp_path / "c.LAZ", tmp_path / "d.las", LABELS)
    assert laspy.read(tmp_path / "c.LAZ").header.are_points_compressed
    assert (tmp_path / "d.las").read_bytes() == (tmp_path / "direct.las").read_bytes()


def test_las_1_0_stays_las_1_0(tmp_path):
    original = samples.patch(survey(tmp_path / "a.las", 1), 25, "B", 0)
    write_labels(original, tmp_path / "b.laz", LABELS)
    assert laspy.read(tmp_path / "b.laz").header.version == "1.0"


@pytest.mark.parametrize("undeclared", [0, 1, 8, 27])
def test_a_new_field_comes_after_all_old_bytes(tmp_path, undeclared):
    extra = [laspy.ExtraBytesParams(f"byte{index}", "u1") for index in range(undeclared)]
    original = samples.las(tmp_path / "a.las", count=COUNT, extra=extra)
    original.write_bytes(original.read_bytes().replace(b"LASF_Spec", b"LASF_Gone"))
    write_labels(original, tmp_path / "b.laz", LABELS * 100, field="predicted")
    np.testing.assert_array_equal(laspy.read(tmp_path / "b.laz").predicted, LABELS * 100)
    np.testing.assert_array_equal(point_bytes(tmp_path / "b.laz")[:, :-4], point_bytes(original))

    paths = tmp_path / "b.laz", tmp_path / "c.laz"
    notes = check_label_output(*paths, field="predicted", codes=LABELS)
    write_labels(*paths, LABELS, field="predicted")
    assert notes == ["the values in field 'predicted' are replaced"]
    np.testing.assert_array_equal(io.read(tmp_path / "c.laz").fields["predicted"], LABELS)


def test_a_real_file_with_three_extra_bytes_records(real_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    original = real_data / "lidar/test/s0563_suburb.laz"
    before = point_bytes(original)
    labels = np.arange(len(before)) % 7
    write_labels(original, tmp_path / "a.las", labels, field="predicted")
    np.testing.assert_array_equal(laspy.read(tmp_path / "a.las").predicted, labels)
    assert np.array_equal(point_bytes(tmp_path / "a.las")[:, :-1], before)


def test_a_confidence_field_in_that_file(real_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    original, output = real_data / "lidar/test/s0563_suburb.laz", tmp_path / "a.laz"
    before = io.read(original).fields
    values = np.linspace(0, 1, len(before["confidence"]), dtype=np.float32)
    write_labels(original, output, before["classification"], extra={"trust": values})
    assert len(laspy.read(output)) == len(values)
    np.testing.assert_equal(io.read(output).fields, before | {"trust": values})


@pytest.mark.parametrize(
    ("name", "cause"), [("class", "share a field"), ("user_data", "whole numbers"), ("x", "named")]
)
def test_fields_that_cannot_take_the_confidence(tmp_path, name, cause):
    paths = survey(tmp_path / "a.las"), tmp_path / "b.las"
    with pytest.raises(io.FileError, match=cause):
        check_label_output(*paths, field="classification", codes=[2], extra=[name])


@pytest.mark.parametrize("suffix", ["laz", "ply", "csv"])
@pytest.mark.parametrize("labels", [LABELS, None], ids=["labels", "alone"])
def test_float_fields_are_written_for_every_row(tmp_path, suffix, labels):
    original, output = samples.las(tmp_path / "a.las", count=COUNT), tmp_path / f"b.{suffix}"
    extra = {"height": np.where(LABELS, LABELS / 4, np.nan), "trust": np.float16(LABELS / 32)}
    assert check_label_output(original, output, field=None, extra=list(extra)) == []
    write_labels(original, output, labels, labelled=LABELS > 9, extra=extra)
    before, after = io.read(original), io.read(output)
    if labels is not None:
        before.fields["classification"][LABELS > 9] = LABELS[LABELS > 9]
    np.testing.assert_array_equal(after.points, before.points)
    np.testing.assert_equal(after.fields, before.fields | extra)


def test_waveforms_that_compression_would_alter_are_refused_before_the_work(tmp_path):
    original, options = survey(tmp_path / "a.las", 9), {"field": "classification", "codes": [2]}
    assert check_label_output(original, tmp_path / "b.las", **options) == []
    with pytest.raises(io.FileError, match="alter its waveform"):
        check_label_output(original, tmp_path / "b.laz", **options)


def test_copc_becomes_plain_laz(real_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    original = real_data / "formats/ign_77050_627755_buildings.copc.laz"
    before = laspy.read(original)
    (note,) = write_labels(original, tmp_path / "a.laz", np.array(before.classification))
    after = laspy.read(tmp_path / "a.laz")
    assert "COPC" in note
    assert "copc" not in [record.user_id for record in (*after.vlrs, *after.evlrs)]
    assert after.header.parse_crs() == before.header.parse_crs()
    assert after.points.array.tobytes() == before.points.array.tobytes()


@pytest.mark.parametrize(
    ("destination", "field", "codes", "cause"),
    [
        ("a.las", "classification", [2], "never overwritten"),
        ("link.las", "classification", [2], "never overwritten"),
        ("b.e57", "classification", [2], "not one that can be written"),
        ("b.laz", "classification", [2, 64], "format 3 holds 0 to 31, not class 64"),
        ("b.laz", "user_data", [-1], "holds 0 to 255, not class -1"),
        ("b.laz", "Z", [2], "cannot go in a field named 'Z'"),
        ("b.laz", "depth", [2], "is scaled"),
        ("b.laz", "n" * 32, [2], "at most 31 bytes"),
    ],
)
def test_refusals_come_before_the_work(tmp_path, destination, field, codes, cause):
    original = survey(tmp_path / "a.las", 3)
    (tmp_path / "link.las").hardlink_to(original)
    with pytest.raises(io.FileError, match=cause):
        check_label_output(original, tmp_path / destination, field=field, codes=codes)


def test_a_failure_leaves_the_old_output_and_nothing_else(tmp_path, monkeypatch):
    original, output = survey(tmp_path / "a.laz"), tmp_path / "b.laz"
    output.write_bytes(b"old")
    with pytest.raises(io.FileError, match="200 points for 3 labels"):
        write_labels(original, output, LABELS[:3])
    monkeypatch.setattr(copying, "copy_record", lambda source, record, file: file.truncate(9))
    with pytest.raises(io.FileError, match=r"b\.laz: the written file could not be read back"):
        write_labels(original, output, LABELS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.laz", "b.laz"]
    assert output.read_bytes() == b"old"


@pytest.mark.parametrize("suffix", ["ply", "csv", "npz"])
@pytest.mark.parametrize(("code", "unlabelled"), [(64, 0), (0, -1)])
def test_other_formats_keep_fields_and_nan_rows(tmp_path, suffix, code, unlabelled):
    original, output = tmp_path / "a.txt", tmp_path / f"b.{suffix}"
    original.write_text("1.5 2 3 0.25\nnan nan nan 0.5\n")
    write_labels(original, output, [code, -1], labelled=[True, False], columns="x,y,z,heat")
    scan = io.read(output)
    np.testing.assert_array_equal(scan.points, [[1.5, 2, 3], [np.nan] * 3])
    assert scan.fields["classification"].tolist() == [code, unlabelled]
    assert scan.fields["heat"].tolist() == [0.25, 0.5]
    with pytest.raises(io.FileError, match="LAS cannot hold the 1 points"):
        check_label_output(original, tmp_path / "b.laz", field="classification", codes=[2])


def test_class_names_in_the_way_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,class\n1,2,3,roof\n")
    (note,) = write_labels(tmp_path / "a.csv", tmp_path / "b.csv", [6])
    fields = io.read(tmp_path / "b.csv").fields
    assert (fields["classification"][0], fields["source_classification"][0]) == (6, "roof")
    assert "source_classification" in note


def test_a_copy_in_the_same_format_keeps_the_names_of_its_fields(tmp_path):
    names = ["X", "Y", "Z", "scalar_Intensity", "scalar_Classification", "r", "g", "b"]
    properties = "".join(f"property float {name}\n" for name in names)
    header = f"ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n"
    (tmp_path / "a.ply").write_text(header + "1 2 3 4 5 6 7 8\n")
    write_labels(tmp_path / "a.ply", tmp_path / "b.ply", [9])
    words = (tmp_path / "b.ply").read_bytes().partition(b"end_header")[0].decode().split()
    assert words[9::3] == names
    assert io.read(tmp_path / "b.ply").fields["classification"].tolist() == [9]

    np.savez(tmp_path / "a.npz", points=[[1, 2, 3]], Class=[5])
    write_labels(tmp_path / "a.npz", tmp_path / "b.npz", [9])
    assert np.load(tmp_path / "b.npz")["Class"].tolist() == [9]


@pytest.mark.parametrize(
    ("extra", "header"),
    [({}, "Easting,Northing,Elevation,Class"), ({"height": [1]}, "x,y,z,classification,height")],
)
def test_labelled_text_keeps_its_header_where_that_stays_clear(tmp_path, extra, header):
    (tmp_path / "a.csv").write_text("Northing;Easting;Elevation;Class\n2;1;3;4\n")
    write_labels(tmp_path / "a.csv", tmp_path / "b.csv", [9], extra=extra)
    assert (tmp_path / "b.csv").read_text().startswith(f"{header}\n1.0,2.0,3.0,9")


@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_labelled_text_keeps_the_spelling_of_its_cells(tmp_path, suffix):
    rows = ["1;2;3;007;1E5;1,10;255;0;0;1", "4;5;6;07;12;NA;;;;1"]
    (tmp_path / "a.csv").write_text("\n".join(["x;y;z;plot;tag;section;r;g;b;class", *rows]))
    write_labels(tmp_path / "a.csv", output := tmp_path / f"b.{suffix}", [2, 6])
    with output.open() as file:
        _, *rows = csv.reader(file, delimiter="," if suffix == "csv" else " ")
    assert [row[3:] for row in rows] == [
        ["007", "1E5", "1.10", "255", "0", "0", "2"],
        ["07", "12", "NA", "", "", "", "6"],
    ]


@pytest.mark.parametrize("suffix", ["laz", "ply"])
def test_identifiers_become_numbers_where_a_format_has_no_text(tmp_path, suffix):
    (tmp_path / "a.csv").write_text("x,y,z,plot\n1,2,3,007\n")
    (note,) = write_labels(tmp_path / "a.csv", tmp_path / f"b.{suffix}", [2])
    assert "'plot', so it is written as numbers" in note
    assert io.read(tmp_path / f"b.{suffix}").fields["plot"].tolist() == [7]
