"""A second device on a machine that has none, to find tensors that meet on different ones.

Everything still runs on the CPU. Each tensor is only remembered as being on the host or on
`PRETEND`, and what CUDA would refuse fails the test. Tensors that torch makes internally, such as
gradients, fit either side.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

HOST, PRETEND = torch.device("cpu"), torch.device("cpu:7")
_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "cpu"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}


class MixedDevices(AssertionError):
    pass


class _Pretending(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reads = self.products = 0

    def place(self, result, side):
        for tensor in _tensors(result) if side else ():
            tensor.pretended_side = side
        return result

    def side(self, tensor):
        own = getattr(tensor, "pretended_side", None)
        return getattr(torch.func.debug_unwrap(tensor), "pretended_side", own)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and func.__self__ is Tensor.device:
            return self.side(args[0]) or PRETEND
        if name == "__get__" and func.__self__ is Tensor.is_cpu:
            return self.side(args[0]) == HOST
        given = _tensors((*args, *kwargs.values()))
        first = self.side(given[0]) if given else None
        self.reads += name in _READS and first != HOST
        self.products += name in ("addmv_", "addmm_")
        if name in ("numpy", "__array__") and first == PRETEND:
            raise MixedDevices("A tensor on the device was handed to NumPy.")
        result = func(*args, **kwargs)
        if name == "__set__" and len(given) == 2:
            self.place(given[0], self.side(given[1]))
        elif target := self._target(name, args, kwargs):
            moved = given and result is given[0] and first != target
            return self.place(result.clone() if moved else result, target)
        elif not given:
            self.place(result, HOST)
        elif name in _MAY_MIX or name.startswith("new_"):
            self.place(result, first)
        else:
            self.place(result, self._common_side(name, args, given))
        return result

    def _target(self, name, args, kwargs):
        """The device that the call names, if it does."""
        named = "cpu" if name == "cpu" else kwargs.get("device")
        if name in ("to", "type_as") and len(args) > 1:
            if isinstance(args[1], Tensor):
                return self.side(args[1]) or PRETEND
            named = args[1] if isinstance(args[1], str | torch.device) else named
        return named and (PRETEND if torch.device(named) == PRETEND else HOST)

    def _common_side(self, name, args, given):
        if name == "__setitem__" and isinstance(args[1], slice | int):
            # This is a `copy_`, which may cross devices.
            return None
        if name in ("__getitem__", "__setitem__") and self.side(args[0]) != HOST:
            # An index may stay on the host.
            given = _tensors((args[0], args[2:]))
        sides = {self.side(each) for each in given}
        if PRETEND not in sides:
            return None if None in sides else HOST
        if any(self.side(each) == HOST and each.ndim for each in given):
            raise MixedDevices(f"{name} got tensors on the host and on the device.")
        return PRETEND


class _Generator(torch.Generator):
    """torch's own forgets the index of a CPU device."""

    device = HOST

    def __init__(self, device="cpu"):
        self.device = torch.device(device)


def _tensors(tree):
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


@contextmanager
def pretending():
    """Within it, `PRETEND` is another device. `.reads` counts the waits for it."""
    from_numpy = torch.from_numpy
    with (
        _Pretending() as mode,
        mock.patch("torch.Generator", _Generator),
        mock.patch("torch.from_numpy", lambda array: mode.place(from_numpy(array), HOST)),
    ):
        yield mode
