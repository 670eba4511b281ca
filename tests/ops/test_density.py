import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import norm

import pointcarlo as pc
from tests.support import assert_near, random_clouds

TOLERANCES = {torch.float32: 2e-6, torch.float64: 1e-13}


def scipy_density(neighbors, window):
    points = neighbors.source.points.cpu().double().numpy()
    radii = neighbors.radius[neighbors.query.batch].cpu().numpy()
    rows = np.split(neighbors.indices.cpu().numpy(), neighbors.row_splits[1:-1].cpu().numpy())
    gaussian = norm(scale=window)
    return [
        gaussian.pdf(cdist(points[row], points[row]) / radius).sum(1)
        * gaussian.pdf(0) ** 2
        / max(len(row), 1)
        for row, radius in zip(rows, radii, strict=True)
    ]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("window", [0.25, 0.03])
def test_density_equals_scipy(device, dtype, window):
    source, query = random_clouds(120, 2, device, dtype), random_clouds(30, 3, device, dtype)
    neighbors = pc.ops.radius_search(source, 0.35, query, relative=True)
    density = pc.ops.neighbor_density(neighbors, window)
    assert density.dtype == dtype
    assert_near(density, np.concatenate(scipy_density(neighbors, window)), TOLERANCES[dtype])


def test_one_long_row_is_shared_out(real_device):
    source, query = random_clouds(2500, 1, real_device), random_clouds(1, 1, real_device)
    neighbors = pc.ops.radius_search(source, 2.0, query)
    expected = scipy_density(neighbors, 0.25)[0]
    assert_near(pc.ops.neighbor_density(neighbors), expected, 2e-6)
    assert_near(pc.ops.pair_weights(neighbors, "normalized"), 1 / expected / (1 / expected).sum())


@pytest.mark.parametrize(
    ("weighting", "formula"),
    [
        ("mc", lambda p: 1 / (len(p) * p)),
        ("normalized", lambda p: 1 / p / (1 / p).sum()),
        ("average", lambda p: np.ones_like(p) / len(p)),
        ("sum", np.ones_like),
    ],
)
def test_weightings(device, weighting, formula):
    neighbors = pc.ops.radius_search(
        random_clouds(60, 1, device), 0.3, random_clouds(20, 2, device)
    )
    expected = np.concatenate([formula(p) for p in scipy_density(neighbors, 0.2)])
    assert_near(pc.ops.pair_weights(neighbors, weighting, 0.2), expected, 2e-6)


def test_survey_coordinates_lose_nothing(kernel_device):
    points = torch.rand(60, 3, dtype=torch.float64, device=kernel_device) + 6_860_000
    neighbors = pc.ops.radius_search(pc.Clouds(points), 0.4)
    assert_near(
        pc.ops.neighbor_density(neighbors), np.concatenate(scipy_density(neighbors, 0.25)), 1e-13
    )


def test_too_many_terms_are_refused(real_device):
    source, query = (pc.Clouds(torch.zeros(n, 3, device=real_device)) for n in (800_000, 1))
    with pytest.raises(ValueError, match=r"neighbors has rows of up to 800,000.*smaller radius"):
        pc.ops.neighbor_density(pc.ops.radius_search(source, 1.0, query))


def test_bad_arguments():
    neighbors = pc.ops.radius_search(random_clouds(5), 0.5)
    for window in (0, -1, float("nan"), 1e-14):
        with pytest.raises(ValueError, match="window"):
            pc.ops.neighbor_density(neighbors, window)
    with pytest.raises(ValueError, match="weighting must be one of mc, normalized"):
        pc.ops.pair_weights(neighbors, "mean")
    with pytest.raises(TypeError, match="neighbors must be a Neighbors"):
        pc.ops.neighbor_density(neighbors.indices)
