"""Sixteen families of generated tasks: half to develop agents on, and half to score them on.

The tasks of a family differ in depth, slip, the noise of rewards, small rewards that distract, and
the rewards' scale. Where a constant added to every reward leaves the best policy alone, they differ
in that offset too. Choose nothing on `HELD_OUT`.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from torchup import domains
from torchup.domains import Branch, Domain, from_rule

MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)


class Task(NamedTuple):
    domain: Domain
    steps: int = 5000
    takes_offset: bool = True


def spread(rng: Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return low * (high / low) ** rng.random()


def payment(mean: float, noise: float | None, chance: float, to: int, ends: bool) -> list[Branch]:
    """A Gaussian reward or, without `noise`, a coin that pays 1."""
    if noise is None:
        return [Branch(chance * mean, to, 1, ends), Branch(chance * (1 - mean), to, 0, ends)]
    return [Branch(chance, to, mean, ends, noise)]


def coin_or_noise(rng: Random) -> float | None:
    return rng.choice([None, spread(rng, 0.2, 1)])


def slipping(side: int, state: int, action: int, slip: float) -> list[tuple[float, int]]:
    """The chances and cells of a move on a square grid, which may go to either side instead."""

    def land(move: int) -> int:
        at = zip(divmod(state, side), MOVES[move % 4], strict=True)
        row, column = (min(max(x + step, 0), side - 1) for x, step in at)
        return row * side + column

    turns = {0: 1 - slip, 1: slip / 2, -1: slip / 2}
    return [(chance, land(action + turn)) for turn, chance in turns.items() if chance]


def bandit(rng: Random) -> Task:
    """The other arms are worse by about one gap."""
    arms, best, gap = round(spread(rng, 2, 20)), rng.uniform(0.1, 0.9), spread(rng, 0.04, 0.3)
    means = [best] + [max(best - gap * rng.uniform(0.5, 1.5), 0.01) for _ in range(arms - 1)]
    noise = coin_or_noise(rng)
    pulls = [payment(mean, noise, 1, 0, True) for mean in means]
    domain = from_rule(lambda state, arm: pulls[arm], n_states=1, n_actions=arms)
    return Task(domain, round(spread(rng, 2000, 20_000)))


def garnet(rng: Random) -> Task:
    """A random endless MDP."""
    size = {"states": rng.randint(5, 20), "actions": rng.randint(2, 4), "successors": 3}
    noise = rng.choice([0, 0.5, 1])
    return Task(domains.garnet(**size, reward_noise=noise, seed=rng.randrange(10**6)))


def chain(rng: Random) -> Task:
    """A slippery way to a prize, and a lure at its start. Going back is one step, or all."""
    length, onward = rng.randint(4, 12), rng.uniform(0.3, 0.9)
    back, lure = onward * rng.uniform(0, 0.3) * (1 - onward), spread(rng, 0.001, 0.1)
    pays, stride = rng.uniform(0.3, 1), rng.choice([1, length])

    def branches(state: int, action: int) -> list[Branch]:
        if action == 0:
            return [Branch(1, max(state - stride, 0), lure * (state == 0))]
        if state == length - 1:
            return [Branch(pays, state, 1), Branch(1 - pays, state - 1)]
        stay = Branch(1 - onward - back, state)
        return [Branch(onward, state + 1), Branch(back, max(state - 1, 0)), stay]

    return Task(from_rule(branches, n_states=length, n_actions=2))


def lock(rng: Random) -> Task:
    """One sequence of actions pays. Each right one costs a little; a wrong one ends the episode."""
    depth, keys, jam = rng.randint(8, 30), rng.randint(2, 4), rng.choice([0, 0.03, 0.06])
    code, cost = [rng.randrange(keys) for _ in range(depth)], rng.uniform(0, 0.1) / depth

    def branches(state: int, action: int) -> list[Branch]:
        if action != code[state]:
            return [Branch(1, 0, 0, True)]
        if state == depth - 1:
            return [Branch(1, 0, 1, True)]
        return [Branch(1 - jam, state + 1, -cost), Branch(jam, 0, -cost, True)]

    domain = from_rule(branches, n_states=depth, n_actions=keys, gamma=0.99)
    return Task(domain, takes_offset=False)


def doors(rng: Random) -> Task:
    """Doors that open by chance. The rarer ones tend to hide a better place to stay."""
    count = rng.randint(3, 8)
    chances = [spread(rng, 0.03, 1) for _ in range(count)]
    pays = [spread(rng, 0.3, 3) / chance for chance in chances]
    keys = [rng.randrange(count) for _ in range(count)]

    def branches(state: int, action: int) -> list[Branch]:
        if state == count:
            return [Branch(chances[action], action), Branch(1 - chances[action], count)]
        return [Branch(1, state, pays[state]) if action == keys[state] else Branch(1, count)]

    return Task(from_rule(branches, n_states=count + 1, n_actions=count, start=[count], gamma=0.99))


def _maze(rng: Random, side: int, slip: float, cost: float, episodic: bool) -> Domain:
    """From one corner to the other, for a reward of 1, past pits that cost more."""
    goal, penalty = side * side - 1, spread(rng, 0.5, 20)
    pits = rng.sample(range(2, goal - 1), max(round(rng.uniform(0.05, 0.15) * goal), 1))

    def branches(state: int, action: int) -> list[Branch]:
        return [
            Branch(chance, 0, 1, episodic)
            if cell == goal
            else Branch(chance, cell, -cost - penalty * (cell in pits))
            for chance, cell in slipping(side, state, action, slip)
        ]

    usual = {"gamma": 0.99, "horizon": 20 * side} if episodic else {}
    return from_rule(branches, n_states=goal + 1, n_actions=4, **usual)


def slippery_maze(rng: Random) -> Task:
    """Small and endless."""
    return Task(_maze(rng, rng.randint(3, 5), rng.uniform(0.03, 0.2), 0, episodic=False))


def costly_maze(rng: Random) -> Task:
    """Larger and episodic, with a cost for each step."""
    side = rng.randint(5, 7)
    cost, slip = rng.uniform(0.1, 0.4) / side, rng.choice([0, 0, 0.05])
    return Task(_maze(rng, side, slip, cost, episodic=True), 150 * side**2, takes_offset=False)


def sea(rng: Random) -> Task:
    """Deep sea, where a move to the right may fail, and the last row's corners pay with noise."""
    size = rng.randint(6, 14)
    slip, noise = rng.uniform(0.3, 1) / size, spread(rng, 0.3, 1)
    lure = rng.choice([0, spread(rng, 0.01, 0.1)])
    cells = [(row, column) for row in range(size) for column in range(row + 1)]
    right = [rng.randrange(2) for _ in cells]

    def branches(state: int, action: int) -> list[Branch]:
        (row, column), onward = cells[state], action == right[state]
        paid = -0.01 / size * onward
        if row == size - 1:
            paid += (onward and column == row) + lure * (column == 0)
            return [Branch(1, 0, paid, True, noise * (column in (0, row)))]
        moves = {column + 1: 1 - slip, column: slip} if onward else {max(column - 1, 0): 1}
        return [Branch(p, cells.index((row + 1, to)), paid) for to, p in moves.items()]

    return Task(from_rule(branches, n_states=len(cells), n_actions=2, gamma=0.99), 50 * size**2)


