"""torchup sample"""

from pathlib import Path
from typing import Annotated

import typer

import torchup as tu
from torchup.cli.options import Json, Seed
from torchup.cli.output import print_json, say
from torchup.errors import InputError

_DEFAULT_STEPS = 10_000


def command(
    domain: Annotated[
        str,
        typer.Argument(
            metavar="DOMAIN",
            help="Such as river-swim, wet-chicken-2d, garnet:states=50 or FrozenLake-v1.",
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", help="The log to write: .csv, .csv.gz or .parquet.")
    ],
    steps: Annotated[
        int | None,
        typer.Option("--steps", help=f"How many transitions; {_DEFAULT_STEPS:,} by default."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option("--episodes", help="How many whole episodes, in place of steps.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option("--horizon", help="Cut episodes off after so many steps.")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            metavar="FILE|uniform",
            help="By default the domain's logging policy, or uniform if it has none.",
        ),
    ] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write a log of transitions from a built-in domain."""
    from torchup.io import check_output

    policy_files = [] if policy in (None, "uniform") else [str(policy)]
    check_output(out, policy_files)
    if steps is not None and episodes is not None:
        raise InputError("Give either --steps or --episodes.")
    world = tu.domains.make(domain)
    if steps is None and episodes is None and not isinstance(world, tu.domains.HiddenWorld):
        steps = _DEFAULT_STEPS
    log = tu.domains.sample(
        world,
        steps=steps,
        episodes=episodes,
        horizon=horizon,
        policy=tu.read_policy(policy_files[0]) if policy_files else policy,
        seed=seed,
    )
    tu.write_log(out, log)
    runs = int(log.first.sum())
    if json:
        print_json({"transitions": len(log), "episodes": runs, "gamma": world.gamma})
    else:
        parts = "one run" if runs == 1 else f"{runs:,} episodes"
        say(f"Wrote {len(log):,} transitions of {world.name}, in {parts}, to {out}.")
        say(f"The domain's usual discount is --gamma {world.gamma:g}.")
