"""Attention within sequences that lie one after another, on torch's own attention kernels.

torch's `varlen_attn` takes all the sequences at once, but has no CPU kernel and no dropout.
Elsewhere, each run of equally long sequences is one batch of `scaled_dot_product_attention`.
"""

from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.weak import WeakTensorKeyDictionary

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names, refuse_arguments
from pointcarlo.ops.ragged.api import summing_type

__getattr__ = missing_names(__name__)

_HEAD_MULTIPLE = 8  # the GPU's fused kernels take no other heads
_WIDEST_FUSED_HEAD = 256
# cuDNN's kernels are left out: they plan each new shape anew, and the number of sequences changes.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# Many layers share one tensor of bounds, and reading it makes the host wait for the GPU.
_known_lengths = WeakTensorKeyDictionary()


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *arguments: Any, **options: Any
) -> Tensor:
    """`flash_attn_varlen_func` for queries, keys and values in one [total, 3, heads, D] tensor."""
    check.shape("qkv", qkv, "total", 3, "heads", "D")
    q, k, v = qkv.unbind(1)
    bounds = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *bounds, *arguments, **options)


def flash_attn_varlen_kvpacked_func(
    q: Tensor, kv: Tensor, *arguments: Any, **options: Any
) -> Tensor:
    """`flash_attn_varlen_func` for keys and values in one [total, 2, heads, D] tensor."""
    check.shape("kv", kv, "total", 2, "heads", "D")
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *arguments, **options)


def flash_attn_varlen_func(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_seqlen_q: int,
    max_seqlen_k: int, dropout_p: float = 0.0, softmax_scale: float | None = None,
    causal: bool = False, window_size: tuple[int, int] = (-1, -1), softcap: float = 0.0,
    alibi_slopes: Tensor | None = None, deterministic: bool = False,
    return_attn_probs: bool = False, block_table: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """[total, heads, D]: each query attends to the keys of its sequence, or gives 0 without any."""
    refuse_arguments(
        __name__, causal=causal, window_size=tuple(window_size) != (-1, -1), softcap=softcap != 0,
        alibi_slopes=alibi_slopes is not None, deterministic=deterministic and q.is_cuda,
        return_attn_probs=return_attn_probs, block_table=block_table is not None,
    )  # fmt: skip
    check.tensor("q", q, check.FLOATS)
    check.shape("q", q, "total", "heads", "D")
    check.shape("k", k, "total", *q.shape[1:])
    check.shape("v", v, *k.shape)
    query_lengths = _lengths(cu_seqlens_q, q, max_seqlen_q)
    key_lengths = _lengths(cu_seqlens_k, k, max_seqlen_k)
    if len(query_lengths) != len(key_lengths):
        raise ValueError("cu_seqlens_q and cu_seqlens_k must have the same number of sequences")
    dtype, width = q.dtype, q.shape[2]
    scale = width**-0.5 if softmax_scale is None else softmax_scale
    if q.is_cpu:  # few processors multiply halves as fast
        q, k, v = (x.to(summing_type(dtype)) for x in (q, k, v))
    elif missing := -width % _HEAD_MULTIPLE:
        q, k, v = (pad(x, (0, missing)) for x in (q, k, v))
    with torch.autocast(q.device.type, enabled=False):
        if dropout_p == 0 and _has_fused_kernel(q) and len(q) and len(k):
            bounds = cu_seqlens_q.int().contiguous(), cu_seqlens_k.int().contiguous()
            out: Any = varlen_attn(
                q, k, v, *bounds, max(query_lengths), max(key_lengths), scale=scale
            )
        else:
            lengths = groupby(zip(query_lengths, key_lengths, strict=True))
            runs = [(*key, len(list(run))) for key, run in lengths]
            with sdpa_kernel(_BACKENDS):
                out = _in_runs(q, k, v, runs or [(0, 0, 0)], dropout_p, scale)
    return out[..., :width].to(dtype).contiguous()


def _has_fused_kernel(q: Tensor) -> bool:
    return (
        q.is_cuda
        and q.dtype in (torch.float16, torch.bfloat16)
        and q.shape[2] <= _WIDEST_FUSED_HEAD
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(q.device)[0] >= 8
    )


def _in_runs(
    q: Tensor, k: Tensor, v: Tensor, runs: list[tuple[int, int, int]], dropout: float, scale: float
) -> Tensor:
    """A run has the length of its queries, that of its keys, and its number of sequences."""
    query_sizes = [length * count for length, _, count in runs]
    key_sizes = [length * count for _, length, count in runs]
    parts = zip(q.split(query_sizes), k.split(key_sizes), v.split(key_sizes), strict=True)
    results = []
    for (length, key_length, count), (queries, keys, values) in zip(runs, parts, strict=True):
        out = scaled_dot_product_attention(
            queries.unflatten(0, (count, length)).transpose(1, 2),
            keys.unflatten(0, (count, key_length)).transpose(1, 2),
            values.unflatten(0, (count, key_length)).transpose(1, 2),
            dropout_p=dropout,
            scale=scale,
        )
        results.append(out.transpose(1, 2).flatten(0, 1))
    return results[0] if len(results) == 1 else torch.cat(results)


def _lengths(bounds: Tensor, tokens: Tensor, longest: int) -> list[int]:
    check.tensor("cu_seqlens", bounds, check.INDICES)
    check.shape("cu_seqlens", bounds, "sequences + 1")
    check.same_device("cu_seqlens", bounds, "the tokens", tokens)
    version = None if bounds.is_inference() else bounds._version  # it counts changes in place
    known_version, lengths = _known_lengths.get(bounds, (None, None))
    if version is None or version != known_version:
        ends = bounds.tolist()
        lengths = [stop - start for start, stop in pairwise(ends)]
        if ends[:1] != [0] or min(lengths, default=0) < 0:
            lengths = None
        _known_lengths[bounds] = version, lengths
    if lengths is None or sum(lengths) != len(tokens):
        raise ValueError(f"cu_seqlens must rise from 0 to {len(tokens)}, the number of tokens")
    if max(lengths, default=0) > longest:
        raise ValueError(f"max_seqlen is {longest}, but a sequence has {max(lengths)} tokens")
    return lengths
