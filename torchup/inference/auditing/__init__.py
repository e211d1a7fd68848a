"""Checks of a model against the episodes of its log, and the corrections where one fails."""
