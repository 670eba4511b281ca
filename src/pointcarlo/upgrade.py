"""Old paths of private classes that have moved, so that pickles which name them still load."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module: {old name: today's path}, both within the package.
MOVED = {
    "ops._rows": {"Rows": "ops.conv.rows.Rows"},
    "ops._weights": {"PairWeights": "ops.conv.weights.PairWeights"},
    "ops.grid.layout": {"Layout": "ops.grid.keys.KeyLayout"},
    "ops.grid.ruler": {"Ruler": "ops.grid.scale.LengthScale"},
    "models._description": {
        "Description": "model_file.config.Config",
        "SceneSetup": "model_file.config.SceneSetup",
        "ShapeSetup": "model_file.config.ShapeSetup",
    },
    "models._inputs": {
        "InputField": "model_file.inputs.InputField",
        "Inputs": "model_file.inputs.Inputs",
    },
    "models._classes": {"Relabelling": "classes.Relabelling"},
    "inference._scores": {"Scores": "Scores"},
    "inference._shape_scores": {"PartScores": "PartScores", "NormalScores": "NormalScores"},
    "inference._predict": {"Prediction": "Prediction"},
    "inference._survey": {"FileResult": "FileResult"},
}
_MODELS = "blocks classification embeddings encoder local_shape normals segmentation table unet"
# Old module: today's, for modules whose classes have kept their names.
RENAMED = {
    "_classes": "classes",
    "checkpoint.config": "model_file.config",
    "checkpoint.inputs": "model_file.inputs",
    "checkpoint.model": "model_file.model",
    "evaluation.scores": "tasks.scores",
    "inference._labeller": "pipeline.loop",
    "io._errors": "io.errors",
    "io._scan": "io.scan",
    "mccnn._neighborhoods": "mccnn.neighborhoods",
    "mccnn._sorting": "mccnn.sorting",
    **{f"models._{name}": f"models.{name}" for name in _MODELS.split()},
    "ops.grid.layout": "ops.grid.keys",
}
_OLD_PACKAGES = ("checkpoint", "evaluation", "inference")
_PACKAGE = "pointcarlo."


class _OldModules:
    """An import finder and loader. It is asked last, so a module that exists wins."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        old = name.removeprefix(_PACKAGE)
        if name.startswith(_PACKAGE) and old in (*MOVED, *RENAMED, *_OLD_PACKAGES):
            # importlib.abc, which has the loader's base class, is slow to import.
            return ModuleSpec(name, self, is_package=old in _OLD_PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PACKAGE)
        if old in RENAMED:
            names = vars(import_module(_PACKAGE + RENAMED[old])).items()
            vars(module).update({name: value for name, value in names if name[:2] != "__"})
        for old_name, path in MOVED.get(old, {}).items():
            home, _, name = (_PACKAGE + path).rpartition(".")
            setattr(module, old_name, getattr(import_module(home), name))


sys.meta_path.append(_OldModules())
