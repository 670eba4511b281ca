"""Errors for the parts of an original package that its stand-in does not offer."""

from collections.abc import Callable
from typing import NoReturn


def missing_names(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a stand-in's module."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(_message(module, f"{module}.{name}"))

    return refuse


def refuse_arguments(module: str, **is_given: bool) -> None:
    """Raises for the first of these arguments to which the caller gave another than its default."""
    for name, given in is_given.items():
        if given:
            raise NotImplementedError(_message(module, f"the argument {name}"))


def _message(module: str, what: str) -> str:
    return f"pointcarlo's stand-in for {module.partition('.')[0]} does not offer {what}"
