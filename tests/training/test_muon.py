import pytest
import torch

from pointcarlo.training.muon import Muon, _orthogonalised


def test_matrices_of_any_shape_come_out_as_they_do_alone_and_nearly_orthogonal():
    matrices = [torch.randn(shape) for shape in [(16, 90), (70, 20), (24, 30), (64, 200)]]
    for matrix, found in zip(matrices, _orthogonalised(matrices), strict=True):
        torch.testing.assert_close(found, _orthogonalised([matrix])[0], atol=1e-4, rtol=0)
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        assert torch.linalg.matrix_norm(found - left @ right, 2) < 0.35


def test_steps_are_those_of_torchs_muon_and_adamw():
    ours, theirs = torch.nn.Linear(40, 20), torch.nn.Linear(40, 20)
    theirs.load_state_dict(start := {k: t.clone() for k, t in ours.state_dict().items()})
    optimizers = [
        Muon(ours, weight_decay=0.05),
        torch.optim.Muon([theirs.weight], weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs.bias], weight_decay=0),
    ]
    for inputs in torch.randn(3, 64, 40):
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(inputs).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
    for name, first in start.items():
        moved, expected = (layer.state_dict()[name] - first for layer in (ours, theirs))
        # torch orthogonalises in bfloat16.
        assert (moved - expected).norm() / expected.norm() == pytest.approx(0, abs=0.05)
