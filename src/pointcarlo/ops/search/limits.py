"""Refuses a search that is too large, before it takes the time or the memory."""

import psutil
import torch

# Even counting the pairs among more candidates would take long, and they would fill tens of GB.
MAX_CANDIDATES = 2**36
_ALWAYS_FITS = 2**28  # bytes; asking the device about less costs more than a small search does


def check_candidates(candidates: int) -> None:
    if candidates > MAX_CANDIDATES:
        raise ValueError(
            f"radius is too large for these points: the search would test {candidates:,} pairs, "
            f"and the limit is {MAX_CANDIDATES:,}. Use a smaller radius, or thin the points."
        )


def check_pairs(pairs: int, device: torch.device, culprit: str = "radius") -> None:
    needed = 4 * pairs
    if needed > _ALWAYS_FITS and needed > (free := free_bytes(device)):
        raise ValueError(
            f"{culprit} is too large for these points: their {pairs:,} pairs need "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free on {device}. "
            f"Use a smaller {culprit}, or thin the points."
        )


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
