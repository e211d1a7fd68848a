"""How often the intervals of `compare` hold on designs with one or two decisions.

python -m experiments.few_decisions                        # about an hour
python -m experiments.few_decisions two-stage --logs 50
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import torchup as tu
from experiments import designs
from experiments.designs import Drawn


def complete_rows(random: np.random.Generator) -> Drawn:
    """What dropping the rows without an outcome gives."""
    drawn = designs.dropout(random)
    log = drawn.log[~drawn.log.unseen]
    return drawn._replace(log=log.with_fields(unseen=None, propensity=None))


DESIGNS: dict[str, Callable[[np.random.Generator], Drawn]] = {
    "covariate-effect": designs.covariate_effect,
    "many-categories": designs.many_categories,
    "two-stage": designs.two_stage,
    "shop": designs.shop,
    "three-arms": designs.three_arms,
    "kang-schafer": designs.kang_schafer,
    "hainmueller": designs.hainmueller,
    "clinic": designs.clinic,
    "survey": designs.survey,
    "dropout": designs.dropout,
    "dropout-dropped": complete_rows,
    **{
        f"small-arm-{form.replace(' ', '-')}": partial(designs.small_arm, form=form)
        for form in ("conversions", "revenue", "one region", "two regions")
    },
}


def study(name: str, logs: int, seed: int) -> dict[str, float]:
    errors, gains, verdicts, missed = [], [], [], []
    for number in range(logs):
        drawn = DESIGNS[name](np.random.default_rng([seed, number]))
        result = tu.compare(drawn.log, **drawn.asking, seed=number)
        errors.append(
            [float(end) - drawn.truth for end in (result.gain.value, *result.gain.interval())]
        )
        gains.append(float(result.gain.std))
        verdicts.append(result.verdict)
        missed.append(float(result.new_return.value) - drawn.earns)
    error, low, high = np.array(errors).T
    return {
        "truth": drawn.truth,
        "bias": error.mean(),
        "error": np.sqrt(np.mean(error**2)),
        "std": np.median(gains),
        "return error": np.sqrt(np.mean(np.square(missed))),
        "holds": np.mean((low <= 0) & (high >= 0)),
        "better": verdicts.count("better") / logs,
        "worse": verdicts.count("worse") / logs,
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=8_300_000)
    parser.add_argument("--out", type=Path, default=Path("runs/few-decisions"))
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Design | Gain | Bias | Error | σ | Return's error | Holds | better | worse |\n"
        + "|---" * 9
        + "|"
    )
    results = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        for name in args.names or DESIGNS:
            row = results[name] = study(name, args.logs, args.seed)
            figures = (
                f"{row[each]:.3g}" for each in ("truth", "bias", "error", "std", "return error")
            )
            shares = (f"{row[each]:.1%}" for each in ("holds", "better", "worse"))
            print(f"| {name} | {' | '.join([*figures, *shares])} |", flush=True)
            (args.out / f"{name}.json").write_text(json.dumps(row))
    return results


if __name__ == "__main__":
    main()
