"""Installs the stand-ins in a child process. `dropin.install()` puts this folder on PYTHONPATH.

Python runs the first module of this name as it starts, so this one also runs the one that it hides.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

try:
    _hidden = PathFinder.find_spec(
        __name__, [path for path in sys.path if Path(path) != Path(__file__).parent]
    )
    if _hidden is not None and _hidden.loader is not None:
        sys.modules[__name__] = module_from_spec(_hidden)
        _hidden.loader.exec_module(sys.modules[__name__])
finally:
    # The child may be another environment's Python, which has no pointcarlo.
    _replaced = os.environ.get("POINTCARLO_DROPIN")
    if _replaced is not None and find_spec("pointcarlo") and find_spec("pointcarlo.dropin"):
        from pointcarlo import dropin

        dropin.install(*filter(None, _replaced.split(",")))
