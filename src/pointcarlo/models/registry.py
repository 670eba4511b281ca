"""Networks by name. A model file holds a name from here, and never code."""

import hashlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from inspect import Parameter, getmodule, iscode, isfunction, ismodule, signature
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=type[nn.Module])

_GROUP = "pointcarlo.networks"
_LIBRARIES = {"pointcarlo", "torch", *sys.stdlib_module_names}
_NETWORKS: dict[str, type[nn.Module]] = {}


class UnknownNetworkError(ValueError):
    pass


def register(network: Network) -> Network:
    """A class decorator that lets `train`, `load` and the commands find a network by its name.

    The class is made as `Network(in_channels, num_classes, **arguments)`, and called as
    `network(features, clouds)`. It is also given `width`, `weighting` and `spacings` if it takes
    them. It may have the attributes `margin`, `offsets_only` and `cuda_graphs`, which the manual
    describes under "Building a network".
    """
    if not (isinstance(network, type) and issubclass(network, nn.Module)):
        raise TypeError(f"register takes a subclass of torch.nn.Module, not {network!r}")
    known = _NETWORKS.get(name := network.__name__, network)
    # A module that is reloaded, or a notebook's cell that is run again, replaces its own class.
    is_redefined = known.__module__ == network.__module__ and network.__qualname__ == name
    if known is not network and not is_redefined:
        raise ValueError(f"the network name {name!r} is taken by a class in {known.__module__}")
    _NETWORKS[name] = network
    return network


def network_class(name: str) -> type[nn.Module]:
    if name not in _NETWORKS:
        _load_entry_point(name)
    if name not in _NETWORKS:
        raise UnknownNetworkError(
            f"no network is named {name!r}; import the file that registers it, as with "
            "`pointcarlo --plugin FILE`, or install the package that offers it. "
            "The known networks are " + ", ".join(sorted(_NETWORKS))
        )
    return _NETWORKS[name]


def _load_entry_point(name: str) -> None:
    """It names the class, or a module that registers it."""
    entries = {entry.value: entry for entry in entry_points(group=_GROUP, name=name)}
    if len(entries) > 1:
        raise ValueError(f"the network name {name!r} is taken twice: {' and '.join(entries)}")
    for value, entry in entries.items():
        try:
            offered = entry.load()
        except Exception as error:
            raise ImportError(f"network {name} from {value}: {cause_of(error)}") from error
        if isinstance(offered, type) and issubclass(offered, nn.Module):
            _NETWORKS.setdefault(name, offered)


def cause_of(error: BaseException) -> str:
    """An error in a user's code as one line, with the last place there that it passed."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


def is_built_in(network: type) -> bool:
    return network.__module__.startswith("pointcarlo.")


def source_digest(network: nn.Module) -> str:
    """Returns a digest of the user's code in a network, or "" if it has none.

    That is the modules that define its layers, and what those import from the user's own folders.
    """
    waiting = [kind.__module__ for layer in network.modules() for kind in type(layer).__mro__]
    sources: dict[str, bytes] = {}
    while waiting:
        name = waiting.pop()
        if name in sources or name.partition(".")[0] in _LIBRARIES or name not in sys.modules:
            continue
        module, sources[name] = sys.modules[name], b""
        with suppress(OSError, TypeError):
            sources[name] = Path(getattr(module, "__file__", None)).read_bytes()  # type: ignore[arg-type]
        if name == "__main__":  # the rest of a script or a notebook may change freely
            kinds = dict.fromkeys(type(layer) for layer in network.modules())
            sources[name] = repr([_code_of(k) for k in kinds if k.__module__ == name]).encode()
        for value in [*vars(module).values()]:
            used = value if ismodule(value) else getmodule(value) if callable(value) else None
            file = getattr(used, "__file__", None) or "site-packages"
            if used and not {"site-packages", "dist-packages"} & {*Path(file).parts}:
                waiting.append(used.__name__)
    return hashlib.sha256(b"".join(sorted(sources.values()))).hexdigest() if sources else ""


def _code_of(value: Any) -> Any:
    """Returns what a class's methods do, without their places in a file."""
    if isinstance(value, type):
        return [_code_of(each.__code__) for each in vars(value).values() if isfunction(each)]
    if iscode(value):
        return [value.co_code, value.co_names, *map(_code_of, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def parameters_of(name: str) -> Mapping[str, Parameter]:
    return signature(network_class(name)).parameters


def build(name: str, in_channels: int, outputs: int, arguments: Mapping[str, Any]) -> nn.Module:
    with wrap_network_errors(name, "cannot be built"):
        return network_class(name)(*_sizes(name, in_channels, outputs), **arguments)


@contextmanager
def wrap_network_errors(name: str, fault: str) -> Iterator[None]:
    """Names a user's network in whatever it raises. Ours raise messages that stand alone."""
    is_ours = is_built_in(network_class(name))
    try:
        yield
    except Exception as error:
        if is_ours or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise
        raise ValueError(f"network {name} {fault}: {cause_of(error)}") from error


def check_arguments(name: str, arguments: Mapping[str, Any]) -> None:
    try:
        signature(network_class(name)).bind(*_sizes(name, 1, 1), **arguments)
    except TypeError as error:
        taken = ", ".join(parameters_of(name))
        raise ValueError(f"network {name}: {error}; its arguments are {taken}") from None


def _sizes(name: str, in_channels: int, outputs: int) -> list[int]:
    """The paper's networks for normals are not told the number of outputs."""
    is_told = "num_classes" in parameters_of(name) or not is_built_in(network_class(name))
    return [in_channels, outputs] if is_told else [in_channels]


def import_plugin(plugin: str) -> None:
    """A Python file, which may import its neighbours, or the name of a module."""
    path = Path(plugin).expanduser().resolve()
    is_file = plugin.endswith(".py") or path.is_file()
    if (folder := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        if is_file:
            _import_file(path)
        else:
            importlib.import_module(plugin)
    except (Exception, SystemExit) as error:  # a script may read our arguments as its own, and exit
        raise ImportError(f"plugin {plugin}: {cause_of(error)}") from error


def _import_file(path: Path) -> None:
    """Under its own name where that leads to it, so that other plugins may import it too."""
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    is_free = found is not None and found.origin == str(path)
    name = path.stem if is_free else f"plugin_{zlib.crc32(bytes(path)):08x}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
