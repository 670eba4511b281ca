"""A program that was written for the last release still finds every name, keyword and flag."""

import inspect
import re

import pytest

from tests import public_api


def parameters(signature):
    """Returns the positional names in order, and each parameter's default."""
    namespace = {}
    exec(f"def function({signature}): ...", namespace)
    found = inspect.signature(namespace["function"]).parameters.values()
    positional = [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return positional, {each.name: ... if each.kind in variadic else each.default for each in found}


def keeps_default(old, new):
    # None stands for a default that is filled in later, such as the shipped model.
    return old is inspect.Parameter.empty or new is None or new == old


def accepts_old_calls(old, new):
    (old_order, old_defaults), (new_order, new_defaults) = parameters(old), parameters(new)
    added = [default for name, default in new_defaults.items() if name not in old_defaults]
    return (
        new_order[: len(old_order)] == old_order
        and inspect.Parameter.empty not in added
        and all(
            name in new_defaults and keeps_default(default, new_defaults[name])
            for name, default in old_defaults.items()
        )
    )


def entries(listing):
    """Maps each name to its signature, and each flag to its default."""
    # Users never type the name of a command's positional argument.
    listing = re.sub(r"^(pointcarlo \w+) \w+(\.\.\.)? \(", r"\1 ARGUMENT (", listing, flags=re.M)
    return dict(re.findall(r"^([^(\n]+?) ?(?:\((.*)\))?$", listing, flags=re.M))


def broken(old_listing, new_listing):
    old, new = entries(old_listing), entries(new_listing)

    def is_kept(name):
        if name.startswith("pc"):
            return accepts_old_calls(old[name], new[name])
        return new[name] in (old[name], "default None") or old[name] == "required"

    return [name for name in old if name not in new or not is_kept(name)]


def test_nothing_of_the_last_release_has_gone():
    released = public_api.RELEASED.read_text(encoding="utf-8")
    assert len(entries(released)) > 200
    assert broken(released, public_api.listing()) == []


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        ("pc.f(a, b=1, c=2, *, e=4, d=3)\npointcarlo run --n (default 1)", False),
        ("pc.g(a, b=1, *, d=3)\npointcarlo run --n (default 1)", True),
        ("pc.f(a, *, b=1, d=3)\npointcarlo run --n (default 1)", True),
        ("pc.f(a, b=2, *, d=3)\npointcarlo run --n (default 1)", True),
        ("pc.f(a, b=1)\npointcarlo run --n (default 1)", True),
        ("pc.f(a, b=1, *, d=3, e)\npointcarlo run --n (default 1)", True),
        ("pc.f(a, b=1, *, d=3)\npointcarlo run --m (default 1)", True),
        ("pc.f(a, b=1, *, d=3)\npointcarlo run --n (required)", True),
    ],
)
def test_additions_pass_and_other_changes_are_noticed(new, is_broken):
    assert bool(broken("pc.f(a, b=1, *, d=3)\npointcarlo run --n (default 1)", new)) == is_broken


def test_every_exported_name_has_a_docstring():
    exported = [(name, value) for name, value in public_api.public() if is_exported(value)]
    assert len(exported) > 40
    # A dataclass without one is given its signature, which differs between Python versions.
    assert [
        name
        for name, value in exported
        if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}(")
    ] == []


def is_exported(value):
    return not isinstance(value, property) and "." not in getattr(value, "__qualname__", "")
