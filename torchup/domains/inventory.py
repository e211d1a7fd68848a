"""The inventory problem of Puterman's Markov Decision Processes."""

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_CAPACITY = 3
_DEMAND = {0: 0.25, 1: 0.5, 2: 0.25}
_FIXED_COST, _UNIT_COST, _HOLDING_COST, _PRICE = 4, 2, 1, 8


def inventory() -> Domain:
    """A store that holds up to 3 units and starts empty. The action is the number to order.

    An order of u > 0 costs 4 + 2u, each unit held after ordering costs 1, and a sale earns 8.
    Demand is 0, 1 or 2, with the chances ¼, ½ and ¼.
    """
    return from_rule(_branches, name="inventory", n_states=_CAPACITY + 1, n_actions=_CAPACITY + 1)


def _branches(stock: int, order: int) -> list[Branch]:
    if (held := stock + order) > _CAPACITY:
        return []
    cost = _FIXED_COST * (order > 0) + _UNIT_COST * order + _HOLDING_COST * held
    sales = ((chance, min(demand, held)) for demand, chance in _DEMAND.items())
    return [Branch(chance, held - sold, _PRICE * sold - cost) for chance, sold in sales]
