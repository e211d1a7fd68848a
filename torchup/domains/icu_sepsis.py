"""ICU-Sepsis, by Choudhary, Gupta and Thomas, derived from intensive-care records."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from torchup.domains.domain import Domain
from torchup.errors import MissingExtraError

_DEATH, _SURVIVAL = 713, 714


def icu_sepsis() -> Domain:
    """716 patient states and 25 treatments. Survival pays 1, so a return is a survival rate.

    The logging policy is the clinicians'. The tables come from the `icu-sepsis` package.
    """
    # Importing the package would need the retired `gym`.
    package = find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise MissingExtraError(
            "The icu-sepsis domain reads its tables from a package that is not installed. "
            "Install it with: pip install --no-deps icu-sepsis"
        )
    with np.load(Path(package.origin).parent / "envs" / "assets" / "dynamics.npz") as tables:
        dense, start, expert = (
            torch.from_numpy(tables[name]) for name in ("tx_mat", "d_0", "expert_policy")
        )
    possible = dense > 0
    width = int(possible.sum(-1).max())
    successor = (~possible).argsort(dim=-1, stable=True)[..., :width].contiguous()
    n_actions = dense.shape[1]
    expert[_DEATH:] = 1 / n_actions
    return Domain(
        name="icu-sepsis",
        successor=successor,
        probability=dense.gather(-1, successor),
        reward=(successor == _SURVIVAL).double(),
        terminated=successor >= _DEATH,
        start=start,
        gamma=1.0,
        action_names=tuple(map(str, range(n_actions))),
        logging_policy=expert,
    )
