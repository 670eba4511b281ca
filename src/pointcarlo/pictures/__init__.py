"""Draws point clouds and rasters, without torch and without a display."""
