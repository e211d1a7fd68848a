"""Reading logs and policies, writing tables, and keeping models between runs.

Each name loads on first use, so that duckdb is imported only where a table is read or written.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchup.io.container import Container as Container
    from torchup.io.container import labels_from_json as labels_from_json
    from torchup.io.container import labels_to_json as labels_to_json
    from torchup.io.container import load_container as load_container
    from torchup.io.container import save_container as save_container
    from torchup.io.files import atomic_write as atomic_write
    from torchup.io.files import check_output as check_output
    from torchup.io.logs import read_log as read_log
    from torchup.io.logs import read_statistics as read_statistics
    from torchup.io.policies import read_policy as read_policy
    from torchup.io.saved import estimator_from_json as estimator_from_json
    from torchup.io.saved import estimator_to_json as estimator_to_json
    from torchup.io.saved import load_model as load_model
    from torchup.io.saved import save_model as save_model
    from torchup.io.writing import write_log as write_log
    from torchup.io.writing import write_policy as write_policy
    from torchup.io.writing import write_table as write_table

_NAMES = {
    "container": "Container labels_from_json labels_to_json load_container save_container",
    "files": "atomic_write check_output",
    "logs": "read_log read_statistics",
    "policies": "read_policy",
    "saved": "estimator_from_json estimator_to_json load_model save_model",
    "writing": "write_log write_policy write_table",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
