"""A trained model: its network, classes, inputs and settings, and the file that holds them."""

from pointcarlo.model_file.model import Model, load

__all__ = ["Model", "load"]
