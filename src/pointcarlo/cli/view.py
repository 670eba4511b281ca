"""`pointcarlo view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from pointcarlo.classes import Relabelling
from pointcarlo.cli import options
from pointcarlo.cli.console import print_note
from pointcarlo.terminal import printable

_POINT_OPTIONS = "--reference, --classes, --merge, --tilt, --turn and --up"


def view(
    paths: Annotated[
        list[Path],
        Argument(metavar="FILE", help="Point files, meshes or folders of them, or one GeoTIFF."),
    ],
    out: Annotated[Path, Option(metavar="PICTURE", help="The PNG file to write or replace.")],
    color: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Colour the points by class, rgb, height or a field's name. The default is the "
            "first of those three that varies. For a raster, give hillshade or value.",
        ),
    ] = None,
    window: Annotated[
        str | None,
        Option(metavar="X0,Y0,X1,Y1", help="Show only this rectangle, in the file's coordinates."),
    ] = None,
    section: Annotated[
        str | None,
        Option(metavar="X0,Y0,X1,Y1", help="Show a cross-section between these two places."),
    ] = None,
    width: Annotated[
        float | None,
        Option(
            metavar="LENGTH",
            help="The width of the section, in the file's unit. The default is 2% of its length.",
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Show only the points of these classes, such as 2,9."),
    ] = None,
    reference: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="Show where the classes differ from the true ones in these files."
        ),
    ] = None,
    tilt: Annotated[
        float,
        Option(metavar="DEGREES", help="Tilt the view: 0 looks from above, and 90 from the side."),
    ] = 0,
    turn: Annotated[
        float,
        Option(
            metavar="DEGREES", help="Turn the view: 0 looks from the south, and 90 from the east."
        ),
    ] = 0,
    up: Annotated[str, Option(metavar="AXIS", help="The axis that points up: x, y or z.")] = "z",
    size: Annotated[
        int, Option(min=200, max=4000, metavar="PIXELS", help="The image's longest side.")
    ] = 1400,
    keep_outliers: Annotated[
        bool, Option("--keep-outliers", help="Also draw points that lie far from the rest.")
    ] = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    label_field: options.LabelField = None,
    units: Annotated[
        str | None,
        Option(metavar="UNIT[,UNIT]", help="The unit of the coordinates: m, cm, mm, ft or us-ft."),
    ] = None,
    columns: options.Columns = None,
) -> None:
    """Draw point files or a raster as a PNG picture.

    The picture has map coordinates on its axes, so you can read off a place, and look at it more
    closely with --window or --section.
    """
    if reference is None and (ignore or label_field):
        raise BadParameter("--ignore and --label-field apply to a --reference, and none is given")
    is_from_above = (tilt, turn, up.lower()) == (0, 0, "z")
    if section and (window or not is_from_above):
        raise BadParameter("--section cannot be combined with --window, --tilt, --turn or --up")
    if width is not None and not section:
        raise BadParameter("--width applies to a --section, and none is given")
    relabelling = Relabelling(
        tuple(options.merges(merge).items()), tuple(options.codes(ignore, "ignore"))
    )
    shown = options.codes(classes, "classes")

    from pointcarlo.io import FileError
    from pointcarlo.io.atomic import check_writable
    from pointcarlo.io.units import parse_units
    from pointcarlo.pictures import geotiff
    from pointcarlo.pictures.depth_buffer import Camera
    from pointcarlo.pictures.regions import Section, Window
    from pointcarlo.pictures.selection import Classes
    from pointcarlo.pictures.view import ViewOptions, view_points

    if out.suffix.lower() != ".png" or out.is_dir():
        raise FileError(out, "--out must name a .png file")
    if units:
        parse_units(units)
    check_writable(out)
    region = Section.parse(section, width) if section else Window.parse(window) if window else None
    settings = ViewOptions(
        color=color,
        classes=Classes(shown, relabelling, label_field),
        region=region,
        camera=Camera(tilt, turn, up.lower()),
        size=size,
        keep_outliers=keep_outliers,
        units=units or None,
        columns=columns,
    )
    if not any(path.suffix.lower() in geotiff.SUFFIXES for path in paths):
        notes = view_points(_with_references(paths, reference), out, settings)
    elif len(paths) > 1:
        raise BadParameter("a raster is drawn alone; give no other file with it")
    elif reference or classes or merge or not is_from_above:
        raise BadParameter(f"{_POINT_OPTIONS} apply to points, not to a raster")
    else:
        notes = geotiff.view_raster(paths[0], out, settings)
    for note in notes:
        print_note(note)
    print(printable(str(out)))


def _with_references(paths: list[Path], reference: Path | None) -> dict[Path, Path | None]:
    """Pairs each file with the reference that has its name, or the only file with the only one."""
    from pointcarlo.catalogue.inputs import find_inputs
    from pointcarlo.io import FileError
    from pointcarlo.io.registry import stem_of

    files = find_inputs(paths)
    if reference is None:
        return dict.fromkeys(file.path for file in files)
    references = find_inputs(reference)
    pairs: dict[Path, Path | None] = {}
    for file in files:
        found = references
        if len(files) > 1 or len(references) > 1:
            found = [each for each in references if stem_of(each.path) == stem_of(file.path)]
        if len(found) > 1:
            found = [each for each in found if each.folders == file.folders]
        if len(found) != 1:
            raise FileError(file.path, f"{reference} does not hold exactly one file of its name")
        pairs[file.path] = found[0].path
    return pairs
