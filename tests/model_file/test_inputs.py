import numpy as np
import pytest
import torch

from pointcarlo.classes import Relabelling
from pointcarlo.model_file.inputs import InputField, Inputs, heights_above_lowest


@pytest.mark.parametrize("sizes", [(1.5, 4.5), (0.7, 2.8)])
@pytest.mark.parametrize("stray", [0, 1e5])  # too far for a full grid
def test_heights_equal_brute_force_either_side_of_zero(real_device, sizes, stray):
    points = np.random.default_rng(0).uniform(-12, 12, (400, 3))
    points[:100] = (points[:100] / 0.7).round() * 0.7  # on the squares' edges, but for rounding
    points[-1] += stray
    found = heights_above_lowest(torch.from_numpy(points).to(real_device), sizes)
    for size, heights in zip(sizes, found, strict=True):
        cells = np.floor(points[:, :2] / size)
        around = np.abs(cells[:, None] - cells).max(axis=2) <= 1
        expected = points[:, 2] - np.where(around, points[:, 2], np.inf).min(axis=1)
        np.testing.assert_array_equal(heights.cpu(), expected)


def test_fields_are_scaled_and_kept_finite():
    inputs = Inputs((InputField("intensity", 10, 2, None),), height_cells=(), height_scale=1)
    values = np.array([[14], [np.nan], [np.inf], [-1e9]], np.float32)
    features = inputs.features(np.zeros((4, 3)), values)
    assert features.tolist() == [[1, 2], [1, 0], [1, 8], [1, -8]]


@pytest.mark.parametrize(
    ("merge", "ignore", "cause"),
    [({3: 4, 4: 5}, [], "final class"), ({3: 5}, [3], "both"), ({3: 5}, [5], "both")],
)
def test_ambiguous_relabelling_is_refused(merge, ignore, cause):
    with pytest.raises(ValueError, match=cause):
        Relabelling.of(merge, ignore)
