"""Whole objects: reading, sampling and batching them."""
