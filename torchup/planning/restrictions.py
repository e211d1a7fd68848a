"""The user's limits on what `solve` may choose."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.errors import InputError
from torchup.models.arguments import as_amounts
from torchup.models.model import Model
from torchup.planning.mappings import acted_in_labels, acted_in_states, never_acted_in
from torchup.planning.policies import choices
from torchup.policies.rules import pairs_where


def restricted(model: Model, forbid: Any, min_count: int | None) -> Model:
    """The model whose available actions are those that a search may choose from."""
    allowed = model.available
    if forbid is not None:
        allowed = allowed & ~_forbidden(model, forbid)
        empty = ~allowed.any(-1)
        if (stuck := empty & ~never_acted_in(model)).any():
            raise InputError(
                f"forbid leaves no action in state {model.states.first_few(stuck)}. To allow those "
                'that the log never tried there, pass --available all (available="all" in Python).'
            )
        allowed = torch.where(empty[..., None], model.available, allowed)
    if min_count is not None:
        least = check_whole("min_count", min_count, least=0)
        if model.visits is None:
            raise InputError("min_count needs a model with counts, such as one from a log.")
        most = (model.visits * allowed).amax(-1, keepdim=True)
        allowed = allowed & (model.visits >= most.clamp(max=least))
    allowed = choices(replace(model, available=allowed))
    same = allowed is model.available or torch.equal(allowed, model.available)
    return model if same else replace(model, available=allowed)


def _forbidden(model: Model, forbid: Any) -> Tensor:
    if not (callable(forbid) or isinstance(forbid, str)):
        return as_amounts("forbid", forbid, model.centred_reward) > 0
    states, mask = acted_in_labels(model), model.available.new_zeros(model.available.shape[-2:])
    if isinstance(forbid, str):
        rows = pairs_where(forbid, acted_in_states(model), model.actions).to(mask)
    else:
        each = [
            bool(forbid(state, action)) for state in states.values() for action in model.actions
        ]
        rows = mask.new_tensor(each)
    mask[[*states]] = rows.reshape(-1, model.n_actions)
    return mask
