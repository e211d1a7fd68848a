"""What a model says of the policy that made its log, for the audit to hold against the rows."""

from dataclasses import replace

import torch

from torchup.models.estimation import fit_model
from torchup.models.model import Model
from torchup.planning.policies import resolve_policy
from torchup.propagation.criterion import Criterion
from torchup.propagation.fixed_point import FixedPoint


def logged_points(model: Model, criterion: Criterion) -> dict[str, tuple[FixedPoint, float | None]]:
    """By what is measured, each with the reward of every row, or None for the log's own."""
    table = model.table
    if table is None or criterion.average:
        return {}
    models: dict[str, tuple[Model, float | None]] = {"return": (model, None)}
    if model.episodic:
        paid = (table.count > 0).to(model.dtype)
        steps = replace(table, reward=paid, reward_ss=torch.zeros_like(paid))
        labels = model.states, model.actions
        models["length"] = fit_model(steps, model.estimator, *labels, None, None), 1.0
    policy, logged, _ = resolve_policy(model, "logged", model.start, criterion.horizon)
    return {
        name: (FixedPoint(each, policy, criterion, logged), reward)
        for name, (each, reward) in models.items()
    }
