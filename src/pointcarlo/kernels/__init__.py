"""Compiling kernels and running them on threads. It needs no torch, which is slow to import."""
