"""Compiled twins of the plain formulas, for large sparse models on the CPU.

The loops take NumPy arrays, with pairs flattened and indices unsigned: numba checks every signed
index for being negative, which doubles the time of a sweep. A loop with `first` and `last`
does only those states or pairs, so that threads can share it.
"""
