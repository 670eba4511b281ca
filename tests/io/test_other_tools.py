"""What other programs expect of the LAS files that we write."""

import laspy
import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.chunks import read_chunks
from pointcarlo.io.labels import write_labels
from tests.io import samples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3)


def descriptors(path):
    (record,) = laspy.read(path).header.vlrs.get("ExtraBytesVlr")
    return {each.format_name(): each for each in record.extra_bytes_structs}


@pytest.mark.parametrize("name", ["a.las", "a.copc.laz"])
def test_new_extra_fields_have_no_deprecated_type_and_no_false_range(tmp_path, name):
    io.write(tmp_path / name, io.Scan(samples.POINTS, {"way": VECTORS, "heat": [5.0, 9, 6, 7]}))
    written = descriptors(tmp_path / name)
    assert list(written) == ["way [0]", "way [1]", "way [2]", "heat"]
    assert all(d.data_type <= 10 and d.min is None and d.max is None for d in written.values())
    np.testing.assert_array_equal(io.read(tmp_path / name).fields["way"], VECTORS, strict=True)


def test_a_labelled_copy_splits_vectors_and_drops_the_range_of_new_values(tmp_path):
    options = {"scales": np.array([0.5, 2]), "offsets": np.array([1.0, -1]), "no_data": [7, 8]}
    extra = [laspy.ExtraBytesParams("pair", "2i2", **options), laspy.ExtraBytesParams("h", "f4")]
    source, output = samples.las(tmp_path / "a.las", count=50, extra=extra), tmp_path / "b.laz"
    assert descriptors(source)["h"].max is not None
    write_labels(source, output, None, extra={"h": np.arange(50.0)})
    written = descriptors(output)
    assert [each.data_type for each in written.values()] == [4, 4, 9]
    assert (written["h"].min, written["h"].max, written["pair [1]"].no_data) == (None, None, [8])
    np.testing.assert_array_equal(io.read(output).fields["pair"], io.read(source).fields["pair"])


@pytest.mark.parametrize("name", ["b.laz", "b.copc.laz"])
def test_points_without_returns_count_as_first_returns_but_not_for_a_network(tmp_path, name):
    io.write(tmp_path / "a.las", io.Scan(samples.POINTS))
    write_labels(tmp_path / "a.las", tmp_path / name, [2] * 4)
    las = laspy.read(tmp_path / name)
    assert las.header.number_of_points_by_return[0] == 4
    assert las.header.global_encoding.synthetic_return_numbers
    assert list(las.return_number) == list(las.number_of_returns) == [1] * 4
    _, chunk = read_chunks(tmp_path / name, ["return_number", "number_of_returns"], None)
    for scan in (io.read(tmp_path / name), chunk):
        assert not (scan.fields["return_number"] | scan.fields["number_of_returns"]).any()


def test_colour_stays_in_its_standard_fields_where_a_point_lacks_it(tmp_path):
    colour = dict.fromkeys(("red", "green", "blue"), np.float32([0.8, np.nan, 0, 1]))
    with pytest.warns(UserWarning, match="1 points are black"):
        io.write(tmp_path / "a.laz", io.Scan(samples.POINTS, colour))
    las = laspy.read(tmp_path / "a.laz")
    assert (las.point_format.id, list(las.green)) == (7, [52428, 0, 0, 65535])


@pytest.mark.parametrize("name", ["b.laz", "b.copc.laz"])
def test_a_labelled_copy_drops_the_class_counts_of_qgis(tmp_path, name):
    records = [laspy.VLR(owner, 0, "", b"{}") for owner in ("qgis", "someone")]
    write_labels(samples.las(tmp_path / "a.laz", extended=records), tmp_path / name, [2] * 4)
    assert {r.user_id for r in laspy.read(tmp_path / name).evlrs} - {"copc"} == {"someone"}


def test_class_12_becomes_the_overlap_flag_in_a_newer_point_format(tmp_path):
    write_labels(
        samples.las(tmp_path / "a.las", point_format=1), tmp_path / "b.las", [12, 12, 2, 5]
    )
    write_labels(tmp_path / "b.las", tmp_path / "c.copc.laz", [6] * 4, labelled=[1, 0, 0, 0])
    las = laspy.read(tmp_path / "c.copc.laz")
    assert (list(las.overlap), list(las.classification)) == ([1, 1, 0, 0], [6, 1, 2, 5])
