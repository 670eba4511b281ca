"""Checks the limits on size before anything is allocated."""

from pointcarlo.io.errors import FormatError

MAX_POINTS = 2_000_000_000
MAX_FIELDS = 4096
MAX_TEXT_LINE = 1 << 17
MAX_HEADER_BYTES = 1 << 20


def check_count(points: int) -> None:
    if points > MAX_POINTS:
        raise FormatError(
            f"it declares {points:,} points, and at most {MAX_POINTS:,} can be read at once; "
            "split it into smaller files"
        )


def check_size(points: int, fields: int = 0) -> None:
    check_count(points)
    if fields > MAX_FIELDS:
        raise FormatError(f"it has {fields:,} values per point, and the limit is {MAX_FIELDS:,}")
    least_bytes = points * (3 * 8 + max(fields - 3, 0))
    if least_bytes > 1 << 30:
        import psutil

        if least_bytes > (memory := psutil.virtual_memory().total):
            raise FormatError(
                f"its {points:,} points need over {least_bytes / 1e9:.0f} GB of memory and this "
                f"machine has {memory / 1e9:.0f} GB; split it into smaller files"
            )


def check_claim(claimed: int, room: int, what: str = "points") -> None:
    """Refuses a header that promises more than the rest of the file can hold."""
    if claimed < 0:
        raise FormatError(f"its header claims {claimed:,} {what}; it is damaged")
    if claimed > room:
        raise FormatError(
            f"its header claims {claimed:,} {what} but the file has room for {max(room, 0):,}; "
            "it is truncated or damaged"
        )


def line_too_long(number: int) -> FormatError:
    return FormatError(f"line {number} is longer than the limit of {MAX_TEXT_LINE:,} characters")
