"""Applying a model to files: one loop of blocks, steps and outputs."""
