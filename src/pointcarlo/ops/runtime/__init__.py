"""Compiling and launching Numba and Triton kernels."""
