import pytest
import torch
import torch.nn.functional as F

from pointcarlo.ops.norm.api import padded_batch_norm
from pointcarlo.ops.runtime.padding import Padding, padded
from tests.support import assert_near, using


@pytest.mark.parametrize("backend", ["reference", "gpu"])
@pytest.mark.parametrize(
    ("count", "rows", "channels", "relu", "dtype", "tolerance"),
    [
        (2, 16, 1, False, torch.float32, 1e-2),  # the gradient all but cancels
        (300, 520, 5, False, torch.float32, 1e-4),
        (256, 256, 48, True, torch.float32, 1e-4),
        (130, 144, 16, True, torch.float16, 2e-3),
    ],
)
def test_it_is_torchs_batch_norm_on_the_true_rows(
    backend, count, rows, channels, relu, dtype, tolerance
):
    spread = 0.01 if count == 2 else 1
    values, grad = (
        ((torch.randn(rows, channels) + 100) * spread).to(dtype),
        torch.randn(rows, channels).to(dtype),
    )
    values[count:] = grad[count:] = torch.nan
    state = [torch.randn(channels), torch.rand(channels), *torch.randn(2, channels)]

    def results(norm, values, grad, state):
        leaves = [tensor.requires_grad_() for tensor in (values, *state[2:])]
        out = norm(values, *state, True, 0.3, 1e-4)
        return [out, *torch.autograd.grad(out, leaves, grad), *state[:2]]

    def exact(*arguments):
        out = F.batch_norm(*arguments)
        return out.relu() if relu else out

    wide = [tensor.double() for tensor in state]
    expected = results(exact, values[:count].double(), grad[:count].double(), wide)
    with using(backend) as device, padded(padding := Padding([rows])):
        padding.reserve_rows(torch.tensor([count], device=device))
        given = values.to(device), grad.to(device), [tensor.to(device) for tensor in state]
        found = results(lambda *arguments: padded_batch_norm(*arguments, relu=relu), *given)
    for result, wanted in zip(found, expected, strict=True):
        assert_near(result[: len(wanted)], wanted, tolerance)
        assert not result[len(wanted) :].any()
