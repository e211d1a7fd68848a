"""torchup check"""

import inspect
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import options, output
from torchup.cli.reading import LogSource, open_source

_DEFAULT_DOMAIN = "garnet:states=8,reward_noise=0.5"
_STEPS = 1000
_Subject = Annotated[
    list[str] | None,
    typer.Argument(metavar="[LOG... | DOMAIN]", help="A log, or a built-in domain (a garnet)."),
]


def _log_or_domain(log: list[str] | None, **flags: Any) -> LogSource | str:
    names = log or [_DEFAULT_DOMAIN]
    is_word = re.fullmatch(r"[\w-]{2,}(:.*)?", names[0])
    if len(names) == 1 and is_word and not Path(names[0]).exists():
        return names[0]
    return open_source(names, **flags)


_log, *_flags = inspect.signature(open_source).parameters.values()
vars(_log_or_domain)["__signature__"] = inspect.Signature(
    [_log.replace(annotation=_Subject, default=None), *_flags]
)


@options.flag_group("source", _log_or_domain)
@options.fits_model
def command(
    source: LogSource | str,
    flags: options.ModelFlags,
    gamma: Annotated[float, typer.Option(help="The discount, from 0 to 1.")] = 0.95,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Check the analytic formulas against autodiff. Exits with 1 if one fails."""
    from torchup.checks.measures import TOLERANCE

    if isinstance(source, str):
        log = tu.domains.sample(tu.domains.make(source), steps=_STEPS, seed=seed)
        model = tu.estimate(log, **flags.options())
    else:
        model = flags.model(source)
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
