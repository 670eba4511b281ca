"""Applying a trained model: labelling files and scoring the labels."""

from pointcarlo.inference._evaluate import evaluate
from pointcarlo.inference._predict import Prediction, predict
from pointcarlo.inference._scores import Scores

__all__ = ["Prediction", "Scores", "evaluate", "predict"]
