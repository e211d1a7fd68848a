"""Many models as one batch."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.estimation import fit_model
from torchup.models.layout import DenseLayout
from torchup.models.model import Model, check_dense_size
from torchup.models.table import CountTable
from torchup.numerics.safe import safe_divide, safe_sqrt


def stack(models: Iterable[Model]) -> Model:
    """A dense model with one more leading dimension, whose members are `models`.

    They must share their states, actions, estimator, dtype and device.
    """
    members = list(models)
    if not members:
        raise InputError("stack needs at least one model.")
    first = members[0]
    for name in ("states", "actions", "estimator", "batch_shape", "dtype", "device"):
        if any(getattr(model, name) != getattr(first, name) for model in members):
            raise InputError(
                f"Stacked models must have the same {name}. Logs share their states and actions "
                "if they have the same n_states and n_actions, or are parts of one log."
            )
    n_outcomes = max(model.layout.n_outcomes for model in members)
    layout = DenseLayout(first.n_states, first.n_actions, n_outcomes)
    size = len(members) * first.centred_reward.numel() * n_outcomes
    check_dense_size(size, "The stack", "Loop over the models, or stack fewer at a time.")
    available = torch.stack([model.available for model in members])
    start = torch.stack([model.start.expand_as(model.terminal) for model in members])
    tables = [model.table for model in members if model.table is not None]
    if not tables:
        return _stack_given(layout, members, available, start)
    table = _stack_tables(layout, tables)
    return fit_model(table, first.estimator, first.states, first.actions, available, start)


def _joined(layout: DenseLayout, tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack([layout.outcomes(tensor) for tensor in tensors])


def _stack_tables(layout: DenseLayout, tables: Sequence[CountTable]) -> CountTable:
    def reward(table: CountTable) -> Tensor:
        unseen = -table.reward_offset[..., None, None].expand_as(table.visits)
        return table.layout.to_dense(table.reward, unseen)

    offset = torch.stack([table.reward_offset for table in tables])
    possible = _joined(layout, (table.possible for table in tables))
    rewards = _joined(layout, map(reward, tables))
    return CountTable(
        layout,
        tally=_joined(layout, (table.layout.to_dense(table.count) for table in tables)),
        reward=torch.where(layout.at_outcome(possible), rewards, -offset[..., None, None, None]),
        reward_ss=_joined(layout, (table.layout.to_dense(table.reward_ss) for table in tables)),
        reward_offset=offset,
        largest_reward=torch.stack([table.largest_reward for table in tables]),
        possible=possible,
        live=torch.stack([table.live for table in tables]),
    )


def _stack_given(
    layout: DenseLayout, models: Sequence[Model], available: Tensor, start: Tensor
) -> Model:
    counts = [model.visits for model in models if model.visits is not None]
    if len(counts) not in (0, len(models)):
        raise InputError("Either all stacked models have counts, or none.")
    p, r = (_joined(layout, part) for part in zip(*(m.tensors() for m in models), strict=True))
    noise = _joined(layout, (m.layout.to_dense(m.noise.reward_noise) for m in models))
    barred = torch.stack([model.barred(torch.zeros_like(model.centred_reward)) for model in models])
    return Model.from_tensors(
        p,
        r + barred[..., None],
        counts=torch.stack(counts) if counts else None,
        reward_std=safe_divide(safe_sqrt(noise), p),
        available=available,
        start=start,
        states=models[0].states,
        actions=models[0].actions,
    )
