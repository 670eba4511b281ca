"""Makes the stand-ins importable under the original names, here and in child processes.

Each stand-in is a module or package in this folder. It is loaded under the original's name, so
that its classes are pickled as the original's are. This file must not import torch: every child
process runs it as it starts.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

PACKAGES = (
    "cumm",
    "flash_attn",
    "pointnet2_ops",
    "pointops",
    "pointrope",
    "spconv",
    "torch_cluster",
    "torch_scatter",
)
VARIABLE = "POINTCARLO_DROPIN"  # tells child processes which real packages to replace
_FOLDER = Path(__file__).parent
_PYG = "torch_geometric"
_BARE_EXTENSION = "pointnet2_ops._ext"  # some projects carry that package's Python files


def install(*replace: str) -> None:
    """Lets `import` find a stand-in wherever the real package is not installed.

    There are stand-ins for `spconv` with `cumm`, `torch_scatter`, `torch_cluster`, `pointops`,
    `pointnet2_ops`, `flash_attn` and `pointrope`. PyTorch Geometric gets `pointcarlo.pyg.install()`
    when it is imported. Python processes that this one starts have the stand-ins too.

    Args:
        replace: the packages whose stand-in is to be used even if the real one is installed.

    Raises:
        RuntimeError: if a package in `replace` has been imported already.
    """
    for name in replace:
        if name not in PACKAGES:
            raise ValueError(f"There is no stand-in for {name!r}, only for {', '.join(PACKAGES)}.")
        if sys.modules.get(name) is not None and not _is_stand_in(name):
            raise RuntimeError(
                f"The real {name} has been imported already. Call install() before that import."
            )
    _finder.replaced.update(replace)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    os.environ[VARIABLE] = ",".join(sorted(_finder.replaced))
    startup, paths = str(_FOLDER / "startup"), os.environ.get("PYTHONPATH")
    if not paths or startup not in paths.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join([startup, paths]) if paths else startup
    if sys.modules.get(_PYG) is not None:
        _install_in_pyg()


class _Finder:
    def __init__(self) -> None:
        self.replaced: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if name == _PYG:
            spec = self._find_real(name, path)
            if spec is not None and type(spec.loader) is SourceFileLoader:
                spec.loader = _PygLoader(name, spec.loader.path)
            return spec
        if package not in PACKAGES:
            return None
        if name == package or (name == _BARE_EXTENSION and not _is_stand_in(package)):
            real = None if package in self.replaced else self._find_real(name, path)
            return real or _find_stand_in(name)
        return _find_stand_in(name) if _is_stand_in(package) else None

    def _find_real(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """A bare folder of that name, such as a checkout that was never built, does not count."""
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
                if spec is not None and spec.origin is not None:
                    return spec
        return None


class _PygLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _install_in_pyg()


def _find_stand_in(name: str) -> ModuleSpec:
    spec = PathFinder.find_spec(name, [str(_FOLDER.joinpath(*name.split(".")[:-1]))])
    if spec is None:
        # The error has no `name`, or else `from package import name` would replace its message.
        package = name.partition(".")[0]
        raise ModuleNotFoundError(f"pointcarlo's stand-in for {package} does not offer {name}")
    if name in PACKAGES and spec.submodule_search_locations is None:
        spec.submodule_search_locations = []  # so that missing names get the error above too
    return spec


def _is_stand_in(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is not None and Path(file).is_relative_to(_FOLDER)


def _install_in_pyg() -> None:
    from pointcarlo import pyg

    try:
        pyg.install()
    except RuntimeError as error:  # the program may never need PyG's point-cloud functions
        warnings.warn(str(error), stacklevel=3)


_finder = _Finder()
