"""The point files that a path stands for."""

import logging
from pathlib import Path

from pointcarlo.io.errors import FileError, PathName
from pointcarlo.io.registry import FORMATS


def point_files(path: PathName) -> list[Path]:
    """The file itself, or the point files at any depth under a folder, sorted.

    Hidden files and folders are passed over, such as the `._tile.laz` that macOS leaves, and
    so is text without points, such as a README.
    """
    path = Path(path)
    if not path.exists():
        raise FileError(path, "no such file or directory")
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in FORMATS
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
        and not _is_paperwork(file)
    )
    if not files:
        raise FileError(path, f"the folder holds no point files ({' '.join(FORMATS)})")
    return files


def _is_paperwork(file: Path) -> bool:
    if file.suffix.lower() not in (".txt", ".csv", ".tsv") or not file.is_file():
        return False
    from pointcarlo.io.formats.text.reader import is_other_text

    if found := is_other_text(file):
        logging.getLogger("pointcarlo").info("%s: it holds no points and is passed over", file)
    return found
