import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.chamfer import chamfer_distance
from tests.support import assert_near, random_clouds


def by_definition(one, other):
    results = []
    for cloud in range(one.num_clouds):
        ours, theirs = (side.points[side.batch == cloud] for side in (one, other))
        squares = (ours[:, None] - theirs).square().sum(2)
        results.append(squares.amin(0).mean() + squares.amin(1).mean())
    return torch.stack(results)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_ragged_batch_and_its_gradients(real_device, compiled):
    sides = [random_clouds(count, 3, real_device) for count in (200, 40)]
    points = [side.points.requires_grad_() for side in sides]
    function = chamfer_distance
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    found, expected = function(*sides), by_definition(*sides)
    assert_near(found, expected)
    gradients = [torch.autograd.grad(each.square().sum(), points) for each in (found, expected)]
    for pair in zip(*gradients, strict=True):
        assert_near(*pair)


def test_survey_coordinates(device):
    one = torch.tensor([[650_000.0, 6_860_000, 0]], dtype=torch.float64, device=device)
    other = one + one.new_tensor([[0.125, 0, 0], [0, 0.25, 0]])
    assert chamfer_distance(one, other).tolist() == [1 / 64 + (1 / 64 + 1 / 16) / 2]


def test_empty_clouds(real_device):
    points = torch.eye(3, device=real_device)
    one = pc.Clouds.from_list([points[:1], points[:0], points])
    other = pc.Clouds.from_list([points[1:2], points[:0], points])
    assert chamfer_distance(one, other).tolist() == [4, 0, 0]
    assert chamfer_distance(points[:0], points[:0]).tolist() == [0]
    with pytest.raises(ValueError, match="cloud 2 has points in only one of the two batches"):
        chamfer_distance(one, points)
