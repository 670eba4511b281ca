"""Finds the point files that a user's files, folders, patterns and lists stand for.

The command line, Python and TOML all come here, so the same rules hold for each of them.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from pointcarlo.catalogue.entry import read_lines
from pointcarlo.catalogue.source import Paths
from pointcarlo.io.errors import FileError, PathName, wrap_errors
from pointcarlo.io.registry import FORMATS, stem_of
from pointcarlo.progress import log
from pointcarlo.records import is_output

# Systems keep these at the top of a disk, where most users may not read them.
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


class InputFile(NamedTuple):
    """A point file, and its place among the inputs.

    Attributes:
        root: The folder that was named, the one where a pattern starts, or the innermost one that
            holds all of a list.
        name: The path that the file's output takes inside an output folder.
        is_named: Whether the user named this very file.
    """

    path: Path
    root: Path
    name: Path
    is_named: bool

    @property
    def folders(self) -> tuple[str, ...]:
        """The names of the folders between the root and the file."""
        return _below(self.root, self.path).parts[:-1]


class Location(NamedTuple):
    """An existing file or folder, with the root that `InputFile` describes."""

    path: Path
    root: Path
    is_named: bool = False


ErrorHandler = Callable[[FileError], None] | None


def find_inputs(
    paths: Paths, *, keep_outputs: bool = False, on_error: ErrorHandler = None
) -> list[InputFile]:
    """Returns each point file that the paths stand for, once.

    Args:
        paths: Files, folders, patterns such as `survey/**/*.laz`, and lists such as `@tiles.txt`.
        keep_outputs: Whether labelled copies stay in the result beside their originals.
        on_error: Receives the error for a missing or unreadable path, which is otherwise raised.
    """
    return files_at(locate(paths, on_error), keep_outputs=keep_outputs, on_error=on_error)


def locate(paths: Paths, on_error: ErrorHandler = None) -> list[Location]:
    """Expands patterns and lists, but not yet folders. A file that has such a name wins."""
    found: list[Location] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        with _reporting(on_error):
            if str(path).startswith("@") and not _exists(path):
                found += _listed(Path(str(path)[1:]).expanduser(), on_error)
            else:
                found += _matched(path)
    # Files that are named one by one are often a pattern that the shell has expanded.
    root = _common_folder([each.root for each in found if each.is_named])
    return [each._replace(root=root) if each.is_named else each for each in found]


def files_at(
    locations: Iterable[Location], *, keep_outputs: bool = False, on_error: ErrorHandler = None
) -> list[InputFile]:
    """Searches the folders among the locations. The options are those of `find_inputs`."""
    files: list[InputFile] = []
    for path, root, is_named in locations:
        with _reporting(on_error):
            inside = point_files(path)
            files += [InputFile(file, root, _below(root, file), is_named) for file in inside]
    unique: dict[Path, InputFile] = {}
    for file in files if keep_outputs else _without_outputs(files):
        unique.setdefault(file.path.parent.resolve() / file.path.name, file)
    # Files that are named one by one keep their folders only if two of them have the same name.
    names = Counter(file.path.name for file in unique.values() if file.is_named)
    is_flat = max(names.values(), default=0) < 2
    return [
        file._replace(name=Path(file.path.name)) if file.is_named and is_flat else file
        for file in unique.values()
    ]


def starting_from(folder: Path, path: PathName) -> Path:
    """Makes a path, pattern or list that a configuration file gives start from its folder."""
    if str(path).startswith("@") and not (folder / path).exists():
        return Path(f"@{starting_from(folder, str(path)[1:])}")
    return folder / Path(path).expanduser()


def point_files(path: Path) -> list[Path]:
    """Returns the file itself, or the sorted point files at any depth under a folder."""
    if not path.is_dir():
        return [path]
    files = sorted(f for _, found in _walk(path) for f in found if _is_point_file(f))
    if not files:
        raise FileError(path, f"the folder holds no point files ({' '.join(FORMATS)})")
    return files


def _matched(path: Path) -> list[Location]:
    if not _exists(path):
        path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)
    if _exists(path):
        return [Location(path, path) if path.is_dir() else Location(path, path.parent, True)]
    # A folder that exists is taken literally, even if it is named `survey [2024]`.
    root = next((parent for parent in path.parents if parent.is_dir()), Path())
    matches = sorted(set(_glob(root, path.relative_to(root).parts)))
    if not matches:
        raise FileError(path, "no such file or directory")
    if not (matches := list(filter(_has_points, matches))):
        raise FileError(path, f"the pattern matches no point files ({' '.join(FORMATS)})")
    return [Location(match, root) for match in matches]


def _listed(listing: Path, on_error: ErrorHandler) -> list[Location]:
    """A relative path starts from the current folder or, if it is only there, from the list's."""
    found: list[Location] = []
    for line in read_lines(listing):
        path = Path(line.strip('"'))
        with _reporting(on_error):
            is_beside = not _exists(path) and _exists(listing.parent / path)
            found += _matched(listing.parent / path if is_beside else path)
    kept = [each for each in found if not each.is_named or _is_point_file(each.path)]
    if not kept:
        raise FileError(listing, "it lists no path of a point file")
    if skipped := len(found) - len(kept):
        log.info("%s: %d files in the list are not point files and are skipped", listing, skipped)
    root = _common_folder([each.root for each in kept])
    return [Location(each.path, root) for each in kept]


