"""The checked, private copy of a user's network."""

import copy
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.arguments import as_tensor
from torchup.networks.choices import Choices, OfPairs, Values
from torchup.networks.function import QFunction, ReverseOnly, chunks, root_mean_square

_PROBED_STATES = 64


class Scaled(nn.Module):
    """A network times a constant, since fresh networks give about 1 and returns do not."""

    factor: Tensor

    def __init__(self, inner: nn.Module, factor: Tensor) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("factor", factor)

    def forward(self, states: Tensor, *actions: Tensor) -> Tensor:
        # A copy, since a forward that scales its input in place would spoil the log.
        return self.factor * self.inner(states.clone(), *actions)


def trainable_names(module: nn.Module) -> list[str]:
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


def last_layer_names(module: nn.Module, states: Tensor) -> list[str]:
    """The trainable parameters of the submodule that runs last."""
    layers: dict[nn.Module, list[str]] = {}
    for name in trainable_names(module):
        layers.setdefault(module.get_submodule(name.rpartition(".")[0]), []).append(name)
    # If the forward reads the parameters itself, no layer runs, and the one registered last stands.
    order = list(layers)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda ran, _: order.append(ran)))
        module(states[:2])
    return layers[order[-1]]


def first_parameter(network: object) -> Tensor:
    """A parameter that shows the network's device and dtype."""
    if not isinstance(network, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not {type(network).__name__}.")
    names = trainable_names(network)
    if not names:
        raise InputError("The network has no parameter that requires a gradient: nothing to fit.")
    parameter = dict(network.named_parameters())[names[0]]
    if parameter.dtype not in (torch.float32, torch.float64):
        raise InputError(f"The network is {parameter.dtype}. Convert it with network.float().")
    return parameter


def as_states(name: str, states: Any, like: Tensor) -> Tensor:
    """(N, ...) finite states with the shape of a row, the dtype and the device of `like`."""
    batch = as_tensor(name, states, like).detach()
    if batch.shape == like.shape[1:]:
        batch = batch[None]
    if batch.shape[1:] != like.shape[1:] or not len(batch):
        shape = ", ".join(map(str, like.shape[1:]))
        raise InputError(
            f"{name} must have the shape (N, {shape}) with N from 1, like the log's states; "
            f"got {tuple(batch.shape)}."
        )
    return batch


def working_copy(network: nn.Module, states: Tensor, n_actions: int, value_scale: float) -> Scaled:
    """A copy in evaluation mode whose outputs have about the size of the returns."""
    module = copy.deepcopy(network).eval()
    module.zero_grad()
    sample = states[:: max(1, len(states) // _PROBED_STATES)]
    values = _checked_values(module, sample, n_actions)
    size = root_mean_square(values)
    already_fits = value_scale / 4 < size < 4 * value_scale
    factor = 1.0 if already_fits else value_scale / max(size, 1.0)
    return Scaled(module, values.new_tensor(factor)).eval()


def given_values(q: Any, log: Transitions, like: Tensor) -> Values:
    """A user's finished Q-function, whose answers are checked."""

    def as_given(*arguments: Tensor) -> Tensor:
        return as_tensor("The Q-function's answer", q(*(each.clone() for each in arguments)), like)

    if not callable(q):
        raise InputError(f"q must be a module or a function, not {type(q).__name__}.")
    function = OfPairs(as_given, log) if log.continuous_actions else as_given

    @torch.no_grad()
    def values(inputs: Tensor) -> Tensor:
        return torch.cat([function(inputs[rows]) for rows in chunks(len(inputs))])

    sample = Choices.taken(log[:: max(1, len(log) // _PROBED_STATES)], like).inputs
    _checked_values(values, sample, log.n_actions or 1)
    return values


def in_float64(module: Scaled, states: Tensor) -> Scaled:
    """A float64 copy, or the module itself if its forward insists on float32."""
    wide = copy.deepcopy(module).double()
    try:
        wide(states[:2].double())
    except RuntimeError:
        return module
    return wide


def function_type(module: Scaled, states: Tensor) -> type[QFunction]:
    """The fastest way to differentiate this module."""
    sample = states[:2].to(module.factor.dtype)
    for kind in (QFunction, ReverseOnly):
        function = kind(module, trainable_names(module))
        theta, weights = function.read(), module(sample).reshape(len(sample), -1)
        try:
            function.push(theta, sample, weights, function.jacobian(theta, sample, weights))
        except RuntimeError as error:
            failure = error
        else:
            return kind
    raise InputError(
        "torch.func cannot differentiate the network. Pass a plain module, not a scripted one, "
        f"whose forward uses torch alone. It said: {failure}"
    ) from failure


def _checked_values(module: Values, sample: Tensor, n_actions: int) -> Tensor:
    try:
        values = module(sample.clone())
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The network fails on a batch of the log's states, of shape {tuple(sample.shape)} "
            f"and type {sample.dtype}: {error}"
        ) from error
    expected = (len(sample), n_actions)
    if not isinstance(values, Tensor) or values.shape != expected:
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(
            f"The network must give one value an action: the shape {expected} for {len(sample)} "
            f"states and the log's {n_actions} actions. It gave {found}. Change its last layer, "
            "or pass n_actions to Transitions if the log lacks an action."
        )
    if not values.isfinite().all():
        raise InputError("The network gives NaN or infinity before any training.")
    if not alike(values, module(sample.clone())):
        raise InputError(
            "The network gives other values each time, even after eval(). Use nn.Dropout, or "
            "pass training=self.training to functional dropout."
        )
    # Twice each, since batch normalisation refuses a batch of one.
    alone = torch.stack([module(torch.stack([state, state]))[0] for state in sample[-4:]])
    if not alike(values, torch.cat([values[:-4], alone])):
        raise InputError(
            "The network's values for a state depend on the other states in the batch. "
            "Normalise with fixed constants instead of batch statistics."
        )
    return values


def alike(first: Tensor, second: Tensor) -> bool:
    """Equal but for the rounding of float32."""
    return bool((first - second).abs().max() <= 1e-3 * first.abs().max())
