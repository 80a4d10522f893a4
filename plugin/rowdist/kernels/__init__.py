"""Numba-compiled loops over arrays. Kernels do not validate their arguments: callers must."""
