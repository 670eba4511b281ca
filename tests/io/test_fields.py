import numpy as np
import pytest

from pointcarlo.io.fields import common_fields, common_names, fits

ORANGE = [1.0, np.float32(0.2), 0.0]


def test_spellings_get_one_name_and_others_keep_theirs():
    names = ["//X", "Northing", "Z (m)", "normal_x", "scalar_Intensity", "ReturnNumber", "Tree ID"]
    assert common_names(names) == ["x", "y", "z", "nx", "intensity", "return_number", "Tree ID"]


def test_the_plainer_of_two_spellings_wins():
    assert common_names(["height", "Z", "Intensity", "intensity"]) == [
        *("height", "z", "Intensity", "intensity")
    ]


def test_r_is_a_colour_only_beside_g_and_b():
    assert common_names(["r"]) == ["r"]
    assert common_names(["R", "G", "B"]) == ["red", "green", "blue"]


@pytest.mark.parametrize(
    "fields",
    [
        {"red": np.uint8([255]), "green": np.uint8([51]), "blue": np.uint8([0])},
        {"red": np.uint16([255]), "green": np.uint16([51]), "blue": np.uint16([0])},
        {"Red": np.uint16([65535]), "Green": np.uint16([51 * 257]), "Blue": np.uint16([0])},
        {"r": np.array([1.0]), "g": np.array([0.2]), "b": np.array([0.0])},
        {"rgb": np.uint32([0xFF3300])},
        {"rgb": np.uint32([0xFF3300]).view(np.float32)},
        {"rgb": np.uint32([0xFFFF3300]).view(np.float32)},
        {"rgba": np.uint32([0xFFFF3300]).astype(np.float64)},
    ],
)
def test_colour_has_one_scale(fields):
    result = common_fields(fields)
    assert [result[name][0] for name in ("red", "green", "blue")] == ORANGE


def test_values_on_no_colour_scale_are_kept_under_another_name():
    result = common_fields({name: np.array([-4.0]) for name in ("red", "green", "blue")})
    assert list(result) == ["red_unscaled", "green_unscaled", "blue_unscaled"]
    assert result["red_unscaled"] == -4


def test_whole_class_codes_become_integers():
    assert common_fields({"scalar_Classification": np.float32([2])})["classification"].dtype == "i4"
    assert common_fields({"label": np.array([2, np.nan])})["label"].dtype == "f8"


def test_fits_sees_wrapping_and_rounding():
    assert fits(np.array([255.0]), np.uint8)
    assert not fits(np.int8([-1]), np.uint8)
    assert not fits(np.array([np.nan]), np.int32)
    assert not fits(np.array([2**53 + 1]), np.float64)
