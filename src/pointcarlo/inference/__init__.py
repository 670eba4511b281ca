"""Applying a trained model: labelling files, and scoring the labels."""

from pointcarlo.inference._evaluate import evaluate
from pointcarlo.inference._labeller import FileResult
from pointcarlo.inference._predict import predict, predict_files

__all__ = ["FileResult", "evaluate", "predict", "predict_files"]
