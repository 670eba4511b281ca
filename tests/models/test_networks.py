import pytest
import torch
from torch.nn import functional

import pointcarlo as pc
from pointcarlo import models

CLASSIFIERS = [models.MCClassS, models.MCClass, models.MCClassH]


def sphere_and_disc(size=150):
    """Two clouds of size 1, and their normals."""
    generator = torch.Generator().manual_seed(0)
    normals = functional.normalize(torch.randn(size, 3, generator=generator))
    disc = (torch.rand(size, 3, generator=generator) - 0.5) * torch.tensor([1, 1, 0.0])
    up = torch.tensor([0, 0, 1.0]).expand(size, 3)
    return pc.Clouds.from_list([normals / 2, disc]), torch.cat([normals, up])


def fit(model, features, clouds, loss_of, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        output = model(features, clouds)
        loss_of(output).backward()
        optimizer.step()
    assert all(weight.grad is not None for weight in model.parameters())
    return output


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("network", "classes", "width", "count"),
    [
        (models.MCClassS, [40], 64, 97_512),
        (models.MCClassS, [40], 128, 358_824),
        (models.MCClass, [40], 32, 1_274_472),
        (models.MCClass, [40], 64, 4_977_832),
        (models.MCClassH, [40], 32, 2_664_784),
        (models.MCClassH, [40], 64, 10_420_816),
        (models.MCNormS, [], 32, 2_880),
        (models.MCNorm, [], 32, 106_176),
        (models.MCSeg, [50], 32, 480_754),
        (models.MCSeg, [50], 128, 6_813_490),
        (models.MCSegScanNet, [21], 32, 640_597),
        (models.MCSegScanNet, [21], 64, 2_436_245),
    ],
)
def test_parameter_counts_are_those_of_the_original(network, classes, width, count):
    model = network(1, *classes, width=width)
    assert sum(weight.numel() for weight in model.parameters()) == count


def test_the_default_unet_is_under_four_megabytes():
    assert sum(t.nbytes for t in models.UNet(8, 20).state_dict().values()) < 3_900_000


@pytest.mark.parametrize("network", [*CLASSIFIERS, models.Encoder])
def test_classifiers_overfit(network):
    points = sphere_and_disc()[0].points
    clouds = pc.Clouds.from_list(points.chunk(6))
    targets = torch.tensor([0, 1, 2, 2, 1, 0])
    scores = fit(
        network(1, 3, width=8),
        torch.ones(len(clouds), 1),
        clouds,
        lambda scores: functional.cross_entropy(scores, targets),
        steps=20,
    )
    assert torch.equal(scores.argmax(dim=1), targets)


@pytest.mark.parametrize("network", [models.MCSeg, models.MCSegScanNet, models.UNet])
def test_segmenters_overfit(network):
    clouds, _ = sphere_and_disc()
    targets = (clouds.points[:, 0] > 0).long()
    scores = fit(
        network(1, 2, width=8),
        torch.ones(len(clouds), 1),
        clouds,
        lambda scores: functional.cross_entropy(scores, targets),
        steps=25,
    )
    assert (scores.argmax(dim=1) == targets).float().mean() > 0.95


@pytest.mark.parametrize("network", [models.MCNormS, models.MCNorm])
def test_normal_networks_overfit(network):
    clouds, normals = sphere_and_disc(size=600)
    directions = fit(
        network(1, width=8),
        torch.ones(len(clouds), 1),
        clouds,
        lambda directions: -functional.cosine_similarity(directions, normals).mean(),
        steps=120,
    )
    assert functional.cosine_similarity(directions, normals).mean() > 0.9


@pytest.mark.parametrize("network", CLASSIFIERS)
def test_scores_come_in_the_order_of_the_clouds(network):
    clouds, _ = sphere_and_disc()
    features = torch.randn(len(clouds), 1)
    model = network(1, 5, width=8).eval()
    expected = model(features, clouds)
    assert not torch.equal(expected[0], expected[1])
    swapped = model(features, pc.Clouds(clouds.points, 2 - 2 * clouds.batch, num_clouds=4))
    torch.testing.assert_close(swapped[[2, 0]], expected, rtol=0, atol=1e-7)
    assert not swapped[[1, 3]].any()


