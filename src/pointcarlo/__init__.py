"""Deep learning on unevenly sampled point clouds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pointcarlo import upgrade  # noqa: F401 (lets older pickles find what has moved)

if TYPE_CHECKING:
    from pointcarlo import data, dropin, io, mccnn, models, nn, ops, pyg
    from pointcarlo.hierarchy import Hierarchy
    from pointcarlo.model_file import Model, load
    from pointcarlo.pipeline.evaluate import evaluate
    from pointcarlo.pipeline.predict import predict, predict_files
    from pointcarlo.pipeline.rasterize import rasterize
    from pointcarlo.pipeline.results import FileResult, Prediction
    from pointcarlo.structures import Clouds, Grid, Neighbors
    from pointcarlo.tasks.normals import NormalScores
    from pointcarlo.tasks.parts import PartScores
    from pointcarlo.tasks.regress import RegressionScores
    from pointcarlo.tasks.scores import Scores
    from pointcarlo.training.train import train

__version__ = "0.3.0"
__all__ = [
    "Clouds",
    "FileResult",
    "Grid",
    "Hierarchy",
    "Model",
    "Neighbors",
    "NormalScores",
    "PartScores",
    "Prediction",
    "RegressionScores",
    "Scores",
    "data",
    "dropin",
    "evaluate",
    "io",
    "load",
    "mccnn",
    "models",
    "nn",
    "ops",
    "predict",
    "predict_files",
    "pyg",
    "rasterize",
    "train",
]

# Names load at first use, so that `pointcarlo --help` and the file readers never wait for torch.
_HOMES = {
    "Clouds": "structures",
    "Grid": "structures",
    "Neighbors": "structures",
    "Hierarchy": "hierarchy",
    "Model": "model_file",
    "load": "model_file",
    "FileResult": "pipeline.results",
    "NormalScores": "tasks.normals",
    "PartScores": "tasks.parts",
    "Prediction": "pipeline.results",
    "RegressionScores": "tasks.regress",
    "Scores": "tasks.scores",
    "evaluate": "pipeline.evaluate",
    "predict": "pipeline.predict",
    "predict_files": "pipeline.predict",
    "rasterize": "pipeline.rasterize",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
