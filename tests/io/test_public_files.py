import json

import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.units import unit_lengths

LIBRARIES = {"pcd": "pypcd4", "e57": "pye57"}


@pytest.mark.parametrize(
    "extension",
    ["las", "laz", "ply", "pcd", "e57", "obj", "off", "stl", "xyz", "pts", "txt", "bin"],
)
def test_files_of_other_programs_give_their_count_and_first_point(real_data, extension):
    pytest.importorskip(LIBRARIES.get(extension, "numpy"))
    folder = real_data / "formats"
    expected = json.loads((folder / "expected.json").read_text())
    names = [name for name in expected if name.lower().endswith(f".{extension}")]
    assert names
    for name in names:
        if expected[name]["first"] is None:
            with pytest.raises(io.FileError, match="no z coordinate"):
                io.read(folder / name)
            continue
        scan = io.read(folder / name)
        assert len(scan) == expected[name]["points"], name
        # Some expected values are the float32 nearest to the text, which is read in full here.
        is_text = b"ascii" in (folder / name).read_bytes()[:400]
        tolerance = 2**-24 if is_text else 1e-15
        np.testing.assert_allclose(scan.points[0], expected[name]["first"], tolerance, err_msg=name)


def test_one_survey_has_the_same_fields_as_las_and_as_pcd(real_data):
    pytest.importorskip("pypcd4")
    las = io.read(real_data / "formats/laspy_simple.las")
    pcd = io.read(real_data / "formats/pdal_autzen-utm.pcd")
    for name in ("intensity", "return_number", "classification", "red", "green", "blue"):
        np.testing.assert_array_equal(pcd.fields[name], las.fields[name], err_msg=name)


def test_a_survey_whose_heights_are_in_feet_of_length_one(real_data):
    scan = io.read(real_data / "formats/laspy_test1_4.las")
    np.testing.assert_allclose(unit_lengths(scan), 1200 / 3937)
