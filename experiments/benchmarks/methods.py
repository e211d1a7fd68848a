"""The three methods at Trap's size, against plain NumPy DUIPI sweeps.

    python experiments/benchmarks/methods.py

Each gives Q and σQ of a fixed policy from an estimated model. The sweeps stop as soon as they are
within 1e-9 of the answer, which they are told in advance.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import torchup as tu

GAMMA, ALPHA, REWARD_MAX, ACCURACY = 0.95, 0.1, 10.0, 1e-9
Job = Callable[[], tuple[np.ndarray, np.ndarray]]


def numpy_sweeps(model: tu.Model, policy: np.ndarray, counts: np.ndarray, sweeps: int) -> Job:
    p, r = (tensor.numpy() for tensor in model.tensors())
    p_var = p * (1 - p) / ((counts + ALPHA).sum(-1, keepdims=True) + 1)
    reward, reward_var = (p * r).sum(-1), (p**2 * REWARD_MAX**2 * (counts == 0)).sum(-1)
    carry, policy_squared = GAMMA**2 * p**2, policy**2

    def job() -> tuple[np.ndarray, np.ndarray]:
        q = variance = np.zeros_like(policy)
        for _ in range(sweeps):
            v = GAMMA * (policy * q).sum(-1)
            local = ((r + v) ** 2 * p_var).sum(-1) + reward_var
            q, variance = reward + p @ v, carry @ (policy_squared * variance).sum(-1) + local
        return q, np.sqrt(variance)

    return job


def error(job: Job, reference: Job) -> float:
    pairs = zip(job(), reference(), strict=True)
    return max(float(np.abs(found - true).max() / np.abs(true).max()) for found, true in pairs)


def median_seconds(job: Job, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two states, timed once")
    quick = parser.parse_args(argv).quick
    log = tu.domains.sample(tu.domains.make("two-state" if quick else "trap"), steps=5000, seed=0)
    model = tu.estimate(log, tu.Dirichlet(ALPHA, REWARD_MAX, deterministic_rewards=True))
    policy = tu.solve(model, gamma=GAMMA).policy
    counts = np.zeros((model.n_states, model.n_actions, model.n_states))
    np.add.at(counts, (log.state, log.action, log.next_state), 1)

    def method(name: str) -> Job:
        def job() -> tuple[np.ndarray, np.ndarray]:
            solution = tu.evaluate(model, policy, gamma=GAMMA, method=name)
            return solution.q.numpy(), solution.q_std.numpy()

        return job

    jobs = {name: method(name) for name in ("full", "duipi", "autodiff")}
    for sweeps in range(10, 1000, 10):
        plain = numpy_sweeps(model, policy.numpy(), counts, sweeps)
        if error(plain, jobs["duipi"]) <= ACCURACY:
            break
    if max(error(plain, jobs["duipi"]), error(jobs["autodiff"], jobs["full"])) > ACCURACY:
        raise SystemExit("The answers disagree.")
    jobs[f"NumPy DUIPI, {sweeps} sweeps"] = plain
    seconds = {
        name: median_seconds(job, 1 if quick else 3 if name == "autodiff" else 201)
        for name, job in jobs.items()
    }
    print("| Method | Time | Against `full` |\n|---|---|---|")
    for name, each in seconds.items():
        print(f"| {name} | {1000 * each:,.2f} ms | {each / seconds['full']:,.1f} |")
    return seconds


if __name__ == "__main__":
    main()
