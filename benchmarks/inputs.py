"""The clouds that the cases run on, each with its radius."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import pointcarlo as pc
from benchmarks import workloads


@dataclass(frozen=True)
class Cloud:
    points: Tensor
    radius: float
    batch: Tensor | None = None
    relative: bool = False
    queries: Tensor | None = None

    def clouds(self) -> pc.Clouds:
        return pc.Clouds(self.points, self.batch)

    def search(self) -> pc.Neighbors:
        query = None if self.queries is None else pc.Clouds(self.queries)
        return pc.ops.radius_search(self.clouds(), self.radius, query, relative=self.relative)


@cache
def scene(device: torch.device, count: int) -> Cloud:
    return Cloud(torch.from_numpy(workloads.scene(count)).to(device), workloads.SCENE_RADIUS)


def objects(device: torch.device) -> Cloud:
    points, batch = (torch.from_numpy(array).to(device) for array in workloads.objects())
    return Cloud(points, workloads.OBJECTS_RELATIVE_RADIUS, batch.long(), relative=True)


def with_outlier(cloud: Cloud) -> Cloud:
    """One more point, a million radii away along each axis."""
    far = cloud.points.new_full((1, 3), -1e6 * cloud.radius)
    return replace(cloud, points=torch.cat([cloud.points, far]))


def clumped(cloud: Cloud) -> Cloud:
    """Every second point moves into a box a thousandth of the cloud's size."""
    points = cloud.points.clone()
    points[::2] *= 1e-3
    return replace(cloud, points=points)


def collapsed(cloud: Cloud) -> Cloud:
    return replace(cloud, points=torch.ones_like(cloud.points))


def sparse(cloud: Cloud) -> Cloud:
    """About ten neighbours to a query."""
    return replace(cloud, radius=cloud.radius * 0.57, queries=cloud.points)


def skewed(cloud: Cloud) -> Cloud:
    """The sparse cloud, and four more queries that each have 100,000 neighbours."""
    cloud = sparse(cloud)
    noise = torch.rand(100_000, 3, generator=torch.Generator().manual_seed(0))
    clump = (noise * cloud.radius / 2 + torch.tensor([0, 0, 20])).to(cloud.points.device)
    points, queries = torch.cat([cloud.points, clump]), torch.cat([cloud.points, clump[:4]])
    return replace(cloud, points=points, queries=queries)


@cache
def from_file(device: torch.device, path: Path) -> Cloud:
    """The file's points in its own order, at a radius that gives about 30 neighbours."""
    points = pc.io.read(path).points
    points = points[np.isfinite(points).all(axis=1)]
    centred = torch.from_numpy(points - np.median(points, axis=0)).float()
    sample = centred[:: len(centred) // 100 + 1]
    thirtieth = [
        (centred - point).norm(dim=1).kthvalue(min(30, len(centred))).values for point in sample
    ]
    return Cloud(centred.to(device), float(f"{torch.stack(thirtieth).median():.2g}"))
