"""The files that the pipeline's loop goes through."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from pointcarlo.survey.blocks import ReadBlock
    from pointcarlo.survey.site import Blocks, Process, Site, Tiling, Wanted

# A group of this many files is worth decoding in other processes, and writing several at a time.
MANY_FILES = 8


class Sites:
    """Sites that are stored already, such as the areas of a validation.

    Until `start`, an instance of this class or a subclass can be sent to another process.
    """

    def __init__(self, sites: Mapping[Path, Site]) -> None:
        self._sites = sites

    def start(self, tiling: Tiling, device: torch.device) -> None:
        from pointcarlo.survey.blocks import BlockReader

        self._reader = BlockReader(tiling, device)

    def open(self, file: Path, stopped: threading.Event) -> Any:
        """Reads all that the file's blocks need, unless it is `stopped` on the way."""
        return self._sites[file]

    def prepare(self, site: Any) -> None:
        """Does now what the site's first block would have to wait for. It must follow `start`."""

    def blocks(self, site: Any, wanted: Wanted | None, to_device: bool) -> Iterable[ReadBlock]:
        return self._reader.blocks(site, wanted, to_device)

    def process(self, site: Any, process: Process) -> Blocks:
        return process(site)

    def together(self, file: Path) -> Sequence[Path]:
        """Returns the files that are processed at once with this one, itself included."""
        return [file]

    def around(self, file: Path) -> Sequence[Path]:
        """Returns the other files that this one's results depend on."""
        return ()

    def forget(self) -> None:
        """Lets go of what was kept for processing further files."""

    def close(self) -> None:
        """Lets go of what was kept for writing the files that have been opened."""
