"""Surveys of any size: reading, storing, cropping and tiling them."""
