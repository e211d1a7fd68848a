"""Reading logs and policies, writing tables, and keeping models between runs.

Each name loads on first use, so that duckdb is imported only where a table is read or written.
"""

from torchup.exports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__)
