from scripts import describe_api

REGENERATE = "run `python scripts/describe_api.py` and commit the result"


def test_signatures_and_flags_are_those_of_the_listing():
    pinned = describe_api.LISTING.read_text(encoding="utf-8").splitlines()
    assert describe_api.listing().splitlines() == pinned, (
        f"The public API changed. If all that worked before still does, {REGENERATE}."
    )


def test_the_api_page_is_current():
    written = describe_api.MANUAL.read_text(encoding="utf-8").splitlines()
    assert describe_api.manual().splitlines() == written, f"docs/api.md is stale: {REGENERATE}."


def test_every_exported_name_has_a_docstring():
    exported = [(name, value) for name, value in describe_api.public() if is_exported(value)]
    assert len(exported) > 40
    # A dataclass without one is given its signature, which differs between Python versions.
    assert [
        name
        for name, value in exported
        if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}(")
    ] == []


def is_exported(value):
    return not isinstance(value, property) and "." not in getattr(value, "__qualname__", "")
