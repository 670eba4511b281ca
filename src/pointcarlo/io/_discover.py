"""The point files that a path stands for."""

from pathlib import Path

from pointcarlo.io._errors import FileError, PathName
from pointcarlo.io._formats import FORMATS


def point_files(path: PathName) -> list[Path]:
    """The file itself, or the point files at any depth under a folder, sorted.

    Hidden files and folders are passed over, such as the `._tile.laz` that macOS leaves.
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
    )
    if not files:
        raise FileError(path, f"the folder holds no point files ({' '.join(FORMATS)})")
    return files
