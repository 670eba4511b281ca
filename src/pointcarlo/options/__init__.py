"""Declaring an option once, as a field of a dataclass.

Its flag, its keyword, its check and its line of documentation all follow from that field. This
package imports neither torch nor NumPy, so that `--help` is quick.
"""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from pointcarlo.options.kinds import SWITCH, InvalidOptionError, Kind

Function = TypeVar("Function", bound=Callable[..., Any])
Holder = TypeVar("Holder")


class Option(NamedTuple):
    """What is known of one option.

    Attributes:
        scope: The option applies only to the tasks that have this scope, or to all for None.
        shapes_network: A model that is fine-tuned has already settled this training option.
        changes_output: A rerun with another value must not skip the finished outputs.
    """

    kind: Kind
    help: str
    default: Any = None
    scope: str | None = None
    shapes_network: bool = False
    changes_output: bool = True


def option(*arguments: Any, **keywords: Any) -> Any:
    """Declares a dataclass's field as an option. It takes the arguments of `Option`."""
    declaration = Option(*arguments, **keywords)
    return field(default=declaration.default, metadata={"option": declaration})


def declared(*classes: Any, without: Collection[str] = ()) -> dict[str, Option]:
    """Returns the classes' options by name. One without a scope takes that of its class."""
    return {
        each.name: found._replace(scope=found.scope or getattr(holder, "scope", None))
        for holder in classes
        for each in fields(holder)
        if (found := each.metadata.get("option")) and each.name not in without
    }


def configured(holder: Callable[..., Holder], values: Mapping[str, Any]) -> Holder:
    """Makes an instance with those of the values that are its own options."""
    return holder(**{name: values[name] for name in declared(holder) if name in values})


def checked(options: Mapping[str, Option], values: Mapping[str, object]) -> dict[str, Any]:
    """Returns the values that are not None, each in its normal form."""
    result = {}
    for name, value in values.items():
        if name not in options:
            similar = difflib.get_close_matches(name, options, 1)
            hint = "".join(f"; did you mean {other}?" for other in similar)
            raise ValueError(f"{name!r} is not an option{hint}")
        try:
            if value is not None:
                result[name] = options[name].kind.check(value)
        except InvalidOptionError as requirement:
            raise ValueError(f"{name} must be {requirement}, not {value!r}") from None
    return result


def with_options(function: Any, added: list[inspect.Parameter], after: str) -> inspect.Signature:
    """Returns the function's signature, with `added` in place of its `**options`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    place = 1 + [parameter.name for parameter in own].index(after)
    added = [parameter.replace(kind=own[-1].kind) for parameter in added]
    return signature.replace(parameters=[*own[:place], *added, *own[place:]])


def keywords(options: Mapping[str, Option], *, after: str) -> Callable[[Function], Function]:
    """Makes the options the keywords of a function that takes `**options`.

    They appear in its signature, and at `{options}` in its docstring.
    """

    def decorate(function: Function) -> Function:
        kind = inspect.Parameter.KEYWORD_ONLY
        defaults = {name: False if each.kind is SWITCH else None for name, each in options.items()}
        added = [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        signature = with_options(function, added, after)

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            signature.bind(*arguments, **given)  # raises TypeError for an unknown keyword
            return function(*arguments, **given)

        lines = "\n    ".join(f"{name}: {each.help}" for name, each in options.items())
        call.__doc__ = (inspect.getdoc(function) or "").replace("{options}", lines)
        vars(call)["__signature__"] = signature
        return cast(Function, call)

    return decorate
