"""Applying a trained model: labelling files and scoring the labels."""

from pointcarlo.inference._evaluate import evaluate
from pointcarlo.inference._predict import Prediction, predict
from pointcarlo.inference._scores import Scores
from pointcarlo.inference._shape_scores import NormalScores, PartScores

__all__ = ["NormalScores", "PartScores", "Prediction", "Scores", "evaluate", "predict"]
