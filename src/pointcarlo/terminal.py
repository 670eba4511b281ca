"""Makes text from files safe to show."""


def printable(text: str) -> str:
    """Replaces control characters, so that a name from a file cannot steer the terminal.

    Line breaks and other white space become spaces, and the rest become question marks.
    """
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
