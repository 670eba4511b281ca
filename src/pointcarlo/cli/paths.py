"""Patterns and lists of paths, which a shell or its limit on arguments may keep from a command."""

import glob
from collections.abc import Iterable
from pathlib import Path


def expanded(paths: Iterable[Path]) -> list[Path]:
    """A file that really has such a name wins. A pattern that matches nothing stays as it is."""
    found = []
    for path in paths:
        is_list = str(path).startswith("@") and not path.exists()
        for each in _listed(Path(str(path)[1:])) if is_list else [path]:
            found += [each] if each.exists() else _matches(each.expanduser()) or [each]
    return found


def _matches(pattern: Path) -> list[Path]:
    """A folder that exists is taken as it is, also one named `survey [2024]`."""
    folder = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    names = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(folder / name for name in names)


def _listed(listing: Path) -> list[Path]:
    """A relative path starts from the current folder or, if it is only there, from the list's."""
    from pointcarlo.catalogue.entry import read_lines
    from pointcarlo.io import FileError

    paths = [Path(line.strip('"')) for line in read_lines(listing)]
    if not paths:
        raise FileError(listing, "it lists no path")
    return [
        p if p.exists() or not (listing.parent / p).exists() else listing.parent / p for p in paths
    ]
