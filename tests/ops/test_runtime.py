"""Threads, processes, streams, start-up and compilation."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
import torch
from torch.utils.data import DataLoader

import pointcarlo as pc
from pointcarlo.kernels import compiling
from tests.support import assert_same_bits, needs_gpu, output_and_gradients, random_clouds


def pipeline(clouds, layers):
    """Every kernel, on enough points to be shared between threads."""
    levels = pc.Hierarchy(clouds, [0.02], relative=True)
    near = levels.neighbors(0, 1, 0.06)
    results = [levels.indices(1), near.indices, pc.ops.neighbor_density(near)]
    for layer in layers:
        results += output_and_gradients(layer, clouds.points, near)
    coarse = pc.Clouds(levels[1].points[::8].clone().requires_grad_(), levels[1].batch[::8])
    nearest = pc.ops.knn_search(coarse, 4, clouds)
    results += torch.autograd.grad(nearest.offsets().sin().sum(), coarse.points)
    results.append(pc.ops.radius_search(coarse, nearest.query_radius, clouds).indices)
    results += [pc.ops.farthest_sample(coarse, 9), pc.ops.grid_pool(clouds, 0.1).query.points]
    return results


def four_layers(device="cpu"):
    layers = pc.nn.MCConv(3), pc.nn.MCConv(3, 4), pc.nn.BasisConv(3, 4), pc.nn.KPConv(3, 4)
    return [layer.to(device) for layer in layers]


def run_python(*arguments, **environment):
    variables = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"} | environment
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, *arguments], env=variables, cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_runs_and_two_python_threads_give_the_same_bits(real_device):
    clouds, layers = random_clouds(40_000, 2, real_device), four_layers(real_device)
    expected = pipeline(clouds, layers)
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(pipeline, [clouds] * 2, [layers] * 2):
            assert_same_bits(results, expected)


def test_thread_counts_give_the_same_bits():
    clouds, layers, results = random_clouds(60_000, 2), four_layers()[:2], []
    before = torch.get_num_threads()
    try:
        for threads in (1, 2, 9):
            torch.set_num_threads(threads)
            results.append(pipeline(clouds, layers))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])


def sample(clouds):
    return pc.ops.poisson_sample(clouds, 0.05)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_forked_workers_after_the_parent():
    clouds = random_clouds(50_000)
    expected = sample(clouds)
    loader = DataLoader(
        [clouds] * 2,
        None,
        num_workers=2,
        collate_fn=sample,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_same_bits(list(loader), [expected] * 2)


@needs_gpu
def test_a_side_stream():
    clouds, layers = random_clouds(40_000, 2, "cuda"), four_layers("cuda")
    expected, stream = pipeline(clouds, layers), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would overtake the copy
        late = pc.Clouds(clouds.points.clone(), clouds.batch)
        results = pipeline(late, layers)
    stream.synchronize()
    assert_same_bits(results, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one():
    clouds, layers = random_clouds(5000, 2, "cuda:0"), four_layers("cuda:0")
    expected = pipeline(clouds, layers)
    assert_same_bits(
        pipeline(clouds.to("cuda:1"), [layer.to("cuda:1") for layer in layers]), expected
    )


def test_new_sizes_compile_nothing(real_device, monkeypatch):
    layers, compiled = four_layers(real_device), []
    pipeline(random_clouds(100, 1, real_device), layers)
    if real_device.type == "cuda":
        listener = "triton.knobs.compilation.listener"
        monkeypatch.setattr(listener, lambda **details: compiled.append(details["src"].name))
    with compiling.on_first_compilation(lambda: compiled.append("a Numba kernel")):
        for count, num_clouds in ((137, 3), (1, 1), (16, 16), (4096, 2)):
            pipeline(random_clouds(count, num_clouds, real_device), layers)
    assert not compiled


def test_a_compilation_is_announced_once():
    heard = []
    with compiling.on_first_compilation(lambda: heard.append("wait")):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert heard == ["wait"]


def test_importing_loads_neither_numba_nor_triton():
    program = (
        "import sys, torch; before = set(sys.modules); import pointcarlo as pc; "
        "pc.ops, pc.nn, pc.mccnn, pc.Hierarchy, pc.models; "
        "print({'numba', 'triton'} & (set(sys.modules) - before))"
    )
    assert run_python("-c", program).strip() == "set()"


def test_every_triton_kernel_compiles():
    pytest.importorskip("triton")
    listing = run_python("-m", "tests.compile_kernels", "90", "80", CUDA_VISIBLE_DEVICES="")
    compiled = {tuple(line.split()[:3]) for line in listing.splitlines()}
    root = Path(pc.__file__).parents[1]
    defined = {
        (".".join(path.relative_to(root).with_suffix("").parts), text.split("(")[0])
        for path in root.glob("pointcarlo/**/*.py")
        if "import triton" in (source := path.read_text())
        for text in source.split("@kernel\ndef ")[1:]
    }
    assert len(defined) > 10
    assert {kernel[1:] for kernel in compiled if kernel[0] == "90"} == defined
    assert ("80", "pointcarlo.ops.basisconv.gpu", "_project") in compiled
