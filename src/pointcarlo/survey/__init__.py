"""Surveys of any size: reading their files, storing the points, and cutting them into blocks."""
