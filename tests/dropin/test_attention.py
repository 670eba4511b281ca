"""The stand-ins for flash_attn and pointrope."""

import pytest
import torch

from tests.support import assert_near


def bounds_of(lengths, device):
    return torch.tensor([0, *lengths], device=device).cumsum(0).int()


def attention(q, k, v, lengths, key_lengths, scale):
    parts = zip(q.split(lengths), k.split(key_lengths), v.split(key_lengths), strict=True)
    results = []
    for queries, keys, values in parts:
        scores = torch.einsum("qhd,khd->hqk", queries.double(), keys.double()) * scale
        results.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), values.double()))
    return torch.cat(results)


@pytest.mark.parametrize("lengths", [[32, 32], [32, 32, 5, 0, 32, 1]])
@pytest.mark.parametrize(
    ("dtype", "width", "scale", "tolerance"),
    [(torch.float16, 18, None, 2e-3), (torch.bfloat16, 16, 0.1, 2e-2), (torch.float32, 5, 1, 1e-5)],
)
def test_packed_sequences(stand_in, real_device, lengths, dtype, width, scale, tolerance):
    function = stand_in("flash_attn").flash_attn_varlen_qkvpacked_func
    qkv = torch.randn(sum(lengths), 3, 2, width).to(real_device, dtype).requires_grad_()
    with torch.autocast(real_device.type):
        found = function(qkv, bounds_of(lengths, real_device), max_seqlen=32, softmax_scale=scale)
    expected = attention(*qkv.unbind(1), lengths, lengths, scale or width**-0.5)
    assert (found.dtype, found.is_contiguous()) == (dtype, True)
    assert_near(found, expected, tolerance)
    grads = (torch.autograd.grad(out, qkv, expected.to(out))[0] for out in (found, expected))
    assert_near(*grads, tolerance)


def test_keys_with_lengths_of_their_own(stand_in, real_device):
    function = stand_in("flash_attn").flash_attn_varlen_kvpacked_func
    q, kv = (torch.randn(shape).to(real_device).half() for shape in ((7, 2, 8), (9, 2, 2, 8)))
    bounds = bounds_of([3, 4], real_device), bounds_of([8, 1], real_device)
    expected = attention(q, *kv.unbind(1), [3, 4], [8, 1], 8**-0.5)
    assert_near(function(q, kv, *bounds, 4, 8), expected, 2e-3)
    assert function(q[:0], kv[:0], bounds[0][:1], bounds[1][:1], 4, 8).shape == (0, 2, 8)


def test_dropout_keeps_the_mean(stand_in, real_device):
    function = stand_in("flash_attn").flash_attn_varlen_qkvpacked_func
    qkv = torch.ones(300, 3, 2, 16, dtype=torch.float16, device=real_device)
    out = function(qkv, bounds_of([100, 200], real_device), 200, 0.5).float()
    assert out.std() > 0.03
    assert abs(out.mean() - 1) < 0.02


def test_bad_bounds_and_arguments_that_are_not_offered(stand_in):
    function = stand_in("flash_attn").flash_attn_varlen_qkvpacked_func
    qkv, bounds = torch.ones(6, 3, 1, 8), bounds_of([2, 4], "cpu")
    with pytest.raises(ValueError, match="max_seqlen is 3, but a sequence has 4"):
        function(qkv, bounds, 3)
    bounds[1] = 7  # after it has been read once
    with pytest.raises(ValueError, match="cu_seqlens must rise from 0 to 6"):
        function(qkv, bounds, 9)
    for name, value in (("causal", True), ("window_size", (2, 2)), ("softcap", 1.0)):
        with pytest.raises(NotImplementedError, match=f"does not offer the argument {name}"):
            function(qkv, bounds, 9, **{name: value})


def test_pointrope_turns_pairs_of_channels_in_place(stand_in, real_device):
    rotate = stand_in("pointrope").pointrope
    before = torch.randn(2, 4, 5, 18, device=real_device).transpose(1, 2)
    positions, tokens = torch.randint(50, (2, 5, 3), device=real_device), before.clone()
    rotate(tokens, positions, 100.0, 1.0)
    for axis, pair in ((0, 0), (1, 2), (2, 1)):
        angles = positions[:, :, None, axis] * 100 ** (-pair / 3)
        channels = [6 * axis + pair, 6 * axis + pair + 3]
        turned = torch.view_as_complex(before[..., channels].contiguous()) * (1j * angles).exp()
        assert_near(tokens[..., channels], torch.view_as_real(turned))
    rotate(tokens, positions, 100.0, -1.0)
    assert_near(tokens, before)
    with pytest.raises(ValueError, match="multiple of 6 channels, not 16"):
        rotate(tokens[..., :16], positions, 100.0, 1.0)
