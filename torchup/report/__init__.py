"""One offline HTML page about a result."""

from torchup.report.page import write_report

__all__ = ["write_report"]
