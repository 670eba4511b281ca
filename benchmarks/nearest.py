"""The trials of nearest neighbours, farthest points and grid pooling, with their peers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import pointcarlo as pc
from benchmarks import workloads
from benchmarks.inputs import Cloud
from benchmarks.measure import Trial
from benchmarks.peers import Peers, installed
from pointcarlo import pyg


def _share_that_differs(ours: Tensor, theirs: Any) -> float:
    """Rounding may order near ties otherwise."""
    theirs = torch.from_dlpack(theirs).to(ours.dtype)
    return float((ours.flatten() != theirs.flatten()).float().mean())


def search(cloud: Cloud, with_peers: bool = False, k: int = 16) -> Trial:
    """From bare points, so that the peers' time includes building their trees."""
    points = cloud.points
    peers: Peers = {}
    if with_peers and points.is_cuda and (spatial := installed("cupyx.scipy.spatial")):
        on_device = installed("cupy").from_dlpack(points)
        peers["CuPy"] = lambda: spatial.KDTree(on_device).query(on_device, k)[1]
    if with_peers and points.is_cpu:
        array, threads = points.numpy(), torch.get_num_threads()
        if pykdtree := installed("pykdtree.kdtree"):
            peers["pykdtree"] = lambda: pykdtree.KDTree(array).query(array, k)[1]
        if spatial := installed("scipy.spatial"):
            peers["SciPy"] = lambda: spatial.cKDTree(array).query(array, k, workers=threads)[1]
    least_bytes = len(points) * (12 + 4 * k)
    return Trial(
        lambda: pc.ops.knn_search(points, k).indices, peers, _share_that_differs, 1e-3, least_bytes
    )


def search_features(device: torch.device) -> Trial:
    """As in a layer of DGCNN."""
    clouds, size, columns, k = 32, 1024, 64, 20
    dense = torch.randn(clouds, size, columns, device=device)
    x, batch = dense.flatten(0, 1), torch.arange(clouds * size, device=device) // size
    return Trial(
        lambda: pyg.knn(x, x, k, batch, batch)[1],
        {"cdist and topk": lambda: torch.cdist(dense, dense).topk(k, largest=False).indices},
        lambda ours, theirs: _share_that_differs(ours % size, theirs),
        1e-3,
        multiply_adds=clouds * size * size * columns,
    )


def grid_pool(cloud: Cloud) -> Trial:
    return Trial(partial(pc.ops.grid_pool, cloud.points, cloud.radius))


def farthest(cloud: Cloud, with_peers: bool = False) -> Trial:
    """A quarter of the points."""
    points, count, peers = cloud.points, len(cloud.points) // 4, {}
    if with_peers and points.is_cpu and (fpsample := installed("fpsample")):
        sample = partial(fpsample.bucket_fps_kdline_sampling, points.numpy(), count, start_idx=0)
        peers = {f"fpsample, h={height}": partial(sample, h=height) for height in (7, 9)}

    def change_in_coverage(*samples: Any) -> float:
        """fpsample starts at another point, so its sample is as good but not the same."""
        ours, theirs = (
            pc.ops.knn_search(points[torch.as_tensor(picks).long()], 1, points).offsets()
            for picks in samples
        )
        return abs(float(theirs.norm(dim=1).max() / ours.norm(dim=1).max()) - 1)

    return Trial(partial(pc.ops.farthest_sample, points, count), peers, change_in_coverage, 0.01)


def farthest_of_objects(
    device: torch.device, clouds: int, size: int, count: int, checked: bool = False
) -> Trial:
    points, batch = (torch.from_numpy(a).to(device) for a in workloads.objects(clouds, size))
    batch, dense = batch.long(), points.view(clouds, size, 3)
    if checked:
        return Trial(partial(pc.ops.farthest_sample, pc.Clouds(points, batch), count))
    peers: Peers = {}
    if device.type == "cuda":
        peers["plain torch"] = partial(_plain_farthest, dense, count)
    elif fpsample := installed("fpsample"):
        sample = partial(fpsample.fps_sampling, n_samples=count, start_idx=0)
        peers["fpsample"] = lambda: torch.stack(
            [torch.from_numpy(sample(x)) for x in dense.numpy()]
        )
    return Trial(
        lambda: pc.ops.farthest_sample(pc.Clouds(points, batch), count),
        peers,
        lambda ours, theirs: _share_that_differs(ours % size, theirs),
        0.01,
    )


def _plain_farthest(dense: Tensor, count: int) -> Tensor:
    nearest = torch.full_like(dense[..., 0], torch.inf)
    picks = [torch.zeros_like(nearest[:, :1], dtype=torch.int64)]
    for _ in range(count - 1):
        centres = dense.take_along_dim(picks[-1][..., None], 1)
        nearest = nearest.minimum((dense - centres).square().sum(2))
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1)
