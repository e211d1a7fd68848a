"""Autodiff against the analytic formulas."""