@pytest.mark.parametrize(
    "network", [*CLASSIFIERS, models.Encoder, models.MCSeg, models.MCSegScanNet, models.UNet]
)
@pytest.mark.parametrize("size", [0, 1, 50])
def test_a_batch_of_one_cloud_trains_without_nan(network, size):
    model = network(1, 2, width=8)
    model(torch.ones(size, 1), pc.Clouds(torch.rand(size, 3))).sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    assert all(t.isfinite().all() for t in [*gradients, *model.state_dict().values()])


def test_spare_rows_change_no_gradient(real_device, request):
    clouds = sphere_and_disc()[0].to(real_device, torch.float64)
    model = models.UNet(2, 3, spacings=(0.1, 0.2), width=8).to(real_device, torch.float64)
    features = torch.randn(len(clouds), 2, device=real_device, dtype=torch.float64)

    def gradients():
        inputs = [clouds.points.requires_grad_(), *model.parameters()]
        return torch.autograd.grad(model(features, clouds).square().sum(), inputs)

    expected = gradients()
    request.getfixturevalue("spare_rows")
    torch.testing.assert_close(gradients(), expected)


def test_the_unet_scores_chosen_rows_as_it_scores_all(real_device):
    clouds = sphere_and_disc()[0].to(real_device)
    model = models.UNet(2, 3, spacings=(0.1, 0.2, 0.4), width=8).to(real_device).eval()
    features = torch.randn(len(clouds), 2, device=real_device)
    rows = torch.randperm(len(clouds), device=real_device)[:200]
    parts = [*model._scores_in_parts(features, clouds, rows.split([150, 1, 49]))]
    torch.testing.assert_close(torch.cat(parts), model(features, clouds)[rows])


def test_a_category_changes_only_its_own_cloud():
    clouds, _ = sphere_and_disc()
    model, features = models.MCSeg(1, 4, width=8).eval(), torch.ones(len(clouds), 1)
    first, second = (model(features, clouds, torch.tensor([3, other])) for other in (0, 15))
    assert torch.equal((first != second).any(dim=1), clouds.batch == 1)
    for wrong in ([3], [3, 16], [-1, 0]):
        with pytest.raises(ValueError, match="categories"):
            model(features, clouds, torch.tensor(wrong))


@pytest.mark.parametrize("option", [{"spacings": []}, {"spacings": [2, 1]}, {"width": 7}])
def test_the_unet_names_a_bad_option(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        models.UNet(1, 2, **option)


ALL = [getattr(models, name) for name in models.__all__ if name != "register"]


def small(network):
    return network(1, *[3] * (not network.__name__.startswith("MCNorm")), width=4)


@pytest.mark.parametrize("network", ALL)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_network_runs_in_its_own_precision(network, dtype):
    clouds, _ = sphere_and_disc(40)
    outputs = small(network).to(dtype)(torch.ones(80, 1, dtype=dtype), clouds)
    assert outputs.dtype == dtype
    assert outputs.isfinite().all()


@pytest.mark.parametrize("network", ALL)
def test_empty_clouds_and_backward_hooks_change_nothing(network):
    clouds, model, called = sphere_and_disc(40)[0], small(network), []
    features = torch.randn(80, 1, requires_grad=True)

    def run(clouds):
        torch.manual_seed(0)
        outputs = model(features, clouds)
        outputs = outputs[[0, -2]] if len(outputs) == 4 else outputs
        return outputs, torch.autograd.grad(outputs.square().sum(), features)

    expected = run(clouds)
    for module in model.modules():
        if not list(module.children()):
            module.register_full_backward_hook(lambda *_: called.append(1))
    torch.testing.assert_close(
        run(pc.Clouds(clouds.points, 2 * clouds.batch, num_clouds=4)), expected
    )
    assert called
