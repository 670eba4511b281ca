import pytest
import torch

from tests.support import assert_near, needs_torchscript

BY_TORCH = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}


@pytest.fixture
def scatter(stand_in):
    return stand_in("torch_scatter")


def by_groups(src, index, size, function, empty=0):
    """Along dimension 1, with a loop over the groups."""
    groups = [src[:, index == group] for group in range(size)]
    return torch.stack([function(g, 1) if g.shape[1] else g.sum(1) + empty for g in groups], 1)


def assert_same_with_gradients(found, expected, src):
    assert_near(found, expected)
    assert_near(*(torch.autograd.grad(x.square().sum(), src)[0] for x in (found, expected)))


@pytest.mark.parametrize("reduce", BY_TORCH)
def test_the_three_families_agree_with_a_loop(scatter, real_device, reduce):
    src = torch.randn(2, 9, 3, device=real_device, requires_grad=True)
    index = torch.tensor([0, 0, 0, 2, 3, 3, 3, 3, 3], device=real_device)
    indptr, order = index.new_tensor([[0, 3, 3, 4, 9, 9]]), torch.randperm(9)
    for found in (
        scatter.scatter(src[:, order], index[order], 1, dim_size=5, reduce=reduce),
        scatter.scatter(src, index.expand(2, 9), -2, dim_size=5, reduce=reduce),
        scatter.segment_coo(src, index[None], dim_size=5, reduce=reduce),
        scatter.segment_csr(src, indptr, reduce=reduce),
        scatter.segment_csr(src.transpose(0, 1), indptr[0].int(), reduce=reduce).transpose(0, 1),
    ):
        assert_same_with_gradients(found, by_groups(src, index, 5, BY_TORCH[reduce]), src)


def test_the_first_holder_of_an_extreme_gets_its_gradient(scatter, device):
    src = torch.tensor([-3.0, -1, -1, 5], device=device, requires_grad=True)
    index, indptr = (torch.tensor(x, device=device) for x in ([0, 0, 0, 2], [0, 3, 3, 4]))
    for values, arg in (
        scatter.scatter_max(src, index),
        scatter.segment_max_coo(src, index),
        scatter.segment_max_csr(src, indptr),
    ):
        assert (values.tolist(), arg.tolist()) == ([-1, 0, 5], [1, 4, 3])
        assert torch.autograd.grad(values.sum(), src)[0].tolist() == [0, 1, 0, 1]


def test_bounds_for_each_row_that_leave_items_out(scatter, real_device):
    src = torch.arange(10, device=real_device).view(2, 5)
    indptr = src.new_tensor([[1, 2, 4], [0, 0, 5]])
    assert scatter.segment_csr(src, indptr).tolist() == [[1, 5], [0, 35]]
    assert scatter.segment_mean_csr(-src, indptr).tolist() == [[-1, -2], [0, -7]]
    assert scatter.segment_min_csr(src, indptr)[1].tolist() == [[1, 2], [5, 0]]
    assert scatter.gather_csr(src[:, 1:3], indptr).tolist() == [[0, 1, 2, 2, 0], [7] * 5]
    assert scatter.gather_coo(src, indptr[:1]).tolist() == [[1, 2, 4], [6, 7, 9]]
    for wrong in ([0, 3, 2], [0, 6], [-1, 2]):
        with pytest.raises(ValueError, match="indptr must never decrease, and must lie within"):
            scatter.segment_csr(src[0], src.new_tensor(wrong))


def test_out_takes_part_in_a_scatter_and_is_overwritten_by_csr(scatter, real_device):
    src, index = torch.tensor([[1, 4, 2], [0, 0, 1]], device=real_device)
    for reduce, expected in (("sum", [8, 5, 3]), ("max", [4, 3, 3]), ("mul", [12, 6, 3])):
        out = src.new_full((3,), 3)
        assert scatter.scatter(src, index, out=out, reduce=reduce) is out
        assert out.tolist() == expected
    assert scatter.scatter_max(src, index, out=src.new_full((3,), 3))[1].tolist() == [1, 3, 3]
    assert scatter.segment_csr(src, src.new_tensor([0, 2, 3, 3]), out).tolist() == [5, 2, 0]


def test_a_large_group_of_halves_has_the_right_mean(scatter, real_device):
    src = torch.ones(70_000, dtype=torch.float16, device=real_device)
    index = torch.zeros_like(src, dtype=torch.int64)
    for mean in (
        scatter.scatter_mean(src, index),
        scatter.segment_csr(src, index.new_tensor([0, len(src)]), reduce="mean"),
    ):
        assert (mean.dtype, mean.tolist()) == (torch.float16, [1])


def test_composite_functions(scatter, real_device):
    src = (torch.randn(2, 8, device=real_device).double() + 1000).requires_grad_()
    index = torch.tensor([2, 0, 2, 0, 0, 3, 3, 2], device=real_device)
    for found, function in (
        (scatter.scatter_std(src, index), torch.std),
        (scatter.scatter_logsumexp(src, index), torch.logsumexp),
    ):
        assert_same_with_gradients(
            found[:, [0, 2, 3]], by_groups(src, index, 4, function)[:, [0, 2, 3]], src
        )
        assert found[:, 1].tolist() == [0, 0]
    logs = src - by_groups(src, index, 4, torch.logsumexp)[:, index]
    assert_near(scatter.scatter_log_softmax(src, index), logs)
    assert_same_with_gradients(scatter.scatter_softmax(src, index), logs.exp(), src)


@pytest.mark.parametrize("reduce", BY_TORCH)
def test_no_items(scatter, real_device, reduce):
    src, index = torch.ones(0, 4, device=real_device), torch.ones(0, device=real_device).long()
    assert scatter.scatter(src, index, 0, reduce=reduce).shape == (0, 4)
    assert scatter.segment_csr(src, index.new_zeros(2), reduce=reduce).tolist() == [[0] * 4]


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_what_pygs_layers_call_can_be_scripted(scatter, reduce):
    src, indptr = torch.randn(2, 9, 3, requires_grad=True), torch.tensor([[1, 3, 3, 8]])
    found = torch.jit.script(scatter.segment_csr)(src, indptr, reduce=reduce)
    assert_same_with_gradients(found, scatter.segment_csr(src, indptr, reduce=reduce), src)
