"""The five ways of sampling a shape unevenly from the Monte Carlo convolution paper.

Shapes come side by side, padded to one length: `points` and `normals` are [B, P, 3], and
`present` [B, P] is False for the padding.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Columns, Source
from pointcarlo.io import Scan

PROTOCOLS = ("uniform", "split", "gradient", "lambert", "occlusion")
NEED_NORMALS = ("lambert", "occlusion")

_PIXELS = 128
_DEPTH_TOLERANCE = 0.01
_TINY = 1e-12


def check_protocol(name: str) -> str:
    if name not in PROTOCOLS:
        raise ValueError(f"a protocol must be one of {', '.join(PROTOCOLS)}, not {name!r}")
    return name


def seeded_generator(device: torch.device | str, *seeds: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(mixed_seed(*seeds))


def mixed_seed(*seeds: int) -> int:
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])


def draw(generator: torch.Generator, *size: int) -> Tensor:
    return torch.rand(size, generator=generator, device=generator.device)


def boxes(points: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each shape's centre and sides, both as [B, 1, 3]."""
    lower = points.where(present[..., None], torch.inf).amin(dim=1, keepdim=True)
    upper = points.where(present[..., None], -torch.inf).amax(dim=1, keepdim=True)
    return (lower + upper) / 2, upper - lower


def sample(
    protocols: Sequence[str],
    points: Tensor,
    normals: Tensor,
    present: Tensor,
    generator: torch.Generator,
    names: Sequence[str],
) -> Tensor:
    """Draws a protocol for each shape, and returns which points survive. At least one does."""
    if tuple(protocols) == ("uniform",):
        return present
    count = len(points)
    views = normalize(2 * draw(generator, count, 1, 3) - 1, dim=2)
    choices = (draw(generator, count) * len(protocols)).long().clamp(max=len(protocols) - 1)
    every = torch.stack([chances(name, points, normals, present, views) for name in protocols])
    chosen = every[choices, torch.arange(count, device=points.device)]
    if len(hopeless := (chosen.amax(dim=1) == 0).nonzero()):
        shape = int(hopeless[0])
        raise ValueError(
            f"{names[shape]}: the {protocols[int(choices[shape])]} protocol can keep none of its "
            "points; it needs normals (nx, ny, nz) that are not zero"
        )
    kept = draw(generator, *present.shape) < chosen
    likeliest = torch.zeros_like(kept).scatter_(1, chosen.argmax(dim=1, keepdim=True), True)
    return kept.where(kept.any(dim=1, keepdim=True), likeliest)


def surviving_rows(
    protocol: str, points: np.ndarray, normals: np.ndarray, name: str, *seeds: int
) -> np.ndarray:
    """Samples one cloud. It runs on the CPU, so that every device scores the same points."""
    if protocol == "uniform" or len(points) == 0:
        return np.arange(len(points))
    centred = torch.from_numpy(points - points[0]).float()[None]
    present = torch.ones(1, len(points), dtype=torch.bool)
    generator, directions = seeded_generator("cpu", *seeds), torch.from_numpy(normals)[None]
    return np.flatnonzero(sample([protocol], centred, directions, present, generator, [name])[0])


def sampled_entry(entry: Entry, protocol: str, columns: Columns, *seeds: int) -> Entry:
    """Returns an entry that reads only the survivors. It needs the whole file in memory."""

    def read(_: object) -> Scan:
        source = Source(scan := entry.read(columns), str(entry.path))
        cloud = source.points(), source.normals(required=False)
        rows = np.flatnonzero(source.usable)[surviving_rows(protocol, *cloud, source.name, *seeds)]
        fields = {name: values[rows] for name, values in scan.fields.items()}
        return Scan(scan.points[rows], fields, scan.crs, notes=scan.notes)

    if protocol == "uniform":
        return entry
    return entry._replace(conventions=entry.conventions._replace(read=read))


def chances(
    protocol: str, points: Tensor, normals: Tensor, present: Tensor, views: Tensor
) -> Tensor:
    """Returns the chance [B, P] of keeping each point. `views` [B, 1, 3] are unit vectors."""
    if protocol == "uniform":
        return present.float()
    if protocol in NEED_NORMALS:
        # Lambert's direction points to the light, and occlusion's away from the eye.
        towards = views if protocol == "lambert" else -views
        facing = (normals * towards).sum(dim=2) * present
        # A flat or open shape shows nothing from behind, so it is seen from the other side.
        side = torch.where(facing.amax(dim=1, keepdim=True) > 0, 1.0, -1.0)
        if protocol == "lambert":
            return (facing * side).clamp(0, 1).sqrt()
        return _visible(points, present, facing * side > 0, views * side[..., None]).float()
    centres, sides = boxes(points, present)
    longest, axis = sides.max(dim=2, keepdim=True)
    offsets = (points - centres).take_along_dim(axis, dim=2) / longest.clamp(min=_TINY)
    along = offsets[..., 0] + 0.5
    if protocol == "split":
        return torch.where(along > 0.5, 1.0, 0.25) * present
    return ((along - 0.2) / 0.6).clamp(0.01, 1).sqrt() * present


def _visible(points: Tensor, present: Tensor, facing: Tensor, views: Tensor) -> Tensor:
    """Facing points that are nearly the closest in their pixel of an orthographic picture."""
    centres, sides = boxes(points, present)
    scaled = (points - centres) / sides.norm(dim=2, keepdim=True).clamp(min=_TINY)
    x, y, _ = torch.eye(3, device=points.device)
    up = torch.where(views[..., 1:2].abs() > 0.999, x, y)
    across = normalize(torch.linalg.cross(views, up), dim=2)
    column, row, depth = (
        (scaled * axis).sum(dim=2) + 0.5
        for axis in (across, torch.linalg.cross(across, views), views)
    )
    column, row = ((share * _PIXELS).long().clamp(0, _PIXELS - 1) for share in (column, row))
    pixels, depth = row * _PIXELS + column, depth.where(facing, torch.inf)
    nearest = depth.new_full((len(points), _PIXELS**2), torch.inf)
    nearest.scatter_reduce_(1, pixels, depth, "amin")
    return facing & (depth - nearest.gather(1, pixels) < _DEPTH_TOLERANCE)
