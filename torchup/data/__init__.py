"""Transitions, their labels and their mergeable statistics."""
