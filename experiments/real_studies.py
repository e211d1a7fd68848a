"""torchup beside DoubleML, on two classic studies.

    pip install causaldata doubleml
    python -m experiments.real_studies     # about 4 minutes

The data are those of the package causaldata, by Nick Huntington-Klein (MIT licence). DoubleML has
no default learner, so it gets scikit-learn's boosting and forest with their own defaults.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import ensemble

import torchup as tu

STUDIES = {
    "nhefs_complete": (
        "sex race age education smokeintensity smokeyrs exercise active wt71",
        "qsmk",
        "wt82_71",
    ),
    "nsw_mixtape": ("age educ black hisp marr nodegree re74 re75", "treat", "re78"),
}
LEARNERS = {
    "boosting": (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
}


def load(name: str) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    import causaldata

    table, (features, action, reward) = getattr(causaldata, name).load_pandas().data, STUDIES[name]
    columns = {each: table[each].to_numpy().astype(float) for each in features.split()}
    return columns, table[action].to_numpy().astype(int), table[reward].to_numpy(float)


def ours(data: Any, seed: int, **options: Any) -> tu.Comparison:
    return tu.compare(
        tu.Transitions(*data), "always=1", "always=0", horizon=1, seed=seed, **options
    )


def double_ml(data: Any, seed: int, learner: str = "boosting", **options: Any) -> Any:
    import doubleml

    features, action, reward = data
    rows = doubleml.DoubleMLData.from_arrays(np.stack([*features.values()], 1), reward, action)
    np.random.seed(seed)
    return doubleml.DoubleMLIRM(rows, *(kind() for kind in LEARNERS[learner]), **options)


def over_seeds(name: str, run: Callable[[int], tuple[float, float]], seeds: int) -> None:
    run(0)
    start = time.process_time()
    gains, stds = np.array([run(seed) for seed in range(seeds)]).T
    seconds, std = (time.process_time() - start) / seeds, np.median(stds)
    cells = f"{np.median(gains):.4g} ± {std:.3g}", f"{np.ptp(gains) / std:.2f} σ"
    print(f"| {name} | {' | '.join(cells)} | {seconds:.2f} s |", flush=True)


def robustness(data: Any) -> None:
    """DoubleML takes torchup's own held-out predictions."""
    result = ours(data, 0)
    predictions = {
        "ml_g1": result.new.held_out.v[:, None],
        "ml_g0": result.old.held_out.v[:, None],
        "ml_m": result.new.task.logging.chances[:, 1:],
    }
    peer = double_ml(data, 0, normalize_ipw=True).fit(external_predictions={"d": predictions})
    found = peer.sensitivity_analysis(level=0.975).sensitivity_params
    own = result.robustness
    print(f"\nThe same predictions: {result.gain}; DoubleML {peer.coef[0]:.4g} ± {peer.se[0]:.2g}")
    print(f"Robustness value: {own.value:.1%}; DoubleML {found['rv'][0]:.1%}")
    print(f"That of the interval: {own.of_interval:.1%}; DoubleML {found['rva'][0]:.1%}\n")


def study(name: str, seeds: int) -> None:
    data = load(name)

    def torchup(**options: Any) -> Callable[[int], tuple[float, float]]:
        return lambda seed: tuple(map(float, ours(data, seed, **options).gain))

    def peer(learner: str) -> Callable[[int], tuple[float, float]]:
        def run(seed: int) -> tuple[float, float]:
            fitted = double_ml(data, seed, learner).fit()
            return fitted.coef[0], fitted.se[0]

        return run

    print(f"| {name} | Median gain | Range over seeds | CPU time |\n" + "|---" * 4 + "|")
    over_seeds("torchup, default", torchup(), 2 * seeds)
    for learner, (regressor, _) in LEARNERS.items():
        over_seeds(f"torchup, {learner}", torchup(learner=regressor(), folds=5), seeds)
        over_seeds(f"DoubleML, {learner}", peer(learner), seeds)
    robustness(data)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5, help="twice as many for the default")
    seeds = parser.parse_args(argv).seeds
    warnings.simplefilter("ignore")
    for name in STUDIES:
        study(name, seeds)


if __name__ == "__main__":
    main()
