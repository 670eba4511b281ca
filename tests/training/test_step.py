from functools import partial

import pytest
import torch

from pointcarlo.models import UNet
from pointcarlo.models.batch import IGNORED, Batch
from pointcarlo.tasks.base import cross_entropy
from pointcarlo.training.schedule import Schedule
from pointcarlo.training.step import make_optimizer, train_step


def test_the_loss_is_torchs_weighted_cross_entropy():
    scores, weights = torch.randn(5, 3), torch.tensor([1.0, 2.0, 5.0])
    targets = torch.tensor([0, 2, IGNORED, 1, 2])
    expected = torch.nn.functional.cross_entropy(scores, targets, weights, ignore_index=IGNORED)
    torch.testing.assert_close(cross_entropy(scores, targets, weights), expected)


@pytest.mark.parametrize(
    ("sizes", "target"),
    [([0], 0), ([1], 0), ([200], 1), ([200], IGNORED), ([0, 1, 200, 0], 0)],
)
def test_degenerate_crops_leave_everything_finite(sizes, target):
    count, network = sum(sizes), UNet(1, 2, width=8)
    batch = Batch(
        points=10 * torch.rand(count, 3),
        cloud_ids=torch.repeat_interleave(torch.tensor(sizes)),
        features=torch.ones(count, 1),
        targets=torch.full((count,), target),
        num_clouds=len(sizes),
    )
    loss_of = partial(cross_entropy, weights=torch.ones(2))
    loss = train_step(network, make_optimizer(network), batch, loss_of, device=torch.device("cpu"))
    assert all(t.isfinite().all() for t in [loss, *network.state_dict().values()])


def test_a_run_ends_at_the_earlier_limit():
    schedule = Schedule(steps=100, minutes=1, peak_learning_rate=0.01)
    assert schedule.fraction(50, seconds=6) == 0.5
    assert schedule.fraction(50, seconds=61) == 1
    start, early, end = (schedule.learning_rate(fraction) for fraction in (0, 0.05, 1))
    assert 0 < end < start < early <= 0.01
