"""Estimators, and the dense and sparse models that they make."""
