"""Evaluate a policy, or find one."""