def contexts(rng: Random) -> Task:
    """A bandit whose best arm depends on a random context."""
    count, arms, noise = rng.randint(3, 15), rng.randint(2, 6), coin_or_noise(rng)
    width = spread(rng, 0.1, 0.45)
    means = [[0.5 + rng.uniform(-width, width) for _ in range(arms)] for _ in range(count)]

    def branches(state: int, arm: int) -> list[Branch]:
        return payment(means[state][arm], noise, 1, 0, True)

    return Task(from_rule(branches, n_states=count, n_actions=arms, start=range(count)))


def layers(rng: Random) -> Task:
    """A random MDP of a fixed depth, in which every step pays with noise."""
    depth, width, actions = rng.randint(2, 8), rng.randint(2, 5), rng.randint(2, 3)
    noise, slip = coin_or_noise(rng), rng.uniform(0, 0.4)

    def branches(state: int, action: int) -> list[Branch]:
        mean, below = rng.uniform(0.1, 0.9), (state // width + 1) * width
        if below == depth * width:
            return payment(mean, noise, 1, 0, True)
        aim, other = rng.sample(range(below, below + width), 2)
        return payment(mean, noise, 1 - slip, aim, False) + payment(mean, noise, slip, other, False)

    size = {"n_states": depth * width, "n_actions": actions}
    return Task(from_rule(branches, **size, start=range(width), gamma=0.99))


def tree(rng: Random) -> Task:
    """A binary tree with slippery forks. One leaf pays 1, the others a little, all with noise."""
    depth, slip, noise = rng.randint(3, 6), rng.uniform(0, 0.15), spread(rng, 0.1, 0.7)
    forks, lure = 2**depth - 1, spread(rng, 0.05, 0.5)
    means = [lure * rng.random() for _ in range(forks + 1)]
    means[rng.randrange(forks + 1)] = 1

    def arrive(chance: float, node: int) -> Branch:
        if node < forks:
            return Branch(chance, node)
        return Branch(chance, 0, means[node - forks], True, noise)

    def branches(state: int, action: int) -> list[Branch]:
        return [arrive(1 - slip, 2 * state + 1 + action), arrive(slip, 2 * state + 2 - action)]

    return Task(from_rule(branches, n_states=forks, n_actions=2, gamma=0.99), 1500 * depth)


def braid(rng: Random) -> Task:
    """Each level has two live states and a dead one. A wrong key, or a slip, kills and pays a
    little. The last level pays with noise, and 1 more for the right key in a live state."""
    depth, keys = rng.randint(8, 20), rng.randint(2, 3)
    slip, noise, lure = rng.uniform(0, 1) / depth, spread(rng, 0.2, 1), spread(rng, 0.005, 0.1)
    code = [rng.randrange(keys) for _ in range(3 * depth)]

    def branches(state: int, action: int) -> list[Branch]:
        level, strand = divmod(state, 3)
        right, below = strand < 2 and action == code[state], 3 * level + 3
        if level == depth - 1:
            return [Branch(1, 0, right, True, noise)]
        if not right:
            return [Branch(1, below + 2, lure * (strand < 2))]
        return [Branch((1 - slip) / 2, below + k) for k in (0, 1)] + [Branch(slip, below + 2)]

    domain = from_rule(branches, n_states=3 * depth, n_actions=keys, start=[0, 1], gamma=0.99)
    return Task(domain, 500 * depth)


def corridor(rng: Random) -> Task:
    """The near end pays a little and the far end 1, both with noise, and lead back to the start."""
    length, slip, noise = rng.randint(8, 24), rng.uniform(0, 0.25), spread(rng, 0.1, 1)
    start = rng.randint(2, 3)
    ends = {0: rng.uniform(0.1, 0.5) * start / (length - start), length: 1}

    def arrive(chance: float, cell: int) -> Branch:
        if cell in ends:
            return Branch(chance, start - 1, ends[cell], False, noise)
        return Branch(chance, cell - 1)

    def branches(state: int, action: int) -> list[Branch]:
        return [arrive(1 - slip, state + 2 * action), arrive(slip, state + 2 - 2 * action)]

    size = {"n_states": length - 1, "n_actions": 2}
    return Task(from_rule(branches, **size, start=[start - 1], gamma=0.99))


def meadow(rng: Random) -> Task:
    """An endless slippery grid. The far corner pays 1, and three cells less. All pay with noise."""
    side, slip, noise = rng.randint(4, 7), rng.uniform(0, 0.3), spread(rng, 0.05, 0.7)
    pays = {cell: rng.uniform(0.05, 0.4) for cell in rng.sample(range(side * side - 1), 3)}
    pays[side * side - 1] = 1

    def branches(state: int, action: int) -> list[Branch]:
        moves = slipping(side, state, action, slip)
        return [Branch(chance, cell, pays.get(cell, 0), False, noise) for chance, cell in moves]

    return Task(from_rule(branches, n_states=side * side, n_actions=4))


def lake(rng: Random) -> Task:
    """A slippery grid whose holes end the episode. The far corner pays 1, and one hole a little."""
    side, slip, noise = rng.randint(4, 6), rng.uniform(0.05, 0.4), rng.choice([0, 0.3])
    inland = [cell for cell in range(side, side * side) if cell % side < side - 1]
    holes = rng.sample(inland, side - 1)
    ends = dict.fromkeys(holes, 0.0) | {holes[0]: spread(rng, 0.005, 0.05), side * side - 1: 1}

    def branches(state: int, action: int) -> list[Branch]:
        return [
            Branch(chance, 0, ends[cell], True, noise) if cell in ends else Branch(chance, cell)
            for chance, cell in slipping(side, state, action, slip)
        ]

    domain = from_rule(branches, n_states=side * side, n_actions=4, gamma=0.99, horizon=20 * side)
    return Task(domain, 300 * side**2, takes_offset=False)


def machine(rng: Random) -> Task:
    """Costs alone. Run a machine that wears and may break, service it, or replace it."""
    grades, wear, noise = rng.randint(5, 15), rng.uniform(0.2, 0.7), spread(rng, 0.02, 0.3)
    service, breakdown = rng.uniform(0.2, 0.6), spread(rng, 2, 10)

    def branches(state: int, action: int) -> list[Branch]:
        if action == 2:
            return [Branch(1, 0, -1, False, noise)]
        if action == 1:
            grade = {max(state - 2, 0): 0.7} | {state: 0.3 if state else 1}
            return [Branch(p, to, -service, False, noise) for to, p in grade.items()]
        age = state / grades
        risk, older = 0.2 * age**2, min(state + 1, grades - 1)
        running = [(1 - wear, state), (wear, older)]
        lasting = [Branch((1 - risk) * p, to, -0.3 * age, False, noise) for p, to in running]
        return [*lasting, Branch(risk, 0, -breakdown, False, noise)]

    return Task(from_rule(branches, n_states=grades, n_actions=3))


Family = Callable[[Random], Task]
DEVELOPMENT = bandit, garnet, chain, lock, doors, slippery_maze, costly_maze, sea
HELD_OUT = contexts, layers, tree, braid, corridor, meadow, lake, machine


def draw(family: Family, number: int) -> Task:
    """A task of the family. Every second one has an offset, of up to 3 either way, if it takes
    one. The rewards are then scaled by a factor from 0.001 to 1,000."""
    rng = Random(f"{family.__name__} {number}")
    task, scale, offset = family(rng), spread(rng, 1e-3, 1e3), rng.uniform(-3, 3)
    domain = task.domain
    reward = domain.reward + (offset if task.takes_offset and number % 2 else 0)
    std = None if domain.reward_std is None else scale * domain.reward_std
    return task._replace(domain=replace(domain, reward=scale * reward, reward_std=std))
