"""The agents and the exploration loop once more, as scalar loops that numba compiles.

The torch code is the definition, and the tests hold these loops to it step for step.
"""
