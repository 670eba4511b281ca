"""How many blocks are worked on at once. That never changes how a file is cut, nor its results."""

import math
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from pointcarlo.memory import usable_memory
from pointcarlo.threads import Crew, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# There are no more workers than this until each can have two cores, since all share the GIL.
_MOST_WITH_ONE_CORE = 16
# The rest is for the file's results, the next file, and other programs.
_SHARE_OF_MEMORY = 0.6


def count_workers(cores: int, bytes_each: float) -> int:
    """Returns how many workers the cores and the memory allow, if each takes `bytes_each`.

    A process that is given only some of the cores takes the same share of the memory.
    """
    memory = _SHARE_OF_MEMORY * usable_memory() * min(cores / usable_cores(), 1)
    return max(1, min(cores, max(_MOST_WITH_ONE_CORE, cores // 2), int(memory / bytes_each)))


def network_cores() -> int:
    """Returns how many cores the workers that run a network may share.

    Under autocast it is one, because autocast holds only on the thread that turned it on.
    """
    import torch

    return 1 if torch.is_autocast_enabled("cpu") else min(torch.get_num_threads(), usable_cores())


def side_by_side(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Yields results in order. The workers divide torch's threads and the kernels' among them."""
    import torch

    threads, cores = torch.get_num_threads(), network_cores()

    def work(item: Item) -> Result:
        # This sets the thread's own count, and that of threads which have yet to use torch.
        if torch.get_num_threads() != (own := math.ceil(cores / workers)):
            torch.set_num_threads(own)
        return function(item)

    try:
        yield from Crew(cores).map(work, items, workers)
    finally:
        torch.set_num_threads(threads)
