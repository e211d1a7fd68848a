"""The default network, and a checked copy of any network whose outputs have the size of Q."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.features import FeatureKinds
from torchup.errors import InputError
from torchup.learners.descent import seeded_layer

_WIDTHS = (32, 32)
BATCH_ROWS = 4096


class DefaultNetwork(nn.Module):
    """Tanh layers on states whose features are numbers or indices of categories.

    A number is one input, and a category one for each label. The features in `gaps` add an input
    that marks an empty cell. Each input is taken less `mean` and times `factor`.
    """

    source: Tensor
    level: Tensor
    mean: Tensor
    factor: Tensor

    def __init__(
        self, features: FeatureKinds, gaps: Sequence[int], widths: Sequence[int], seed: int
    ) -> None:
        super().__init__()
        self.features, self.gaps = dict(features), list(gaps)
        inputs = [
            (i, level)
            for i, labels in enumerate(features.values())
            for level in ([torch.nan] if labels is None else range(len(labels)))
        ]
        source, level = torch.tensor(
            inputs + [(i, torch.inf) for i in gaps], device="cpu"
        ).T.double()
        self.register_buffer("source", source.long(), persistent=False)
        self.register_buffer("level", level, persistent=False)
        self.register_buffer("mean", torch.zeros_like(level))
        self.register_buffer("factor", torch.ones_like(level))
        random, sizes = torch.Generator("cpu").manual_seed(seed), pairwise((len(level), *widths))
        self.layers = nn.ModuleList(seeded_layer(*size, random) for size in sizes)

    @staticmethod
    def of(states: Tensor, features: FeatureKinds, n_actions: int, seed: int) -> "DefaultNetwork":
        """It standardises the numbers of these (N, D) states."""
        gaps = states.isnan().any(0).nonzero()[:, 0].tolist()
        network = DefaultNetwork(features, gaps, (*_WIDTHS, n_actions), seed)
        mean = states.nanmean(0).nan_to_num()
        spread = (states - mean).square().nanmean(0).sqrt()
        factor = torch.where(spread > 1e-12 * mean.abs(), 1 / spread, 0)
        numbers = network.level.isnan()
        network.mean[numbers], network.factor[numbers] = (
            each[network.source[numbers]] for each in (mean, factor)
        )
        return network

    def forward(self, states: Tensor) -> Tensor:
        given = states.flatten(1)[:, self.source]
        values = given.where(self.level.isnan(), given.nan_to_num(torch.inf) == self.level)
        values = ((values - self.mean) * self.factor).nan_to_num().to(next(self.parameters()))
        for depth, layer in enumerate(self.layers):
            values = layer(values.tanh() if depth else values)
        return values


class Scaled(nn.Module):
    """Q = `factor` · `inner` + `shift`, since fresh networks give about 1 and returns do not.

    Under a horizon, `shift` has an entry for each step. With `appends`, the inner network gets one
    table, in which the step and any continuous action follow the state.
    """

    factor: Tensor
    shift: Tensor

    def __init__(self, inner: nn.Module, factor: Tensor, shift: Tensor, appends: bool) -> None:
        super().__init__()
        self.inner, self.appends = inner, appends
        self.register_buffer("factor", factor)
        self.register_buffer("shift", shift)

    def forward(self, states: Tensor, actions: Tensor | None = None, *, step: Any = 0) -> Tensor:
        step = torch.as_tensor(step, device=states.device).expand(len(states))
        found = self.factor * self.raw(states, step, actions) + self.shift_at(step)[:, None]
        return (found if actions is None else found[:, 0]).to(states.dtype)

    def raw(self, states: Tensor, step: Tensor, actions: Tensor | None) -> Tensor:
        """(N, A) the inner network's outputs."""
        # Copies, since a forward that scales its input in place would spoil the log.
        given = [states.clone(), *([] if actions is None else [actions.clone()])]
        if self.appends:
            steps = [step[:, None].to(states)] if len(self.shift) > 1 else []
            given = [torch.cat([states.flatten(1), *steps, *given[1:]], 1)]
        return self.inner(*given).reshape(len(states), -1)

    def shift_at(self, step: Tensor) -> Tensor:
        return self.shift[step.clamp(max=len(self.shift) - 1)]

    @torch.no_grad()
    def values(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        """(N, A) in float64 on the CPU, for any number of rows."""
        found = torch.cat([self.raw(*part) for part in self.batches(states, step, actions)])
        return (self.factor * found.double() + self.shift_at(step)[:, None]).cpu()

    @torch.no_grad()
    def hidden(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        """(N, W + 1) what the last linear layer takes, and a 1; in float64 on the CPU."""
        found = torch.cat([self.last_layer(*x)[1] for x in self.batches(states, step, actions)])
        return nn.functional.pad(found.to("cpu", torch.float64), (0, 1), value=1)

    def last_layer(self, *batch: Any) -> tuple[nn.Linear | None, Tensor]:
        """The linear layer that gives the outputs, if one does, and the last one's input."""
        seen: list[tuple[Any, Tensor, Tensor]] = []
        with ExitStack() as hooks:
            for each in self.inner.modules():
                if isinstance(each, nn.Linear):
                    hooks.enter_context(
                        each.register_forward_hook(
                            lambda m, x, y: seen.append((m, x[0], y.clone()))
                        )
                    )
            outputs = self.raw(*batch)
        if not seen or len(seen[-1][1]) != len(outputs):
            return None, batch[0].flatten(1)
        layer, inputs, own = seen[-1]
        is_last = own.shape == outputs.shape and torch.equal(own, outputs)
        return layer if is_last else None, inputs.flatten(1)

    def batches(
        self, states: Tensor, step: Tensor, actions: Tensor | None, size: int = BATCH_ROWS
    ) -> list[tuple[Any, ...]]:
        """The arguments of `raw`, in the network's type and on its device."""
        # The default network standardises its inputs before it rounds them.
        like = states if self.appends else next(self.inner.parameters())
        parts = states.to(like).split(size), step.to(like.device).split(size)
        taken = [None] * len(parts[0]) if actions is None else actions.to(like).split(size)
        return list(zip(*parts, taken, strict=True))


def check_network(network: object) -> None:
    if not isinstance(network, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not {type(network).__name__}.")
    trainable = [each for each in network.parameters() if each.requires_grad]
    if not trainable:
        raise InputError("The network has no parameter that requires a gradient: nothing to fit.")
    check_device(trainable[0].device)
    if trainable[0].dtype not in (torch.float32, torch.float64):
        raise InputError(f"The network is {trainable[0].dtype}. Convert it with network.float().")


def check_device(device: torch.device) -> None:
    if device.type == "mps":
        raise InputError(
            "The network is on the device mps, which has no float64, and error bars need that. "
            "Move it with network.cpu()."
        )


@torch.no_grad()
def check_outputs(q: Callable[..., Any], given: Sequence[Tensor], n_actions: int) -> None:
    """`given` has some states, and their actions if those are continuous."""
    states = given[0]

    def ask(rows: Any = slice(None)) -> Any:
        found = q(*(each[rows].clone() for each in given))
        return found[:, None] if len(given) > 1 and getattr(found, "ndim", 0) == 1 else found

    try:
        values = ask()
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The network fails on a batch of the log's states, of shape {tuple(states.shape)} and "
            f"type {states.dtype}{', with their actions' if len(given) > 1 else ''}: {error}"
        ) from error
    expected = len(states), max(n_actions, 1)
    if not isinstance(values, Tensor) or values.shape != expected:
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(
            f"The network must give one value an action: the shape {expected} for {len(states)} "
            f"states. It gave {found}. Change its last layer, or pass n_actions to Transitions if "
            "the log lacks an action."
        )
    if not values.isfinite().all():
        raise InputError(
            "The network gives NaN or infinity before any training. If the states have empty "
            "cells, fill them in, or use the default learner."
        )
    rounding = 1e-3 * float(values.abs().max())
    if not torch.allclose(values, ask(), 0, rounding):
        raise InputError(
            "The network gives other values each time, even after eval(). Use nn.Dropout, or "
            "pass training=self.training to functional dropout."
        )
    # Twice each, since batch normalisation refuses a batch of one.
    if not torch.allclose(values[-1:], ask([-1, -1])[:1], 0, rounding):
        raise InputError(
            "The network's values for a state depend on the other states in the batch. "
            "Normalise with fixed constants instead of batch statistics."
        )
