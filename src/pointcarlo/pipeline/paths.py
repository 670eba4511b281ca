"""Where each input's labelled copy goes, and who may write it."""

import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pointcarlo.catalogue.inputs import InputFile, find_inputs
from pointcarlo.catalogue.source import Paths
from pointcarlo.io import FileError
from pointcarlo.io.atomic import discard_leftovers
from pointcarlo.io.registry import FORMATS, format_of, output_format_of
from pointcarlo.locks import claim
from pointcarlo.records import read_record, record_path

# This format holds any coordinates and fields at full precision.
_SUFFIX_FOR_UNWRITTEN_FORMATS = ".ply"
# An `out` that ends so is meant as a file, and must not become a folder.
_OTHER_FILES = re.compile(
    r"\.(tiff?|asc|img|vrt|nc|dem|png|jpe?g|pdf|shp|gpkg|(geo)?json|km[lz]|dxf|dwg|glb|gltf|vtk|"
    r"ptx|rcp|zlas|copc|parquet|xlsx?|zip|gz)"
)


def plan_outputs(inputs: Paths, out: Path | None) -> Mapping[Path, Path | None]:
    """Map each input file to its output: `out` itself if it names a file, else a place under it."""
    names = {f.path: f.name for f in find_inputs(inputs) if not _is_earlier_output(f, out)}
    if out is None:
        return dict.fromkeys(names)
    if out.suffix.lower() in FORMATS and not out.is_dir():
        if len(names) > 1:
            raise FileError(out, f"one file cannot take {len(names)} inputs; name a folder")
        return dict.fromkeys(names, out)
    if _OTHER_FILES.fullmatch(out.suffix.lower()) and not out.is_dir():
        output_format_of(out)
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


def _is_earlier_output(found: InputFile, out: Path | None) -> bool:
    """Whether a run put this file in an output folder that lies inside the input folder."""
    if out is None or found.is_named or found.root.resolve() not in out.resolve().parents:
        return False
    return found.path.resolve().is_relative_to(out.resolve()) and bool(read_record(found.path))


def files_of_shard(files: list[Path], number: int, count: int) -> list[Path]:
    """Returns part `number`, from 1, of `count`. Consecutive files tend to be adjacent."""
    return files[len(files) * (number - 1) // count : len(files) * number // count]


@contextmanager
def claimed(output: Path) -> Iterator[Callable[[], None]]:
    """Keeps other runs from an output. The system ends the claim with the process.

    It yields a check to call before the output takes its name, which raises if the claim is lost.
    """

    def check() -> None:
        if not is_held():
            raise FileError(output, "another run has taken it over")

    name = f".{zlib.crc32(os.fsencode(output.name)):08x}"
    lock, holder = (output.with_name(f"{name}.{kind}.part") for kind in ("lock", "holder"))
    with ExitStack() as stack:
        try:
            is_held = stack.enter_context(claim(lock, holder))
        except TimeoutError:
            raise FileError(output, "another run is writing it") from None
        # An earlier holder that is still alive can then rename neither its copy nor its record.
        if discard_leftovers(output):
            discard_leftovers(record_path(output))
        yield check
