"""The cost of online trials, beside a plain NumPy version and a numba-compiled scalar loop.

    python experiments/benchmarks/online.py     # about 3 minutes

All three run DUIPI-QM with the paper's parameters and 10 sweeps after every step. The peers run
one trial at a time, on one thread, and refit only the row that an observation changes. Before
anything is timed, they replay one of torchup's trials and must arrive at its Q and σQ.
"""

import argparse
import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

import torchup as tu
from torchup import domains

GAMMA, XI, SWEEPS = 0.95, -0.049, 10
ALPHA = {"river-swim": 0.3, "trap": 0.1}
NO_SCRIPT = np.zeros((0, 4))


def numpy_trial(world: tuple, alpha: float, steps: int, seed: int, script: np.ndarray) -> tuple:
    """Total reward, Q and σQ². A script's rows replace the state, action, next state and reward."""
    cumulative, successor, paid, start, largest = world
    n_states, n_actions, _ = successor.shape
    rng, every = np.random.default_rng(seed), np.arange(n_states)
    count, r = np.zeros((2, n_states, n_actions, n_states))
    p = np.full_like(count, 1 / n_states)
    p_var, p_squared = p * (1 - p) / (alpha * n_states + 1), p * p
    noise = p_squared.sum(-1) * largest**2
    q, var = np.zeros((2, n_states, n_actions))
    s, total = rng.choice(n_states, p=start), 0.0
    for step in range(steps):
        best = np.flatnonzero(q[s] == q[s].max())
        a = best[int(rng.random() * len(best))]
        branch = cumulative[s, a].searchsorted(rng.random())
        following, reward = successor[s, a, branch], paid[s, a, branch]
        if len(script):
            (s, a, following), reward = script[step, :3].astype(int), script[step, 3]
        total += reward
        count[s, a, following] += 1
        r[s, a, following] = reward
        mass = count[s, a].sum() + alpha * n_states
        row = p[s, a] = (count[s, a] + alpha) / mass
        p_var[s, a], p_squared[s, a] = row * (1 - row) / (mass + 1), row * row
        noise[s, a] = p_squared[s, a] @ (count[s, a] == 0) * largest**2
        for _ in range(SWEEPS):
            policy = q.argmax(1)
            g = r + GAMMA * q[every, policy]
            var = p_squared @ (GAMMA**2 * var[every, policy]) + (g * g * p_var).sum(-1) + noise
            q = (p * g).sum(-1) - XI * np.sqrt(var)
        s = following
    return total, q, var


@numba.njit(fastmath=True, error_model="numpy")
def numba_trial(world: tuple, alpha: float, steps: int, seed: int, script: np.ndarray) -> tuple:
    """The same, as scalar loops."""
    cumulative, successor, paid, start, largest = world
    n_states, n_actions, _ = successor.shape
    np.random.seed(seed)
    shape = n_states, n_actions, n_states
    count, r, p = np.zeros(shape), np.zeros(shape), np.full(shape, 1 / n_states)
    p_var = p * (1 - p) / (alpha * n_states + 1)
    noise = np.full(shape[:2], largest**2 / n_states)
    q, var, v, v_var = np.zeros(shape[:2]), np.zeros(shape[:2]), start * 0, start * 0
    s, total = np.searchsorted(np.cumsum(start), np.random.random()), 0.0
    for step in range(steps):
        a, ties = 0, 1
        for b in range(1, n_actions):
            ties = ties + 1 if q[s, b] == q[s, a] else 1 if q[s, b] > q[s, a] else ties
            if q[s, b] > q[s, a] or (q[s, b] == q[s, a] and np.random.random() * ties < 1):
                a = b
        branch, draw = 0, np.random.random()
        while draw > cumulative[s, a, branch]:
            branch += 1
        following, reward = successor[s, a, branch], paid[s, a, branch]
        if len(script):
            s, a, following = int(script[step, 0]), int(script[step, 1]), int(script[step, 2])
            reward = script[step, 3]
        total += reward
        count[s, a, following] += 1
        r[s, a, following], noise[s, a], mass = reward, 0.0, alpha * n_states
        for j in range(n_states):
            mass += count[s, a, j]
        for j in range(n_states):
            p[s, a, j] = (count[s, a, j] + alpha) / mass
            p_var[s, a, j] = p[s, a, j] * (1 - p[s, a, j]) / (mass + 1)
            noise[s, a] += (p[s, a, j] * largest) ** 2 * (count[s, a, j] == 0)
        for _ in range(SWEEPS):
            for i in range(n_states):
                best = 0
                for b in range(1, n_actions):
                    best = b if q[i, b] > q[i, best] else best
                v[i], v_var[i] = GAMMA * q[i, best], GAMMA**2 * var[i, best]
            for i in range(n_states):
                for b in range(n_actions):
                    mean, spread = 0.0, noise[i, b]
                    for j in range(n_states):
                        g = r[i, b, j] + v[j]
                        mean += p[i, b, j] * g
                        spread += p[i, b, j] ** 2 * v_var[j] + g * g * p_var[i, b, j]
                    q[i, b], var[i, b] = mean - XI * np.sqrt(spread), spread
        s = following
    return total, q, var


def world_of(name: str) -> tuple:
    domain = domains.make(name)
    cumulative = domain.probability.cumsum(-1)
    tables = cumulative / cumulative[..., -1:], domain.successor, domain.reward, domain.start
    return (*(table.numpy() for table in tables), max(map(abs, domain.reward_bounds)))


