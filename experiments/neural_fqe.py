"""The error and time of the corrected return, beside d3rlpy's fitted Q evaluation.

    python -m experiments.neural_fqe          # about 2 minutes; needs d3rlpy

Both get the same logs as in `neural_coverage`, standardised states, and two hidden layers. d3rlpy's
settings are not its defaults, which need far more steps: see `STEPS` and the lines after it.
"""

import argparse
import importlib
import json
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import torch

import torchup as tu
from experiments import neural_worlds as worlds
from experiments.neural_coverage import STUDIES, TRAINING, WIDTHS, Study
from torchup import neural

STEPS, STEPS_A_TARGET = 2000, 20
SETTINGS = {"learning_rate": 3e-3, "batch_size": 256, "gamma": worlds.GAMMA}


def with_d3rlpy(study: Study, log: tu.Transitions, seed: int) -> worlds.Policy:
    """Its Q-function. It asks a policy for one action, so that action is drawn."""
    import d3rlpy

    d3rlpy.seed(seed)
    mean, spread = log.state.mean(0), log.state.std(0)
    last = torch.cat([log.episode.diff() != 0, torch.tensor([True])])
    columns = (log.state - mean) / spread, log.action, log.reward, log.terminated
    arrays = [each.float().numpy() for each in (*columns, last & ~log.terminated)]
    dataset = d3rlpy.dataset.MDPDataset(*arrays)

    def draw(states: torch.Tensor) -> torch.Tensor:
        return study.policy(states * spread + mean).multinomial(1)[:, 0]

    config = d3rlpy.ope.FQEConfig(
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
        target_update_interval=STEPS_A_TARGET,
        **SETTINGS,
    )
    policy = SimpleNamespace(impl=SimpleNamespace(predict_best_action=draw))
    fqe = d3rlpy.ope.DiscreteFQE(policy, config)
    fqe.build_with_dataset(dataset)
    for _ in range(STEPS):
        fqe.update(dataset.sample_transition_batch(config.batch_size))

    def q(states: torch.Tensor) -> torch.Tensor:
        given = ((states - mean) / spread).float().numpy()
        each = [torch.full((len(given),), action).numpy() for action in range(log.n_actions)]
        return torch.stack([torch.from_numpy(fqe.predict_value(given, a)) for a in each], 1)

    return q


def measured(study: Study, seed: int) -> dict[str, tuple[float, float]]:
    """The error and the seconds of each method on one log."""
    log, starts, found = study.log(seed), study.starts, {}

    def record(name: str, value: torch.Tensor, began: float) -> None:
        seconds = time.process_time() - began
        found[name] = float(value - study.truth.value), seconds

    began, network = time.process_time(), worlds.network(log, seed, *WIDTHS)
    fit = neural.evaluate(network, log, study.policy, gamma=worlds.GAMMA, training=TRAINING)
    record("torchup", fit.expected_return(starts).value, began)
    began = time.process_time()
    q = with_d3rlpy(study, log, seed)
    record("d3rlpy", (q(starts) * study.policy(starts)).sum(1).mean(), began)
    began = time.process_time()
    corrected = neural.correct(q, log, study.policy, gamma=worlds.GAMMA)
    record("d3rlpy's Q, corrected", corrected.expected_return(starts).value, began)
    return found


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=["Pendulum"], help="of neural_coverage")
    parser.add_argument("--logs", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/neural_fqe"))
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore", tu.TorchupWarning)
    importlib.import_module("d3rlpy")  # Not to be timed.
    results = {}
    for name in args.rows:
        rows = [measured(STUDIES[name], seed) for seed in range(args.logs)]
        for method in rows[0]:
            error, seconds = torch.tensor([row[method] for row in rows]).T
            row = {"error": float(error.square().mean().sqrt()), "seconds": float(seconds.median())}
            results[f"{name}, {method}"] = row
            print(f"{name}, {method}: {row}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
