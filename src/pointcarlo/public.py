"""Giving public classes their public path, so that pickles do not name the module of today."""

from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def public(module: str = "pointcarlo") -> Callable[[Class], Class]:
    """A decorator for a class that `module` exports."""

    def decorate(kind: Class) -> Class:
        kind.__module__ = module
        return kind

    return decorate


def publish(namespace: dict[str, Any]) -> None:
    """Does the same for every class in the `__all__` of a package, given its `globals()`."""
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            public(namespace["__name__"])(namespace[name])
