import numpy as np
import pytest
import torch

from pointcarlo.shapes.protocols import PROTOCOLS, chances, sample, seeded_generator, surviving_rows
from tests import figures


def ball(size=20_000):
    points = figures.scan("ball", size=size).points.astype(np.float32)
    return points, points.copy()


def chances_of(protocol, points, normals, view):
    points, normals = (torch.as_tensor(v, dtype=torch.float32)[None] for v in (points, normals))
    present = torch.ones(points.shape[:2], dtype=torch.bool)
    return chances(protocol, points, normals, present, torch.tensor([[view]]))[0].numpy()


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("uniform", [1, 1, 1, 1, 1]),
        ("split", [0.25, 0.25, 0.25, 1, 1]),
        ("gradient", [0.1, 0.1, 0.5, 1, 1]),
    ],
)
def test_chances_follow_the_longest_side(protocol, expected):
    along = np.array([0, 0.2, 0.35, 0.8, 1])
    points = np.column_stack([-along, 7 + 10 * along, 0 * along])
    np.testing.assert_allclose(chances_of(protocol, points, points, [1.0, 0, 0]), expected, 1e-5)


def test_lambert_follows_the_cosine():
    normals = [[0, 0, 1], [0, 0.96, 0.25], [1, 0, 0], [0, 0, -1]]
    assert chances_of("lambert", normals, normals, [0, 0, 1.0]).tolist() == [1, 0.5, 0, 0]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_occlusion_hides_what_faces_away_or_lies_behind(axis):
    view, aside = np.eye(3)[axis], np.eye(3)[axis - 1]
    points = [0 * view, view, aside + view, 2 * aside]
    normals = [-view, -view, -view, view]
    visible = chances_of("occlusion", np.array(points), np.array(normals), view.tolist())
    assert visible.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("protocol", "share"), [("split", 0.625), ("lambert", 1 / 3)])
def test_the_share_that_survives_on_a_sphere_and_its_seed(protocol, share):
    first, again, other = (surviving_rows(protocol, *ball(), "ball", seed) for seed in (1, 1, 2))
    assert len(first) / 20_000 == pytest.approx(share, abs=0.01)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("size", [1, 5])
def test_a_flat_shape_of_no_size_keeps_a_point(protocol, size):
    normals = np.tile(np.float32([0, 1, 0]), (size, 1))
    for seed in range(8):
        assert len(surviving_rows(protocol, np.ones((size, 3)), normals, "dot", seed)) > 0


@pytest.mark.parametrize("protocol", ["lambert", "occlusion"])
def test_a_protocol_that_can_keep_no_point_is_an_error(protocol):
    points, normals = ball(50)
    with pytest.raises(ValueError, match=f"ball: the {protocol} protocol can keep none"):
        surviving_rows(protocol, points, 0 * normals, "ball", 0)


def test_each_shape_draws_its_own_protocol_and_padding_never_survives(real_device):
    points = torch.from_numpy(ball(300)[0]).to(real_device).expand(60, -1, -1)
    present = (torch.arange(300, device=real_device) < 200).expand(60, -1)
    kept = sample(PROTOCOLS, points, points, present, seeded_generator(real_device, 0), [""] * 60)
    assert not kept[:, 200:].any()
    assert 3 < (kept.sum(dim=1) == 200).sum() < 25
