"""Safe policy improvement on wet-chicken-2d: the true value of the policy learned from a log.

    python experiments/safe_improvement.py     # about 5 minutes

A cell is the mean over logs, and the mean of the worst 5%. All methods see the same logs. The
peers are written here from their definitions: reward-adjusted MDP (Petrik, Ghavamzadeh and Chow,
2016) and Lower-SPIBB (Laroche, Trichelair and Tachet des Combes, 2019), which is also given the
true logging policy.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import torchup as tu
from torchup import domains

KAPPA, TRUSTED_ABOVE = 2.0, 7
ITERATIONS = 30
# A batch iterates until its slowest member is done.
BATCH = 100


def plain_estimate(data: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """n, P and the mean reward. A pair never seen leads nowhere and pays nothing."""
    counts, reward, _ = data
    n = counts.sum(-1).double()
    p = counts / n.clamp(min=1)[..., None]
    return n, p, (p * reward).sum(-1)


def iterate(p: Tensor, r: Tensor, gamma: float, improve: Callable[[Tensor], Tensor]) -> Tensor:
    policy, identity = improve(r), torch.eye(p.shape[-1], dtype=p.dtype)
    for _ in range(ITERATIONS):
        moves = (policy[..., None, :] @ p).squeeze(-2)
        v = torch.linalg.solve(identity - gamma * moves, (policy * r).sum(-1, keepdim=True))
        policy = improve(r + gamma * (p @ v[:, None]).squeeze(-1))
    return policy


def ramdp(data: tuple[Tensor, ...], domain: domains.Domain) -> Tensor:
    n, p, r = plain_estimate(data)
    one_hot = torch.eye(domain.n_actions, dtype=p.dtype)
    return iterate(p, r - KAPPA / (n + 1e-5).sqrt(), domain.gamma, lambda q: one_hot[q.argmax(-1)])


def lower_spibb(data: tuple[Tensor, ...], domain: domains.Domain) -> Tensor:
    """Fill the best actions first; a rarely seen one gets at most its logging probability."""
    n, p, r = plain_estimate(data)
    room = torch.where(n > TRUSTED_ABOVE, 1.0, domain.logging_policy)

    def improve(q: Tensor) -> Tensor:
        order = q.argsort(-1, descending=True)
        filled = room.gather(-1, order).cumsum(-1).clamp(max=1)
        return torch.empty_like(q).scatter(-1, order, filled.diff(prepend=0 * filled[..., :1]))

    return iterate(p, r, domain.gamma, improve)


def solver(**options: object) -> Callable[[tuple[Tensor, ...], domains.Domain], Tensor]:
    def learn(data: tuple[Tensor, ...], domain: domains.Domain) -> Tensor:
        parts = zip(*(column.split(BATCH) for column in data), strict=True)
        models = (tu.estimate_from_counts(*part, start=domain.start) for part in parts)
        return torch.cat([tu.solve(each, gamma=domain.gamma, **options).policy for each in models])

    return learn


METHODS = {
    "safe, ξ = 1": solver(xi=1, scheme="safe"),
    "J − 5σJ": solver(xi=5),
    "ξ = 0": solver(),
    "RaMDP": ramdp,
    "Lower-SPIBB": lower_spibb,
}


def main(argv: list[str] | None = None) -> dict[int, dict[str, dict[str, float]]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=2000)
    parser.add_argument("--steps", type=int, nargs="+", default=[500, 1000, 5000, 10_000])
    parser.add_argument("--seed", type=int, default=7_300_000)
    parser.add_argument("--out", type=Path, default=Path("runs/safe_improvement"))
    parser.add_argument("--quick", action="store_true", help="40 logs of 1,000 steps")
    args = parser.parse_args(argv)

    domain = domains.make("wet-chicken-2d")
    logs, sizes = (40, (1000,)) if args.quick else (args.logs, args.steps)
    results: dict[int, dict[str, dict[str, float]]] = {}
    print("| Steps | " + " | ".join(METHODS) + " |\n" + "|---" * (len(METHODS) + 1) + "|")
    for steps in sizes:
        data = domains.sample_counts(domain, logs=logs, steps=steps, seed=args.seed + steps)
        row = results[steps] = {}
        for name, learn in METHODS.items():
            true = tu.evaluate(domain.model(), learn(data, domain), gamma=domain.gamma)
            values = tu.score(true, "return").sort().values
            row[name] = {
                "mean": float(values.mean()),
                "sem": float(values.std() / logs**0.5),
                "worst": float(values[: max(logs // 20, 1)].mean()),
            }
        cells = (f"{cell['mean']:.2f} / {cell['worst']:.2f}" for cell in row.values())
        print(f"| {steps:,} | " + " | ".join(cells) + " |", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
