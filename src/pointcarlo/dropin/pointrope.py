"""Stands in for LitePT's rotary position embedding."""

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names
from pointcarlo.ops.ragged.api import summing_type

__all__ = ["pointrope"]
__getattr__ = missing_names(__name__)


@torch.no_grad()
def pointrope(tokens: Tensor, positions: Tensor, base: float, fwd: float) -> None:
    """Rotates [B, N, heads, D] tokens in place, by their [B, N, 3] positions.

    A head has a part for each axis. In it, channels i and i + D/6 turn by the angle
    `fwd × position × base ** (-i / (D/6))`. Callers write their own backward pass, with `-fwd`.
    """
    check.tensor("tokens", tokens, check.FLOATS)
    check.shape("tokens", tokens, "B", "N", "heads", "D")
    check.shape("positions", positions, *tokens.shape[:2], 3)
    check.same_device("positions", positions, "tokens", tokens)
    pairs, rest = divmod(tokens.shape[3], 6)
    if rest:
        raise ValueError(
            f"a head of tokens must have a multiple of 6 channels, not {6 * pairs + rest}"
        )
    steps = torch.arange(pairs, dtype=summing_type(tokens.dtype), device=tokens.device)
    angles = positions[:, :, None, :, None] * (fwd / base ** (steps / pairs))
    cosines, sines = angles.cos(), angles.sin()
    # Through `data`, the change stays hidden from autograd, as that of a compiled extension does.
    u, v = tokens.data.unflatten(3, (3, 2, pairs)).unbind(4)
    turned = (u * cosines).addcmul_(v, sines, value=-1)
    v.copy_((v * cosines).addcmul_(u, sines))
    u.copy_(turned)
