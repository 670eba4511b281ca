import pytest
import torch

from pointcarlo.pipeline.steps.ground_planes import check_ground

GROUND, PLANT = 0, 1


def checked(points, lead):
    """The ground's score leads by that much. The points are far from the origin."""
    scores = torch.stack([lead, torch.zeros_like(lead)], dim=1)
    check_ground(points + torch.tensor([650_000, 6_860_000, 0]).to(points), scores, GROUND, 0.5)
    return scores.argmax(dim=1)


@pytest.mark.parametrize("slope", [0, 0.7])
def test_doubtful_points_above_the_surface_leave_the_ground_and_those_on_it_join(
    slope, real_device
):
    points = torch.rand(6000, 3, dtype=torch.float64) * torch.tensor([25, 25, 0.06])
    points[:900, 2] += 0.5
    points[:, 2] += slope * points[:, 0]
    lead = torch.full((6000,), 2.0)
    lead[900:1000], lead[1000:1100] = -0.5, -3
    found = checked(points.to(real_device), lead.to(real_device))
    assert (found[:900] == PLANT).float().mean() > 0.95
    assert (found[1000:1100] == PLANT).all()
    assert (found[900:1000] == GROUND).all()
    assert (found[1100:] == GROUND).all()


def test_the_edge_of_a_step_stays_ground_where_the_network_is_sure():
    points = torch.rand(4000, 3, dtype=torch.float64) * torch.tensor([20, 20, 0])
    points[:, 2] = 1.5 * (points[:, 0] - 10).clamp(0, 1)
    assert (checked(points, torch.full((4000,), 4.5)) == GROUND).all()


def test_without_ground_nothing_is_fitted():
    assert (checked(torch.rand(9, 3).double(), torch.full((9,), -5.0)) == PLANT).all()
