"""PyTorch Geometric's own layers and transforms, on these operators."""

import inspect

import pytest
import torch
from torch.nn import Linear

from pointcarlo import pyg
from pointcarlo.pyg import installer
from tests.nearest_support import lattice_points, nearest_rows
from tests.support import assert_near

geometric = pytest.importorskip("torch_geometric")
nn, transforms = geometric.nn, geometric.transforms
pytestmark = pytest.mark.filterwarnings("ignore:max_num_neighbors")


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    for flag in installer._OPERATORS:
        monkeypatch.setattr(geometric.typing, flag, getattr(geometric.typing, flag))
    pyg.install()


@pytest.fixture
def cloud(real_device):
    batch = torch.tensor([0] * 70 + [1] * 50, device=real_device)
    return torch.randn(120, 5).to(real_device), lattice_points(120).to(real_device), batch


@pytest.mark.parametrize("name", sorted(set(pyg.__all__) - {"install"}))
def test_signatures_are_pygs(name):
    ours, theirs = (inspect.signature(getattr(home, name)).parameters for home in (pyg, nn))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


def test_pygs_functions_give_the_same_results(cloud):
    x, pos, batch = cloud
    few = batch[::3].contiguous()  # PyG misreads a strided batch
    calls = {
        "knn": [(pos, pos[::3], 4, batch, few), (x, x, 4, None, None, True)],
        "knn_graph": [(x, 4, batch), (pos, 4, None, True, "target_to_source")],
        "radius": [(pos, pos[::3], 0.6, batch, few, 5)],
        "radius_graph": [(pos, 0.6, batch), (x, 2, None, True, 5)],
        "fps": [(pos, batch, 0.3, False), (x, None, 0.3, False)],
        "nearest": [(pos, pos[::3], batch, few)],
        "voxel_grid": [(pos, 0.3, batch + 1), (x, [1, 2], batch + 1, -9, 9)],
    }
    for name, examples in calls.items():
        for arguments in examples:
            assert torch.equal(getattr(nn, name)(*arguments), getattr(pyg, name)(*arguments)), name
    arguments = x[::3], pos[::3], pos, few, batch
    assert_near(pyg.knn_interpolate(*arguments), nn.knn_interpolate(*arguments))


def set_abstraction(layer, x, pos, batch):
    picks = nn.fps(pos, batch, 0.25, random_start=False)
    edges = nn.radius(pos, pos[picks], 0.6, batch, batch[picks], max_num_neighbors=8).flip(0)
    pooled = layer((x, None), (pos, pos[picks]), edges)
    return nn.knn_interpolate(pooled, pos[picks], pos, batch[picks], batch)


LAYERS = {
    "DynamicEdgeConv": (
        lambda: nn.DynamicEdgeConv(Linear(10, 4), k=4),
        lambda layer, x, pos, batch: layer(x, batch),
    ),
    "XConv": (
        lambda: nn.XConv(5, 4, dim=3, kernel_size=4, dilation=2),
        lambda layer, x, pos, batch: layer(x, pos, batch),
    ),
    "GravNetConv": (
        lambda: nn.GravNetConv(5, 4, space_dimensions=4, propagate_dimensions=6, k=4),
        lambda layer, x, pos, batch: layer(x, batch),
    ),
    "PointNetConv": (lambda: nn.PointNetConv(Linear(8, 4), add_self_loops=False), set_abstraction),
    "PointTransformerConv": (
        lambda: nn.PointTransformerConv(5, 4),
        lambda layer, x, pos, batch: layer(x, pos, nn.knn_graph(pos, 4, batch)),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_train(cloud, name):
    make, call = LAYERS[name]
    layer, losses = make().to(cloud[0].device), []
    optimizer = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(15):
        optimizer.zero_grad()
        loss = (call(layer, *cloud) - 3).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


def test_dynamic_edge_conv_equals_its_definition(cloud):
    x, _, batch = cloud
    layer = nn.DynamicEdgeConv(Linear(10, 4), k=4).to(x.device)
    rows = torch.tensor(nearest_rows(x, x, 4, batch, batch), device=x.device)
    pairs = torch.cat([x[:, None].expand(-1, 4, -1), x[rows] - x[:, None]], 2)
    assert_near(layer(x, batch), layer.nn(pairs).amax(1))


def test_transforms(cloud):
    x, pos, batch = cloud
    data = geometric.data.Data(x=x, pos=pos, batch=batch)
    assert torch.equal(transforms.KNNGraph(5)(data).edge_index, pyg.knn_graph(pos, 5, batch))
    edges = transforms.RadiusGraph(0.4)(data).edge_index
    assert torch.equal(edges, pyg.radius_graph(pos, 0.4, batch))
    pooled = transforms.GridSampling(1, start=-1, end=1)(data)
    octants = (pos >= 0).long().mul(batch.new_tensor([1, 2, 4])).sum(1) + 8 * batch
    assert_near(pooled.x, torch.stack([x[octants == cell].mean(0) for cell in octants.unique()]))


def test_the_operators_fit_the_compiler(cloud):
    x, pos, batch = cloud
    ptr = batch.new_tensor([0, 70, 120])
    calls = {
        "knn": (x, x, ptr, ptr, 3, False, 1),
        "radius": (pos, pos, ptr, ptr, 0.3, 32, 1, True),
        "nearest": (pos, pos[::2], None, None),
        "fps": (pos, ptr, 0.1, False),
        "grid_cluster": (pos, pos.new_ones(3), None, None),
    }
    for name, arguments in calls.items():
        operator, checks = getattr(torch.ops.pyg, name).default, ("test_schema", "test_faketensor")
        results = torch.library.opcheck(operator, arguments, test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


def test_it_does_nothing_where_the_operators_are_present(monkeypatch):
    monkeypatch.setattr(installer, "_register", lambda *_: pytest.fail("registered again"))
    monkeypatch.setattr(geometric, "__version__", "3.0.0")
    pyg.install()


def test_a_later_version_with_the_same_flags_is_served(monkeypatch):
    monkeypatch.setattr(geometric.typing, "WITH_KNN", False)
    monkeypatch.setattr(geometric, "__version__", "2.9.0")
    pyg.install()
    assert geometric.typing.WITH_KNN


def test_a_version_without_the_flags_needs_torch_cluster(monkeypatch):
    monkeypatch.delattr(geometric.typing, "WITH_KNN")
    monkeypatch.setattr(geometric, "__version__", "2.6.1")
    with pytest.raises(RuntimeError, match=r"Geometric 2\.6\.1 does not.*dropin\.install"):
        pyg.install()
    monkeypatch.setattr(geometric.typing, "WITH_TORCH_CLUSTER", True, raising=False)
    pyg.install()
    assert not hasattr(geometric.typing, "WITH_KNN")
