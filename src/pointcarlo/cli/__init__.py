"""The `pointcarlo` command. Commands import torch when they run, so that help is quick."""

from pointcarlo.cli.app import main

__all__ = ["main"]
