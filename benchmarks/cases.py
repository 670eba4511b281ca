"""The table of cases."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import inputs, nearest, networks, sparse, trials
from benchmarks.measure import Trial
from pointcarlo.nn import BasisConv, KPConv, MCConv

LAYERS = {
    "MCConv 64": partial(MCConv, 64),
    "MCConv 3→16": partial(MCConv, 3, 16),
    "BasisConv 64→64": partial(BasisConv, 64, 64),
    "KPConv 64→64": partial(KPConv, 64, 64),
}
_PARTS = {"forward": "forward", "backward": "backward", "both": "forward and backward"}


class Case(NamedTuple):
    group: str
    name: str
    prepare: Callable[[], Trial]


def _case(
    group: str, cloud: Callable[[], inputs.Cloud], name: str, trial: Callable[..., Trial],
    **options: object,
) -> Case:  # fmt: skip
    return Case(group, name, lambda: trial(cloud(), **options))


def _convolution(
    group: str, cloud: Callable[[], inputs.Cloud], layer: str, part: str,
    precision: str = "float32", with_peers: bool = True,
) -> Case:  # fmt: skip
    def prepare() -> Trial:
        return trials.convolution(cloud(), LAYERS[layer](), part, precision, with_peers)

    return Case(group, f"{layer}, {_PARTS[part]}, {precision}", prepare)


def _with_positions(group: str, cloud: Callable[[], inputs.Cloud]) -> Iterator[Case]:
    for layer in ("MCConv 64", "BasisConv 64→64"):
        name = f"{layer}, forward and backward with position gradients, float32"
        yield _case(group, cloud, name, trials.with_positions, make=LAYERS[layer])


def _reductions(group: str, cloud: Callable[[], inputs.Cloud], parts: list[str]) -> Iterator[Case]:
    jobs = {
        "Maximum of 64 channels": trials.neighbor_maximum,
        "Attention, 4 × 16": trials.attention,
    }
    for name, trial in jobs.items():
        for part in parts:
            yield _case(group, cloud, f"{name}, {_PARTS[part]}, float32", trial, part=part)


def _nearest_and_farthest(device: torch.device) -> Iterator[Case]:
    group, million = "Nearest and farthest points", partial(inputs.scene, device, 1_000_000)
    yield _case(group, million, "16 nearest, scene of 1M points", nearest.search, with_peers=True)
    for name, change in (
        ("with a far outlier", inputs.with_outlier),
        ("half of them in a clump", inputs.clumped),
        ("all identical", inputs.collapsed),
    ):
        yield _case(group, lambda f=change: f(million()), f"16 nearest, {name}", nearest.search)
    name = "20 nearest in 64 dimensions, 32 × 1,024 points"
    yield Case(group, name, partial(nearest.search_features, device))
    for sizes in ((32, 1024, 512), (8, 16384, 4096)):
        name = "Farthest points, {} × {:,} → {:,}".format(*sizes)
        yield Case(group, name, partial(nearest.farthest_of_objects, device, *sizes))
    name = "Farthest points, 32 × 1,024 → 512, `Clouds` given"
    yield Case(group, name, partial(nearest.farthest_of_objects, device, 32, 1024, 512, True))
    name, scene = "Farthest points, 200,000 → 50,000", partial(inputs.scene, device, 200_000)
    yield _case(group, scene, name, nearest.farthest, with_peers=True)


def _sparse(device: torch.device) -> Iterator[Case]:
    def layer(
        points: int, channels: tuple[int, int], dtype: torch.dtype, part: str, size: int = 3,
        note: str = "", **options: Any,
    ) -> Case:  # fmt: skip
        kind = str(dtype).removeprefix("torch.")
        name = "{0}×{0}×{0}, {1}→{2}, {3}, {4}{5}".format(size, *channels, _PARTS[part], kind, note)
        trial = partial(sparse.convolution, device, points, channels, dtype, part, size, **options)
        return Case(group, name, trial)

    with_map = {"note": ", with the map", "with_map": True}
    if device.type == "cpu":
        group, points = "Sparse convolution, 100k voxels", 170_000
        for part in ("forward", "both"):
            yield layer(points, (64, 64), torch.float32, part, note=", one thread", threads=1)
        yield layer(points, (64, 64), torch.float32, "both", note=", spconv on one thread")
        options = with_map | {"note": ", with the map, one thread", "threads": 1}
        yield layer(points, (6, 32), torch.float32, "both", 5, **options)
        yield Case(group, "Sorting and a 3×3×3 map", partial(sparse.map_alone, device, points, 3))
        return
    group, points, half = "Sparse convolution, 600k voxels", 1_000_000, torch.float16
    for width in (64, 128, 256):
        yield layer(points, (width, width), half, "forward")
        yield layer(points, (width, width), half, "both")
    yield layer(points, (64, 64), torch.float32, "both")
    yield layer(points, (6, 32), half, "both", 5, **with_map)
    for part in ("forward", "both"):
        yield layer(points, (64, 64), half, part, **with_map)
    yield Case(group, "Sorting and a 3×3×3 map", partial(sparse.map_alone, device, points, 3))
    group = "Sparse convolution, 60k voxels"
    yield layer(100_000, (64, 64), half, "both", **with_map)


def _scaling(device: torch.device) -> Iterator[Case]:
    gpu, alone = device.type == "cuda", {"with_peers": False}
    three = (100_000, 1_000_000, 10_000_000) if gpu else (30_000, 300_000, 3_000_000)
    costly = three if gpu else three[:2]
    for name, trial, counts in (
        ("Search", partial(trials.search, **alone), three),
        ("Poisson sampling", partial(trials.poisson, **alone), three),
        ("Whole layer", trials.whole_layer, three),
        ("16 nearest", nearest.search, three),
        ("Farthest quarter", nearest.farthest, (20_000, 200_000, 2_000_000)),
        ("Grid pooling", nearest.grid_pool, three),
        ("Maximum with backward", partial(trials.neighbor_maximum, part="both", **alone), costly),
        ("Attention with backward", partial(trials.attention, part="both", **alone), costly),
    ):
        for count in counts:
            scene = partial(inputs.scene, device, count)
            yield _case("Scaling", scene, f"{name}, {count:,} points", trial)
    if gpu:
        yield Case("Scaling", "Search, more than 2³¹ pairs", partial(trials.lattice_search, device))


def _on_autograd_thread(case: Case) -> Case:
    def prepare() -> Trial:
        job = case.prepare().ours

        def threaded() -> object:
            with torch.autograd.set_multithreading_enabled(True):
                return job()

        return Trial(threaded)

    return case._replace(name=f"{case.name}, on autograd's thread", prepare=prepare)


def cases(device: torch.device, files: Sequence[Path]) -> Iterator[Case]:
    gpu = device.type == "cuda"
    million = partial(inputs.scene, device, 1_000_000)
    case = partial(_case, "Scene, 1M points", million)
    yield case("Radius search", trials.search)
    yield case("Density", trials.density)
    yield case("Poisson sampling", trials.poisson)
    yield case("Poisson sampling, grid given", trials.poisson_on_a_grid)
    yield case("Ragged sum", trials.ragged_sum)
    yield case("Ragged sum, without validation", trials.ragged_sum, validated=False)
    yield case("One whole MCConv 64 layer, float32", trials.whole_layer)
    if gpu:
        layer = partial(_convolution, "Scene, 1M points", million)
        yield layer("MCConv 64", "forward", "float32")
        yield layer("MCConv 64", "forward", "tf32")
        yield layer("MCConv 64", "forward", "bfloat16")
        yield layer("MCConv 64", "backward", "float32", with_peers=False)
        yield layer("MCConv 64", "backward", "tf32", with_peers=False)
        yield layer("MCConv 64", "backward", "bfloat16", with_peers=False)
        yield layer("MCConv 64", "both", "tf32")
        yield layer("MCConv 3→16", "forward", "tf32")
        yield layer("MCConv 3→16", "backward", "tf32", with_peers=False)
        yield layer("BasisConv 64→64", "forward", "tf32")
        yield layer("BasisConv 64→64", "forward", "bfloat16", with_peers=False)
        yield layer("BasisConv 64→64", "both", "float32", with_peers=False)
        yield layer("BasisConv 64→64", "both", "bfloat16", with_peers=False)
        yield layer("KPConv 64→64", "forward", "tf32", with_peers=False)
        yield layer("KPConv 64→64", "forward", "bfloat16", with_peers=False)
        yield layer("KPConv 64→64", "both", "float32", with_peers=False)
        yield layer("KPConv 64→64", "both", "bfloat16", with_peers=False)
        yield from _with_positions(*layer.args)
        yield from _reductions(*layer.args, ["forward", "both"])
        yield _case(
            "Scene, 30k points",
            partial(inputs.scene, device, 30_000),
            "Radius search",
            trials.search,
        )
    else:
        layer = partial(_convolution, "Scene, 100k points", partial(inputs.scene, device, 100_000))
        yield layer("MCConv 64", "forward")
        yield layer("MCConv 64", "both")
        yield layer("MCConv 3→16", "both")
        yield layer("BasisConv 64→64", "forward", with_peers=False)
        yield layer("BasisConv 64→64", "both", with_peers=False)
        yield layer("KPConv 64→64", "forward", with_peers=False)
        yield layer("KPConv 64→64", "both", with_peers=False)
        yield from _with_positions(*layer.args)
        yield from _reductions(*layer.args, ["both"])

    yield from _nearest_and_farthest(device)
    yield from _sparse(device)

    group, batch = "32 objects of 1,024 points", partial(inputs.objects, device)
    yield _case(group, batch, "Radius search and density", trials.search_and_density)
    if gpu:
        name = "Radius search and density, without a peer between turns"
        yield Case(group, name, lambda: Trial(trials.search_and_density(batch()).ours))
    yield _case(group, batch, "Poisson sampling", trials.poisson, with_peers=False)
    with_backward = [
        _convolution(group, batch, "MCConv 64", "both"),
        _case(group, batch, "One MCClassS training step", networks.classifier_step),
    ]
    yield from with_backward
    if gpu:
        yield from map(_on_autograd_thread, with_backward)
        name = "One MCClassS training step, `Graphed`"
        yield _case(group, batch, name, networks.classifier_step, graphed=True)

    group, count = "Simulated airborne scans", 200_000 if gpu else 40_000
    for network, can_replay in (("UNet", True), ("KPConvUNet", True), ("AttentionUNet", False)):
        name = f"One {network} training step, {count:,} points, {'bfloat16' if gpu else 'float32'}"
        step = partial(networks.unet_step, device, count, network)
        yield Case(group, name, step)
        if gpu and can_replay:
            yield Case(group, f"{name}, `Graphed`", partial(step, graphed=True))

    for path in files:
        group, cloud = f"File {path.name}", partial(inputs.from_file, device, path)
        yield _case(group, cloud, "Radius search", trials.search)
        yield _case(group, cloud, "Density", trials.density)
        yield _case(group, cloud, "Poisson sampling", trials.poisson)
        yield _case(group, cloud, "One whole MCConv 64 layer, float32", trials.whole_layer)

    group = "Skewed clouds, 1M points"
    case = partial(_case, group, lambda: inputs.with_outlier(million()))
    yield case("Far outlier: search", trials.search, with_peers=False)
    yield case("Far outlier: Poisson sampling", trials.poisson, with_peers=False)
    for name, change in (
        ("10 neighbours each", inputs.sparse),
        ("Four with 100,000", inputs.skewed),
    ):
        case = partial(_case, group, lambda change=change: change(million()))
        yield case(f"{name}: search", trials.search, with_peers=False)
        yield case(f"{name}: whole layer, `average`", trials.whole_layer, weighting="average")
        yield case(f"{name}: density", trials.density)

    yield from _scaling(device)
