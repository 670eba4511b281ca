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


@pytest.mark.parametrize("density", [0.5, 5, 50])
def test_low_noise_does_not_change_the_heights_of_good_points(real_device, density):
    rng = np.random.default_rng(0)
    points = rng.uniform([-30, 5e6, 100], [30, 5e6 + 60, 100.1], (int(3600 * density), 3))
    points[:, 2] += 0.2 * points[:, 0] + rng.uniform(0, 20, len(points)) * (points[:, 0] % 7 < 2)
    strays = points[::100].copy()
    strays[:, 2] = rng.uniform(50, 90, len(strays))

    def features(points, skips_strays):
        points = torch.from_numpy(points).to(real_device)
        return Inputs((), (1, 4, 12), 0.25, skips_strays).features(points, points[:, :0]).cpu()

    clean, noisy = features(points, False), features(np.r_[points, strays], True)
    assert ((noisy[: len(points)] - clean).abs().amax(dim=1) > 1e-3).float().mean() < 0.005
    assert (noisy[len(points) :, 1:] < 0).all()
    spoiled = features(np.r_[points, strays], False)[: len(points)]
    assert (spoiled[:, 3] > clean[:, 3] + 0.2).float().mean() > 0.9