def explore(name: str, agent: str = "duipi-qm", **options: Any) -> tu.online.Run:
    return tu.explore(name, agent, **{"xi": XI, "alpha": ALPHA[name]} | options)


def check_agreement(name: str, steps: int) -> None:
    run = explore(name, steps=steps)
    log = run.transitions()
    script = torch.stack([log.state, log.action, log.next_state, log.reward], 1).numpy()
    for peer in (numpy_trial, numba_trial):
        _, q, var = peer(world_of(name), ALPHA[name], steps, 0, script)
        np.testing.assert_allclose(q, run.agent.q[0], rtol=1e-8)
        np.testing.assert_allclose(var**0.5, run.agent.q_std[0], rtol=1e-8)


def on_one_thread(work: Callable[[], Any]) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        work()
    finally:
        torch.set_num_threads(threads)


def measure(name: str, steps: int, batch: int, repeats: int, logdir: str) -> dict[str, float]:
    """Median microseconds a trial and step. The cases take turns, so drift hits them alike."""
    world, alpha, few, short = world_of(name), ALPHA[name], max(batch // 20, 1), steps // 10

    def case(trials: int, length: int = steps, **options: Any) -> tuple[int, Callable[[], Any]]:
        return trials * length, lambda: explore(name, steps=length, trials=trials, **options)

    # The dense cases cost the same in every step, so they take fewer. torchup's compiled steps
    # grow dearer as outcomes are seen, so they always take all.
    cases = {
        "numpy": (short, lambda: numpy_trial(world, alpha, short, 0, NO_SCRIPT)),
        "numba": (
            few * steps,
            lambda: [numba_trial(world, alpha, steps, k, NO_SCRIPT) for k in range(few)],
        ),
        "batch": case(batch),
        "one thread": (few * steps, lambda: on_one_thread(case(few)[1])),
        "batch, plain torch": case(batch, max(steps // 200, 1), compiled=False),
        "single": case(1),
        "single, logged": case(1, logdir=logdir),
        "single, plain torch": case(1, short // 5, compiled=False),
        **{agent: case(2 * few, agent=agent, xi=-0.5) for agent in ("duipi", "full")},
    }
    for agent in ("duipi", "full"):
        explore(name, agent, steps=1, logdir=logdir)
    times: dict[str, list[float]] = {label: [] for label in cases}
    for _ in range(repeats):
        for label, (size, work) in cases.items():
            began = time.perf_counter()
            work()
            times[label].append(1e6 * (time.perf_counter() - began) / size)
    return {label: statistics.median(values) for label, values in times.items()}


def logging_ratios(steps: int, batch: int, pairs: int) -> dict[str, float]:
    """A logged run's time over an unlogged one's, on RiverSwim, whose steps are the cheapest.

    The difference is smaller than a shared machine's noise, so it takes many pairs of runs.
    """

    def seconds(logdir: str | None, length: int = steps) -> np.ndarray:
        began = time.perf_counter(), time.process_time()
        explore("river-swim", steps=length, trials=batch, logdir=logdir)
        return np.subtract((time.perf_counter(), time.process_time()), began)

    with tempfile.TemporaryDirectory() as logdir:
        seconds(logdir, 1)
        ratios = np.array([seconds(logdir) / seconds(None) for _ in range(pairs)])
    for clock, values in zip(("wall", "CPU"), ratios.T, strict=True):
        span = f"{values.min():.3f} to {values.max():.3f}"
        print(f"logged ÷ unlogged, {clock} time = {np.median(values):.3f} ({span})")
    return dict(zip(("wall", "cpu"), np.median(ratios, 0).tolist(), strict=True))


def pictures_ratio(steps: int) -> float:
    """The CPU time of a logged run's four last pictures in Matplotlib, over that of the run."""
    with tempfile.TemporaryDirectory() as logdir:
        tu.explore("river-swim", steps=1, logdir=logdir)
        began = time.process_time()
        agent = tu.explore("river-swim", steps=steps, logdir=logdir).agent
        ended = time.process_time()
    maps = [tu.figures.heat_map(table[0]) for table in (agent.q, agent.q_std, agent.visits)]
    for figure in (*maps, tu.figures.q_bands(agent.q[0], agent.q_std[0])):
        figure.savefig(io.BytesIO(), format="png", dpi=50)
    ratio = (time.process_time() - ended) / (ended - began)
    print(f"Matplotlib's pictures ÷ a logged run of one trial = {ratio:.3g}")
    return ratio


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--domains", nargs="+", choices=list(ALPHA), default=list(ALPHA))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--quick", action="store_true", help="a few short trials")
    args = parser.parse_args(argv)
    steps, batch, repeats = (50, 4, 1) if args.quick else (5000, 1000, args.repeats)

    results = {}
    for name in args.domains:
        check_agreement(name, steps // 5)
        with tempfile.TemporaryDirectory() as logdir:
            cost = results[name] = measure(name, steps, batch, repeats, logdir)
        print(f"\n{name}: µs a trial and step; batch {batch:,}, {torch.get_num_threads()} threads")
        for case, microseconds in cost.items():
            print(f"  {case:22}{microseconds:10.3f}")
        for case, baseline in (
            ("batch", "numpy"),
            ("batch", "numba"),
            ("one thread", "numba"),
            ("single", "numpy"),
            ("full", "duipi"),
        ):
            print(f"  {case} ÷ {baseline} = {cost[case] / cost[baseline]:.3g}", flush=True)
    results["logging"] = logging_ratios(steps, batch, 1 if args.quick else 3 * repeats)
    results["logging"]["matplotlib"] = pictures_ratio(steps)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "online.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
