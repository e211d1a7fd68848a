"""Families of generated domains, on which the constants of the agent `auto` are chosen.

Each function draws one domain, and says how many steps a trial of it takes.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from torchup import domains
from torchup.domains import Branch, Domain, from_rule

Task = tuple[Domain, int]
MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)


def spread(rng: Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return low * (high / low) ** rng.random()


def bandit(rng: Random) -> Task:
    """Coins, or Gaussian rewards. The other arms are worse by about one gap."""
    arms, best, gap = round(spread(rng, 2, 20)), rng.uniform(0.1, 0.9), spread(rng, 0.04, 0.3)
    means = [best] + [max(best - gap * rng.uniform(0.5, 1.5), 0.01) for _ in range(arms - 1)]
    steps = round(spread(rng, 2000, 50_000))
    if rng.random() < 0.6:
        return domains.bandit(chances=means), steps
    std = spread(rng, 0.2, 1)
    pulls = [[Branch(1, 0, mean, reward_std=std)] for mean in means]
    return from_rule(lambda state, arm: pulls[arm], n_states=1, n_actions=arms), steps


def garnet(rng: Random) -> Task:
    """A random MDP, with noisy rewards, or with costs alone."""
    size = {"states": rng.randint(5, 20), "actions": rng.randint(2, 4)}
    noise, offset = rng.choice([(0, 0), (0.5, 0), (1, 0), (0, -1)])
    domain = domains.garnet(**size, successors=3, reward_noise=noise, seed=rng.randrange(10**6))
    return replace(domain, reward=domain.reward + offset), 5000


def chain(rng: Random) -> Task:
    """A slippery way to a prize, and a lure at its start. Going back is one step, or all."""
    length, onward = rng.randint(4, 12), rng.uniform(0.2, 0.9)
    back, lure = onward * rng.uniform(0, 0.3) * (1 - onward), spread(rng, 0.001, 0.1)
    pays, stride = rng.uniform(0.3, 1), rng.choice([1, length])

    def branches(state: int, action: int) -> list[Branch]:
        if action == 0:
            return [Branch(1, max(state - stride, 0), lure * (state == 0))]
        if state == length - 1:
            return [Branch(pays, state, 1), Branch(1 - pays, state - 1)]
        stay = Branch(1 - onward - back, state)
        return [Branch(onward, state + 1), Branch(back, max(state - 1, 0)), stay]

    return from_rule(branches, n_states=length, n_actions=2), 5000


def lock(rng: Random) -> Task:
    """One sequence of actions pays. Each right one costs a little; a wrong one ends the episode."""
    depth, keys, jam = rng.randint(8, 30), rng.randint(2, 4), rng.choice([0, 0, 0.03])
    code, cost = [rng.randrange(keys) for _ in range(depth)], rng.uniform(0, 0.2) / depth

    def branches(state: int, action: int) -> list[Branch]:
        if action != code[state]:
            return [Branch(1, 0, 0, True)]
        if state == depth - 1:
            return [Branch(1, 0, 1, True)]
        return [Branch(1 - jam, state + 1, -cost), Branch(jam, 0, -cost, True)]

    return from_rule(branches, n_states=depth, n_actions=keys, gamma=0.99), 5000


def sticky_lock(rng: Random) -> Task:
    """Doors that open by chance. The rarer ones tend to hide a better place to stay."""
    doors = rng.randint(3, 8)
    chances = [spread(rng, 0.01, 1) for _ in range(doors)]
    pays = [spread(rng, 0.3, 3) / chance for chance in chances]
    keys = [rng.randrange(doors) for _ in range(doors)]

    def branches(state: int, action: int) -> list[Branch]:
        if state == doors:
            return [Branch(chances[action], action), Branch(1 - chances[action], doors)]
        return [Branch(1, state, pays[state]) if action == keys[state] else Branch(1, doors)]

    return from_rule(branches, n_states=doors + 1, n_actions=doors, start=[doors]), 5000


def _maze(rng: Random, side: int, slip: float, cost: float, episodic: bool) -> Domain:
    """From one corner to the other, for a reward of 1, past pits that cost more."""
    goal, penalty = side * side - 1, spread(rng, 0.5, 20)
    pits = rng.sample(range(2, goal - 1), max(round(rng.uniform(0.05, 0.15) * goal), 1))

    def land(state: int, move: int, chance: float) -> Branch:
        at = zip(divmod(state, side), MOVES[move % 4], strict=True)
        row, column = (min(max(x + step, 0), side - 1) for x, step in at)
        if (cell := row * side + column) == goal:
            return Branch(chance, 0, 1, episodic)
        return Branch(chance, cell, -cost - penalty * (cell in pits))

    def branches(state: int, action: int) -> list[Branch]:
        turns = {0: 1 - slip} | ({1: slip / 2, -1: slip / 2} if slip else {})
        return [land(state, action + turn, chance) for turn, chance in turns.items()]

    usual = {"gamma": 0.99, "horizon": 20 * side} if episodic else {}
    return from_rule(branches, n_states=goal + 1, n_actions=4, **usual)


def slippery_maze(rng: Random) -> Task:
    """Small and endless."""
    return _maze(rng, rng.randint(3, 5), rng.uniform(0.03, 0.2), 0, episodic=False), 5000


def costly_maze(rng: Random) -> Task:
    """Larger and episodic, with a cost for each step."""
    side = rng.randint(5, 8)
    cost, slip = rng.uniform(0.1, 0.4) / side, rng.choice([0, 0, 0.05])
    return _maze(rng, side, slip, cost, episodic=True), 150 * side**2


FAMILIES: tuple[Callable[[Random], Task], ...] = (
    *(bandit, garnet, chain, lock, sticky_lock, slippery_maze, costly_maze),
)


def draw(family: Callable[[Random], Task], rng: Random) -> Task:
    """One of the family, with its rewards scaled by a factor from 0.001 to 1,000."""
    (domain, steps), scale = family(rng), spread(rng, 1e-3, 1e3)
    std = None if domain.reward_std is None else scale * domain.reward_std
    return replace(domain, reward=scale * domain.reward, reward_std=std), steps
