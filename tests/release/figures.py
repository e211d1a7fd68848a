"""Figures of tables. Run on a release, it writes that release's record:

python tests/release/figures.py > tests/release/figures-VERSION.json
"""

import json

import torchup as tu


def figures():
    found = {}
    for name, steps in (("river-swim", 2000), ("wet-chicken-2d", 5000), ("trap", 3000)):
        log = tu.domains.sample(tu.domains.make(name), steps=steps, seed=0)
        for kind, estimator in (("default", None), ("papers", tu.Dirichlet(0.01))):
            model = tu.estimate(log, estimator)
            solutions = {
                "logged": tu.evaluate(model, "logged", gamma=0.9),
                "best": tu.solve(model, gamma=0.9),
                "duipi": tu.evaluate(model, "logged", gamma=0.9, method="duipi"),
                "horizon": tu.solve(model, horizon=5),
            }
            for label, each in solutions.items():
                sums = each.q.nan_to_num(neginf=0).sum(), each.q_std.sum()
                found[f"{name}, {kind}, {label}"] = [*map(float, (*each.expected_return(), *sums))]
            gain = tu.compare(model, solutions["best"].policy, "logged", gamma=0.9, start=0).gain
            found[f"{name}, {kind}, gain"] = [*map(float, gain)]
    return found


if __name__ == "__main__":
    print(json.dumps(figures(), indent=1))
