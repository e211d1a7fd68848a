"""Compiled twins of the plain formulas, for large sparse models on the CPU.

The loops take NumPy arrays, with pairs flattened and indices unsigned: numba checks every signed
index for being negative, which doubles the time of a sweep.
"""
