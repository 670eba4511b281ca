"""Reads KITTI's `.bin` of float32 rows, with SemanticKITTI's `.label` where there is one."""

from pathlib import Path

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, SKIPPED, scan_from_columns
from pointcarlo.io.limits import check_size
from pointcarlo.io.scan import Scan

_OTHER_LAYOUT = "for another layout, name each value with --columns"


def read(path: Path, columns: list[str] | None) -> Scan:
    names = columns or [*AXES, "intensity"]
    count, remainder = divmod(path.stat().st_size, 4 * len(names))
    if remainder:
        raise FormatError(
            f"its size is not a whole number of rows of {len(names)} float32 values; it is "
            f"truncated or is not KITTI ({_OTHER_LAYOUT})"
        )
    check_size(count, len(names))
    table = np.fromfile(path, "<f4").reshape(count, len(names))
    if columns is None and not _looks_like_kitti(table[:10_000]):
        raise FormatError(f"its values are not KITTI's x, y, z and intensity; {_OTHER_LAYOUT}")
    scan = scan_from_columns({n: table[:, i] for i, n in enumerate(names) if n != SKIPPED})

    if label_path := _label_file(path):
        if (size := label_path.stat().st_size) != 4 * count:
            raise FormatError(f"it has {count:,} points but {label_path} has {size // 4:,} labels")
        label, instance = np.fromfile(label_path, "<u2").reshape(count, 2).T
        scan.fields |= {"label": label.copy(), "instance": instance.copy()}
    return scan


def _looks_like_kitti(rows: np.ndarray) -> bool:
    """The format has no header, so only the values can show that a file holds something else."""
    sizes = np.abs(rows)
    absurd = (sizes > 1e8) | ((sizes > 0) & (sizes < 1e-25))
    is_sane = bool(absurd.mean() < 0.01)
    return is_sane and not (rows[:, 3] < 0).any() and not _is_text(rows.tobytes())


def _is_text(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data


def _label_file(path: Path) -> Path | None:
    folders = path.parent, path.absolute().parent.parent / "labels"
    candidates = (folder / (path.stem + end) for folder in folders for end in (".label", ".LABEL"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)
