"""The kernels against SciPy's morphology, and against plain loops."""

import numpy as np
import pytest
from scipy import ndimage

from pointcarlo.rasters.filters import closed, enclosed, fill_gaps


@pytest.mark.parametrize(
    ("radius", "overhang", "share"), [(2.5, 1, 0.1), (7, 2, 0.01), (2, 0, 0.3)]
)
def test_enclosing_is_a_closing_by_a_disc(radius, overhang, share):
    mask = np.random.default_rng(0).random((60, 83)) < share
    near = ndimage.distance_transform_edt(~mask) <= radius
    expected = ndimage.distance_transform_edt(near) > radius - overhang
    assert mask.sum() < expected.sum() < expected.size
    np.testing.assert_array_equal(enclosed(mask, radius, overhang), expected)


@pytest.mark.parametrize("radius", [1, 3])
def test_closing_is_scipys(radius):
    image = np.random.default_rng(0).random((31, 40), np.float32)
    expected = ndimage.grey_closing(image, size=2 * radius + 1, mode="nearest")
    np.testing.assert_array_equal(closed(image, radius), expected)


def test_gaps_take_the_lower_median_ring_by_ring():
    rng = np.random.default_rng(0)
    image = np.where(rng.random((25, 30)) < 0.1, rng.random((25, 30)), np.nan).astype(np.float32)
    wanted, expected = rng.random(image.shape) < 0.8, image.copy()
    for _ in range(2):
        before = expected.copy()
        for row, column in np.argwhere((wanted & np.isnan(before))[1:-1, 1:-1]) + 1:
            around = before[row - 1 : row + 2, column - 1 : column + 2]
            if not np.isnan(around).all():
                expected[row, column] = np.nanquantile(around, 0.5, method="lower")
    fill_gaps(image, wanted, 2)
    np.testing.assert_array_equal(image, expected)
