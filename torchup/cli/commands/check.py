"""torchup check"""

import functools
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import options, output
from torchup.cli.reading import open_source

_DEFAULT_DOMAIN = "garnet:states=8,reward_noise=0.5"
_STEPS = 1000


@functools.wraps(open_source)
def _reading_flags(**flags: Any) -> dict[str, Any]:
    """They are kept as they are, as there may be no log to open."""
    return flags


@options.flag_group("reading", _reading_flags, without=["log"])
@options.fits_model
def command(
    reading: dict[str, Any],
    flags: options.ModelFlags,
    log: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LOG... | DOMAIN]", help="A log, or a built-in domain (a garnet)."),
    ] = None,
    gamma: Annotated[float, typer.Option(help="The discount, from 0 to 1.")] = 0.95,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Check the analytic formulas against autodiff. Exits with 1 if one fails."""
    from torchup.checks.measures import TOLERANCE

    first, *others = log or [_DEFAULT_DOMAIN]
    if re.fullmatch(r"[\w-]{2,}(:.*)?", first) and not others and not Path(first).exists():
        sampled = tu.domains.sample(tu.domains.make(first), steps=_STEPS, seed=seed)
        model = tu.estimate(sampled, **flags.options())
    else:
        model = flags.model(open_source([first, *others], **reading))
    result = tu.check(model, gamma=gamma, seed=seed)
    if json:
        identities = [vars(each) | {"passed": each.passed} for each in result.identities]
        output.print_json(
            {"passed": result.passed, "states": result.n_states, "identities": identities}
        )
    else:
        rows = [
            (each.description, f"{each.error:.1e}", "ok" if each.passed else "FAILED")
            for each in result.identities
        ]
        output.print_table(("identity", "largest relative error", ""), rows)
        part = "all" if result.n_states == model.n_states else f"the {result.n_states} busiest of"
        output.say(f"\nChecked in float64 to {TOLERANCE:g}, on {part} {model.n_states:,} states.")
        if not any(each.name == "peer" for each in result.identities):
            output.say("pip install uncertainties adds a check against that package.")
    raise typer.Exit(0 if result.passed else 1)
