"""What the operator tests share: back ends, clouds, and answers computed without pointcarlo."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.runtime import dispatch
from tests.interpreter import adjust_interpreter

BACKENDS = ["reference", "cpu", "gpu"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this release of torch has no TorchScript"
)


@contextmanager
def using(backend):
    """Forces a back end, and yields its device. Without a GPU, "gpu" is Triton's interpreter."""
    if backend == "gpu" and torch.cuda.is_available():
        yield torch.device("cuda")
        return
    if backend == "gpu":
        pytest.importorskip("triton")
        adjust_interpreter()
    forced = mock.patch.object(dispatch, "name_for", return_value=backend)
    # The interpreter computes masked lanes too, on which NumPy would warn.
    with forced, np.errstate(all="ignore"):
        yield torch.device("cpu")


def interpreted(device):
    return device.type == "cpu" and dispatch.name_for(torch.empty(0)) == "gpu"


def random_clouds(count, num_clouds=1, device="cpu", dtype=torch.float32):
    """Clouds of different sizes that overlap round zero, with shuffled batch ids."""
    batch = torch.randint(num_clouds, (count,))
    points = (torch.rand(count, 3, dtype=dtype) - 0.5) * (1 + batch[:, None] / 4)
    return pc.Clouds(points.to(device), batch.to(device), num_clouds=num_clouds)


def random_voxels(count, shape, device="cpu", num_clouds=2, repeats=0, lower=0):
    """Distinct voxels in shuffled order, and then `repeats` further rows in some of their cells."""
    numbers = torch.randperm(num_clouds * math.prod(shape))[:count]
    numbers = torch.cat([numbers, numbers[torch.randint(count // 4 + 1, (repeats,))]])
    batch, *cells = torch.unravel_index(numbers[torch.randperm(len(numbers))], (num_clouds, *shape))
    cells = torch.stack(cells, 1) + lower
    return pc.ops.Voxels(cells.to(device), batch.to(device), num_clouds=num_clouds)


def radii_of(clouds, radius, relative):
    points, batch = clouds.points.detach().cpu().double().numpy(), clouds.batch.cpu().numpy()
    sides = [
        np.ptp(points[batch == cloud], axis=0).max() if (batch == cloud).any() else 0
        for cloud in range(clouds.num_clouds)
    ]
    return np.array([radius * (side or 1) if relative else radius for side in sides])


def brute_force(source, radius, query=None, relative=False):
    """The [M, N] matrix of who neighbours whom, from NumPy in float64."""
    query = source if query is None else query
    points, centres = (c.points.detach().cpu().double().numpy() for c in (source, query))
    batch, query_batch = source.batch.cpu().numpy(), query.batch.cpu().numpy()
    distances = np.linalg.norm(centres[:, None] - points[None], axis=2)
    return (distances < radii_of(source, radius, relative)[batch]) & (query_batch[:, None] == batch)


def pairs_of(neighbors):
    """[E, 2]: (query, source), in the list's own order."""
    rows = np.repeat(np.arange(len(neighbors.query)), neighbors.row_splits.diff().cpu().numpy())
    return np.stack([rows, neighbors.indices.cpu().numpy()], axis=1)


def assert_pairs(neighbors, expected):
    found = pairs_of(neighbors)
    np.testing.assert_array_equal(found[np.lexsort(found.T[::-1])], np.argwhere(expected))


def assert_near(actual, expected, tolerance=1e-5):
    """In relative L2 error. NaN never passes."""
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    assert actual.shape == expected.shape
    error = float((actual - expected).norm())
    assert error <= tolerance * float(expected.norm()), f"{error / float(expected.norm() or 1):.2e}"


def assert_same_bits(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert torch.equal(result.cpu(), wanted.cpu())


def output_and_gradients(layer, features, neighbors, grad_out=None):
    features = features.detach().requires_grad_()
    out = layer(features, neighbors)
    if grad_out is None:
        grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    inputs = [features, *layer.parameters()]
    return [out.detach(), *torch.autograd.grad(out, inputs, grad_out.to(out))]
