"""Against vectors that MCCNN's own CUDA kernels computed."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo import mccnn
from tests.support import assert_near, brute_force, interpreted, pairs_of

CASES = ["relative_single", "relative_multi", "absolute_single", "absolute_multi"]
PARAMETERS = ["w1", "w2", "w3", "b1", "b2", "b3"]


def load_case(name, device="cpu"):
    with np.load(Path(__file__).parent / "data_files" / "mccnn_vectors.npz") as file:
        arrays = {key.split("/")[1]: file[key] for key in file if key.startswith(name)}
    case = SimpleNamespace(
        **{k: torch.from_numpy(a).to(device) if a.ndim else a.item() for k, a in arrays.items()}
    )
    case.size, case.boxes = len(case.aabb_min), (case.aabb_min, case.aabb_max)
    case.scale = case.radius, case.size, case.relative
    return case


def sort(case, features):
    inputs, grid = (
        (case.points, case.batch[:, None]),
        (*case.boxes, case.size, case.radius, case.relative),
    )
    keys, places = mccnn.sort_points_step1(*inputs, *grid)
    return keys, places, *mccnn.sort_points_step2(*inputs, features, keys, places, *grid)


def skip_if_slow(name, device):
    if name != "absolute_single" and interpreted(device):
        pytest.skip("Triton's interpreter takes about a minute a case, so it runs the smallest")


def assert_pairs_and_pdf(case, pairs, pdf):
    order = np.lexsort(pairs.T[::-1])
    np.testing.assert_array_equal(pairs[order], case.pairs.cpu())
    assert_near(pdf.cpu()[order], case.pdf)


@pytest.mark.parametrize("name", CASES)
def test_vectors_through_the_adapters(device, name):
    skip_if_slow(name, device)
    case = load_case(name, device)
    lower, upper = mccnn.compute_aabb(case.points, case.batch[:, None], case.size, case.relative)
    assert torch.equal(lower, case.aabb_min)
    assert torch.equal(upper, case.aabb_max)

    keys, places, points, batch, features, cells = sort(case, case.features.requires_grad_())
    assert torch.equal(keys, case.keys)
    assert torch.equal(cells, case.cell_ranges)
    np.testing.assert_array_equal(
        places.cpu(), np.argsort(np.argsort(keys.cpu().numpy(), kind="stable"))
    )

    starts, packed = mccnn.find_neighbors(
        case.queries, case.query_batch, points, cells, *case.boxes, *case.scale
    )
    pdfs = mccnn.compute_pdf(points, batch, *case.boxes, starts, packed, case.window, *case.scale)
    assert {t.dtype for t in (keys, places, batch, cells, starts, packed)} == {torch.int32}
    assert (starts.shape, batch.shape) == ((len(case.queries), 1), (len(points), 1))
    pairs = torch.stack([packed[:, 1], mccnn.transform_indexs(packed[:, 0], places)], dim=1)
    assert_pairs_and_pdf(case, pairs.cpu().numpy(), pdfs[:, 0])

    leaves = [getattr(case, name).requires_grad_() for name in PARAMETERS]
    as_declared = [p.view(p.shape[2], -1) if p.ndim == 3 else p.view(-1) for p in leaves]
    out = mccnn.spatial_conv(
        points, features, batch, pdfs, case.queries, starts, packed, *case.boxes, *as_declared,
        case.out.shape[1], case.multi_feature, case.size, case.radius, case.relative, case.average,
    )  # fmt: skip
    assert_near(out, case.out)
    out.backward(case.grad_out)
    for name in ["features", *PARAMETERS]:
        assert_near(getattr(case, name).grad, getattr(case, f"grad_{name}"))


@pytest.mark.parametrize("name", CASES)
def test_vectors_through_the_native_api(real_device, name):
    case = load_case(name, real_device)
    source, query = pc.Clouds(case.points, case.batch), pc.Clouds(case.queries, case.query_batch)
    if case.relative:
        assert torch.equal(torch.stack(pc.ops.bounding_boxes(source)), torch.stack(case.boxes))
    near = pc.ops.radius_search(source, case.radius, query, relative=case.relative)
    assert_pairs_and_pdf(case, pairs_of(near), pc.ops.neighbor_density(near, case.window))

    out_channels = case.out.shape[1] if case.multi_feature else None
    layer = pc.nn.MCConv(case.features.shape[1], out_channels, window=case.window).to(real_device)
    layer.load_state_dict({name: getattr(case, name) for name in PARAMETERS})
    out = layer(case.features.requires_grad_(), near)
    if not case.average:
        out = out * near.row_splits.diff()[:, None]
    assert_near(out, case.out)
    out.backward(case.grad_out)
    assert_near(case.features.grad, case.grad_features)
    for name, parameter in layer.named_parameters():
        assert_near(parameter.grad, getattr(case, f"grad_{name}"))


@pytest.mark.parametrize("name", CASES)
def test_poisson_sampling(real_device, name):
    case = load_case(name, real_device)
    _, places, points, batch, features, cells = sort(case, case.features)
    sampled, sampled_batch, kept = mccnn.poisson_sampling(
        points, batch, cells, *case.boxes, *case.scale
    )
    rows = mccnn.transform_indexs(kept, places).long()
    assert torch.equal(sampled, case.points[rows])
    assert torch.equal(sampled_batch[:, 0], case.batch[rows])
    assert torch.equal(mccnn.get_sampled_features(kept, features), case.features[rows])
    near = brute_force(pc.Clouds(case.points, case.batch), case.radius, relative=case.relative)
    rows = rows.cpu().numpy()
    assert (near[rows][:, rows] == np.eye(len(rows))).all()
    assert near[:, rows].any(axis=1).all()


def test_feature_moves_and_their_gradients(real_device):
    places = torch.tensor([2, 0, 3, 1], dtype=torch.int32, device=real_device)
    features = torch.randn(4, 2, dtype=torch.float64, device=real_device, requires_grad=True)
    assert torch.equal(mccnn.sort_features(features, places)[places], features)
    assert torch.equal(mccnn.sort_features_back(features, places), features[places])
    assert torch.autograd.gradcheck(mccnn.sort_features, (features, places))
    assert torch.autograd.gradcheck(mccnn.sort_features_back, (features, places))
    assert torch.autograd.gradcheck(mccnn.get_sampled_features, (places[[0, 0, 3]], features))


def test_step2_and_spatial_conv_gradcheck():
    points = torch.rand(8, 3, dtype=torch.float64, requires_grad=True)
    features = torch.randn(8, 2, dtype=torch.float64, requires_grad=True)
    ids = torch.zeros(8, dtype=torch.int32)
    boxes = mccnn.compute_aabb(points, ids, 1)
    order = mccnn.sort_points_step1(points, ids, *boxes, 1, 0.5, True)

    def step2(points, features):
        return mccnn.sort_points_step2(points, ids, features, *order, *boxes, 1, 0.5, True)

    assert torch.autograd.gradcheck(lambda *x: step2(*x)[::2], (points, features))
    points, _, _, cells = step2(points.detach(), features)
    pairs = mccnn.find_neighbors(points, ids, points, cells, *boxes, 0.5, 1, True)
    pdfs = mccnn.compute_pdf(points, ids, *boxes, *pairs, 0.25, 0.5, 1, True)
    mlp = [torch.randn(n, dtype=torch.float64, requires_grad=True) for n in (24, 64, 64, 8, 8, 8)]

    def convolve(features, *mlp):
        arguments = points, features, ids, pdfs, points, *pairs, *boxes, *mlp
        return mccnn.spatial_conv(*arguments, 3, True, 1, 0.5, True, False)

    assert torch.autograd.gradcheck(convolve, (features, *mlp))


def test_a_huge_table_is_refused_naming_the_native_api():
    case = load_case("relative_multi")
    with pytest.raises(ValueError, match=r"cell_size.*pointcarlo\.ops\.radius_search"):
        mccnn.sort_points_step1(case.points, case.batch, *case.boxes, case.size, 1e-3, True)


def test_bad_arguments():
    case = load_case("relative_multi")
    _, places, points, batch, features, cells = sort(case, case.features)
    starts, packed = mccnn.find_neighbors(points, batch, points, cells, *case.boxes, *case.scale)
    ones, mlp = torch.ones(len(packed), 1), [getattr(case, name) for name in PARAMETERS]

    def pdf(starts, packed):
        return mccnn.compute_pdf(points, batch, *case.boxes, starts, packed, 0.2, *case.scale)

    def convolve(pdfs, outputs, combin):
        arguments = points, features, batch, pdfs, points, starts, packed, *case.boxes, *mlp
        return mccnn.spatial_conv(*arguments, outputs, combin, case.size, case.radius, True, True)

    for words, call in {
        "batch_ids holds 1": lambda: mccnn.compute_aabb(points, batch, 1),
        "index_new_pos is not a permutation": lambda: mccnn.sort_features(features, places // 2),
        "index_new_pos must have shape": lambda: mccnn.sort_features_back(features[1:], places),
        "indexs holds 380": lambda: mccnn.get_sampled_features(places + 1, features),
        "cell_indexs does not cover": lambda: mccnn.find_neighbors(
            points, batch, points[1:], cells, *case.boxes, *case.scale
        ),
        "packed holds": lambda: pdf(starts, packed + 380),
        "start_indexs must start at 0": lambda: pdf(starts + 1, packed),
        "packed is not grouped": lambda: pdf(starts, packed.flip(0)),
        "pdfs must be positive": lambda: convolve(ones * 0, 8, True),
        "w1 must hold 144 values": lambda: convolve(ones, 16, True),
        "num_out_features must equal": lambda: convolve(ones, 8, False),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
