"""`pointcarlo view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from pointcarlo.classes import Relabelling
from pointcarlo.cli import options
from pointcarlo.cli.console import print_note, printable


def view(
    file: Annotated[Path, Argument(metavar="FILE", help="A point file or a mesh.")],
    out: Annotated[Path, Option(metavar="PICTURE", help="The PNG file to write or replace.")],
    color: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="class, rgb, height or a field. Default: the first of these that varies.",
        ),
    ] = None,
    reference: Annotated[
        Path | None,
        Option(metavar="FILE", help="The same points with their true classes: shows the errors."),
    ] = None,
    tilt: Annotated[
        float, Option(metavar="DEGREES", help="0 looks from above, and 90 from the side.")
    ] = 0,
    turn: Annotated[
        float, Option(metavar="DEGREES", help="0 looks from the south, and 90 from the east.")
    ] = 0,
    up: Annotated[str, Option(metavar="AXIS", help="The axis that points up: x, y or z.")] = "z",
    size: Annotated[
        int, Option(min=200, max=4000, metavar="PIXELS", help="The cloud's longest side.")
    ] = 1400,
    keep_outliers: Annotated[
        bool, Option("--keep-outliers", help="Also draw points that lie far from the rest.")
    ] = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    label_field: options.LabelField = None,
    units: Annotated[
        str | None,
        Option(metavar="UNIT[,UNIT]", help="m, cm, mm, ft or us-ft, if the file does not say."),
    ] = None,
    columns: options.Columns = None,
) -> None:
    """Draw a cloud, coloured by class, height, a field or its errors."""
    if reference is None and (ignore or label_field):
        raise BadParameter("--ignore and --label-field apply to a --reference, and none is given")
    merges, ignored = options.merges(merge), options.codes(ignore, "ignore")
    from pointcarlo.pictures import view as pictures
    from pointcarlo.pictures.raster import Camera

    notes = pictures.view(
        file,
        out,
        color=color,
        classes=pictures.Classes(
            reference, label_field, Relabelling(tuple(merges.items()), tuple(ignored))
        ),
        camera=Camera(tilt, turn, up.lower()),
        size=size,
        keep_outliers=keep_outliers,
        units=units,
        columns=columns,
    )
    for note in notes:
        print_note(f"{file}: {note}")
    print(printable(str(out)))
