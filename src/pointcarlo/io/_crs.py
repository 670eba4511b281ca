"""A coordinate system that a file gives as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyproj import CRS

UNREADABLE = "its coordinate system cannot be understood, so it is read as having none"


def parse_crs(text: str | None, notes: list[str]) -> CRS | None:
    """From WKT or a code such as `EPSG:2154`."""
    if text is None or not text.strip():
        return None
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        # PROJ would match any other text loosely against the names in its database.
        if "[" in text or ":" in text or "+proj" in text:
            return CRS.from_user_input(text.strip())
    except CRSError:
        pass
    notes.append(UNREADABLE)
    return None
