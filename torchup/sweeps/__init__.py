"""Grids of exploration runs, in this process or on a Dask cluster.

This file, `cell` and `cluster` import no torch: a scheduler loads them to read its tasks.
"""
