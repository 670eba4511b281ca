"""Old paths of private classes that have moved, so that pickles which name them still load."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module: {old name: today's path}, both within the package.
MOVED = {
    "ops._rows": {"Rows": "ops.conv.rows.Rows"},
    "ops._weights": {"PairWeights": "ops.conv.weights.PairWeights"},
    "ops.grid.ruler": {"Ruler": "ops.grid.scale.LengthScale"},
    "models._description": {
        "Description": "checkpoint.config.Config",
        "SceneSetup": "checkpoint.config.SceneSetup",
        "ShapeSetup": "checkpoint.config.ShapeSetup",
    },
    "models._inputs": {
        "InputField": "checkpoint.inputs.InputField",
        "Inputs": "checkpoint.inputs.Inputs",
    },
    "models._classes": {"Relabelling": "_classes.Relabelling"},
    "inference._scores": {"Scores": "Scores"},
    "inference._shape_scores": {"PartScores": "PartScores", "NormalScores": "NormalScores"},
    "inference._predict": {"Prediction": "Prediction"},
    "inference._survey": {"FileResult": "FileResult"},
}
_PACKAGE = "pointcarlo."


class _OldModules:
    """An import finder and loader. It is asked last, so a module that exists wins."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        for old_name, path in MOVED[module.__name__.removeprefix(_PACKAGE)].items():
            home, _, name = (_PACKAGE + path).rpartition(".")
            setattr(module, old_name, getattr(import_module(home), name))


sys.meta_path.append(_OldModules())
