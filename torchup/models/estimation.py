"""From observations to a model."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning, check_choice
from torchup.models import arguments
from torchup.models.empirical import Empirical
from torchup.models.given import dense_layout_of
from torchup.models.layout import DenseLayout, EntryLayout, sparse_layout
from torchup.models.model import Model, check_dense_size
from torchup.models.table import CountTable, Estimator, centre_rewards
from torchup.numerics.transforms import anywhere

# Up to here a direct solve beats iterating; past it, dense storage must be well filled.
_SMALL_MODEL = 100_000
_DENSE_FILL = 0.25
# Fewer arrivals in a state that is never left may be chance.
_FEWEST_ARRIVALS = 5


def estimate(
    log: Transitions | Statistics,
    estimator: Estimator | None = None,
    *,
    dead_ends: str | None = None,
    available: Any = None,
    storage: str = "auto",
    dtype: torch.dtype = torch.float64,
    device: str | torch.device = "cpu",
) -> Model:
    """Estimate a model from a log, or from its statistics.

    A pair that was seen n times, k of which led to s', has about

        P(s'|s,a) = k / n,     Cov(P) = (diag P − P Pᵀ) / n

    and the mean of those k rewards, with its standard error. The estimator says what stands in
    where n is small. `evaluate` and `solve` carry these errors into the values.

    Args:
        estimator: `Empirical()` by default, or `Dirichlet` or `Frequentist`.
        dead_ends: states seen only as successors are "terminal", or "unknown", so that the
            estimator's prior stands in for them. By default they are unknown, unless the log marks
            no ends and many episodes stop in one such state.
        available: the actions that `solve` may choose: "tried" (the default of `Empirical`),
            "all" (that of the others), or an (S, A) mask.
        storage: "auto", "dense" or "sparse". It never changes an answer.

    >>> import torchup as tu
    >>> log = tu.Transitions([0, 0, 0, 0, 1], ["go"] * 5, [1.0] * 5, [0, 0, 0, 1, 0])
    >>> p, r = tu.estimate(log, tu.Frequentist()).tensors()
    >>> p[0, 0].tolist()
    [0.75, 0.25]
    """
    if not isinstance(log, Transitions | Statistics):
        raise InputError(
            f"estimate takes Transitions or Statistics, not {type(log).__name__}. "
            "read_log reads files and tables."
        )
    check_choice("dead_ends", dead_ends or "unknown", ("unknown", "terminal"))
    check_choice("storage", storage, ("auto", "dense", "sparse"))
    arguments.check_dtype(dtype)
    device = arguments.as_device(device)
    statistics = log.statistics() if isinstance(log, Transitions) else log
    if not len(statistics.count):
        raise InputError("The log is empty: it has no transitions.")
    if dead_ends is None and not statistics.marks_termination:
        dead_ends = _kind_of_dead_ends(statistics)
    final = dead_ends == "terminal"
    observed = statistics.ending_at_dead_ends() if final else statistics
    layout, moments = _lay_out(observed, storage, device)
    episodic = layout.n_outcomes > layout.n_states
    live = (observed.visits.sum(-1) > 0).to(device) | (not (final and episodic))
    largest = torch.tensor(statistics.largest_reward, dtype=dtype, device=device)
    starts = statistics.starts.double()
    model = fit_model(
        _table(layout, *moments, live, largest, dtype),
        estimator,
        statistics.states,
        statistics.actions,
        available,
        starts / starts.sum(),
    )
    return replace(model, statistics=statistics, dead_ends=dead_ends or "unknown")


def estimate_from_counts(
    counts: Any,
    reward_mean: Any,
    reward_ss: Any = None,
    estimator: Estimator | None = None,
    *,
    available: Any = None,
    start: Any = None,
    states: Sequence[Hashable] | None = None,
    actions: Sequence[Hashable] | None = None,
    dtype: torch.dtype = torch.float64,
) -> Model:
    """Estimate dense models from statistics that are already tensors, on their device.

    `counts`, `reward_mean` and `reward_ss` (the centred sum of squares; 0 if left out) are
    (*batch, S, A, S), or S + 1 with the last outcome terminal.
    """
    arguments.check_dtype(dtype)
    count = arguments.as_tensor("counts", counts).double()
    layout = dense_layout_of("counts", count)
    count = arguments.as_amounts("counts", count, count).clone()
    mean = arguments.as_tensor("reward_mean", reward_mean, count)
    mean = torch.where(count > 0, arguments.as_entries("reward_mean", mean, count.shape), 0)
    ss = arguments.as_tensor("reward_ss", 0 if reward_ss is None else reward_ss, count)
    if ss.ndim and arguments.is_per_pair("reward_ss", ss, count.shape):
        raise InputError(f"reward_ss must have the shape of counts, {tuple(count.shape)}.")
    ss = arguments.as_amounts("reward_ss", ss.clone(), count)
    live = torch.ones(count.shape[:-2], dtype=torch.bool, device=count.device)
    return fit_model(
        _table(layout, count, mean, ss, live, mean.abs().amax((-3, -2, -1)), dtype),
        estimator,
        arguments.as_labels("states", states, layout.n_states),
        arguments.as_labels("actions", actions, layout.n_actions),
        available,
        start,
    )


def fit_model(
    table: CountTable,
    estimator: Estimator | None,
    states: Labels,
    actions: Labels,
    available: Any,
    start: Any,
) -> Model:
    """The model that an estimator makes of a table."""
    estimator = Empirical() if estimator is None else estimator
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise InputError(
            f"The estimator must be Empirical(), Dirichlet(alpha) or Frequentist(): {estimator!r}."
        )
    if available is None:
        available = "tried" if estimator.tried_actions_only else "all"
    if isinstance(available, str):
        check_choice("value of available", available, ("tried", "all"))
        tried = table.visits > 0
        available = tried | ~tried.any(-1, keepdim=True) if available == "tried" else None
    dynamics, mean_reward, noise = estimator.fit(table)
    return Model(
        states=states,
        actions=actions,
        available=arguments.as_available(available, states, table.visits),
        start=arguments.as_start(start, states, table.visits[..., 0].detach()),
        visits=table.visits,
        terminal=~table.live,
        dynamics=dynamics,
        noise=noise,
        centred_reward=mean_reward,
        reward_offset=table.reward_offset,
        table=table,
        estimator=estimator,
    )


def _kind_of_dead_ends(statistics: Statistics) -> str:
    """Episodes that are cut off at random seldom all stop in a state that none of them leaves."""
    dead, n_states = statistics.dead_ends, len(statistics.states)
    if not dead.any():
        return "unknown"
    count = statistics.count.detach()
    arrivals = count.new_zeros(n_states + 1).index_add(0, statistics.outcome, count)[:-1]
    most = float(arrivals[dead].max())
    share_last = min(float(statistics.start_counts.sum() / count.sum()), 1)
    found = (
        f"The log has no terminal column, and {int(dead.sum())} of its states appear only as "
        f"successors ({statistics.states.first_few(dead)})."
    )
    remedy = '--dead-ends terminal (dead_ends="terminal" in Python)'
    if most < _FEWEST_ARRIVALS:
        message = f"{found} They are taken as unknown. If episodes end there, pass {remedy}."
        warnings.warn(message, TorchupWarning, stacklevel=3)
        return "unknown"
    if share_last and n_states * share_last**most < 0.05:
        return "terminal"
    raise InputError(f"{found} If episodes end there, pass {remedy}; if not, --dead-ends unknown.")


def _lay_out(
    statistics: Statistics, storage: str, device: torch.device
) -> tuple[EntryLayout, tuple[Tensor, Tensor, Tensor]]:
    n_states, n_actions = len(statistics.states), len(statistics.actions)
    shape = n_states, n_actions, n_states + bool((statistics.outcome == n_states).any())
    sparse = sparse_layout(statistics.pair.to(device), statistics.outcome.to(device), *shape)
    count = statistics.count.to(device)
    mean, ss = (
        column.to(device, torch.float64)
        for column in (statistics.reward_mean, statistics.reward_ss)
    )
    size = shape[0] * shape[1] * shape[2]
    if storage == "sparse" or (
        storage == "auto" and size > max(_SMALL_MODEL, len(count) / _DENSE_FILL)
    ):
        return sparse, (count, mean, ss)
    check_dense_size(size, "Dense storage", 'Use storage="sparse".')
    dense = sparse.to_dense(count.double()), sparse.to_dense(mean), sparse.to_dense(ss)
    return DenseLayout(*shape), dense


def _table(
    layout: EntryLayout,
    count: Tensor,
    mean: Tensor,
    ss: Tensor,
    live: Tensor,
    largest: Tensor,
    dtype: torch.dtype,
) -> CountTable:
    possible = live.new_ones((*live.shape[:-1], layout.n_outcomes))
    can_end = possible[..., layout.n_states :].any(-1)
    reward, offset = centre_rewards(count, mean, can_end, dtype)
    # What is the same as in the statistics is shared with them.
    reward = reward if anywhere(offset != 0) else mean.to(dtype)
    tally = count.to(dtype) if count.is_floating_point() else count
    return CountTable(
        layout, tally, reward, ss.to(dtype), offset, largest.to(dtype), possible, live
    )