def _glob(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Python's `glob` hides unreadable folders, and goes round links that form a loop."""
    first, *rest = parts
    if first == "**":
        for subfolder, files in _walk(folder):
            yield from _glob(subfolder, rest) if rest else files
        return
    matches = [folder / first]
    if not _exists(matches[0]):
        children = _children(folder, hidden=first.startswith("."))
        matches = [
            child
            for child in children
            if fnmatch(child.name, first) or fnmatch(child.stem + child.suffix.lower(), first)
        ]
    for match in matches:
        if not rest:
            yield match
        elif match.is_dir():
            yield from _glob(match, rest)


def _walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yields each folder with its files. Links come last, so a folder keeps its own name."""
    waiting, seen = deque([top]), set()
    while waiting:
        folder, files = waiting.popleft(), []
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        with wrap_errors(folder, "it cannot be searched"):
            for child in _children(folder):
                if child.is_symlink() and not child.suffix and not child.exists():
                    raise FileError(child, f"it links to {child.readlink()}, which is missing")
                if not child.is_dir():
                    files.append(child)
                elif not child.is_symlink():
                    waiting.appendleft(child)
                elif not real.is_relative_to(child.resolve()):
                    waiting.append(child)
        yield folder, files


def _children(folder: Path, hidden: bool = False) -> list[Path]:
    with wrap_errors(folder, "it cannot be searched"):
        children = [child for child in folder.iterdir() if child.name not in _SYSTEM_FOLDERS]
    return sorted(child for child in children if hidden or not child.name.startswith("."))


def _has_points(path: Path) -> bool:
    if not path.is_dir():
        return _is_point_file(path)
    return any(_is_point_file(file) for _, files in _walk(path) for file in files)


def _is_point_file(file: Path) -> bool:
    """False for other extensions, for macOS's `._tile.laz` and for text such as a README."""
    if file.suffix.lower() not in FORMATS or file.name.startswith("._"):
        return False
    if file.suffix.lower() not in (".txt", ".csv", ".tsv") or not file.is_file():
        return True
    from pointcarlo.io.formats.text.reader import is_other_text

    if is_other := is_other_text(file):
        log.info("%s: it holds no points and is skipped", file)
    return not is_other


def _without_outputs(files: list[InputFile]) -> list[InputFile]:
    """Leaves out each labelled copy that has its original under the same root."""
    outputs, originals = set(), defaultdict(set)
    for file in files:
        if is_output(file.path):
            outputs.add(file)
        else:
            originals[file.root].add(stem_of(file.path))
    copies = {file for file in outputs if stem_of(file.path) in originals[file.root]}
    for root, count in Counter(file.root for file in copies).items():
        log.info("%s: %d outputs of earlier runs are left out", root, count)
    return [file for file in files if file not in copies]


def _exists(path: Path) -> bool:
    with wrap_errors(path, "it cannot be reached"):
        return path.exists()


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow links)


def _below(root: Path, path: Path) -> Path:
    path, root = _absolute(path), _absolute(root)
    return path.relative_to(root if path.is_relative_to(root) else path.anchor)


def _common_folder(folders: Sequence[Path]) -> Path:
    if len(set(folders)) < 2:
        return folders[0] if folders else Path()
    absolute = [_absolute(folder) for folder in folders]
    if len({folder.anchor for folder in absolute}) > 1:  # They are on several Windows drives.
        return Path(absolute[0].anchor)
    return Path(os.path.commonpath(absolute))


@contextmanager
def _reporting(on_error: ErrorHandler) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        if on_error is None:
            raise
        on_error(error)
