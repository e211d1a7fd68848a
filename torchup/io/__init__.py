"""Reading logs and policies, writing tables, and keeping models between runs.

Each name loads on first use, so that duckdb is imported only where a table is read or written.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
