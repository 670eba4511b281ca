"""Finds the files of a data set, and takes from them what a network needs."""
