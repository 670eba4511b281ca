"""Where each of several inputs' labelled copies goes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pointcarlo.io import FileError
from pointcarlo.io._discover import point_files
from pointcarlo.io._formats import FORMATS, format_of

# Holds any coordinates and fields at full precision.
_SUFFIX_FOR_UNWRITTEN_FORMATS = ".ply"


def plan_outputs(inputs: Sequence[Path], out: Path | None) -> Mapping[Path, Path | None]:
    """Map each input file to its output: `out` itself if it names a file, else a place under it."""
    names = {
        file: file.relative_to(path) if path.is_dir() else Path(file.name)
        for path in inputs
        for file in point_files(path)
    }
    if out is None:
        return dict.fromkeys(names)
    if out.suffix.lower() in FORMATS and not out.is_dir():
        if len(names) > 1:
            raise FileError(out, f"one file cannot take {len(names)} inputs; name a folder")
        return dict.fromkeys(names, out)
    if out.is_file():
        raise FileError(out, "it is neither a folder nor a point file")

    sources = {file.resolve() for file in names}
    plan: dict[Path, Path] = {}
    for file, name in names.items():
        suffix = name.suffix if format_of(file).writable else _SUFFIX_FOR_UNWRITTEN_FORMATS
        output = out / name.with_suffix(suffix)
        if output.resolve() in sources:
            raise FileError(output, "it is an input, which is never overwritten")
        if plan.setdefault(output, file) != file:
            raise FileError(output, f"both {plan[output]} and {file} would be written to it")
    return {file: output for output, file in plan.items()}
