"""Learning a model from labelled files."""

from pointcarlo.training._train import train

__all__ = ["train"]
