"""Applying a trained model: labelling files and scoring the labels."""

from pointcarlo.inference._evaluate import evaluate
from pointcarlo.inference._predict import Prediction, predict
from pointcarlo.inference._predict_files import predict_files
from pointcarlo.inference._scores import Scores
from pointcarlo.inference._shape_scores import NormalScores, PartScores
from pointcarlo.inference._survey import FileResult

__all__ = [
    "FileResult",
    "NormalScores",
    "PartScores",
    "Prediction",
    "Scores",
    "evaluate",
    "predict",
    "predict_files",
]
