"""torchup save"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from torchup.cli import output
from torchup.cli.options import Json, ModelFlags, fits_model
from torchup.cli.reading import LogSource, reads_log


@reads_log
@fits_model
def command(
    source: LogSource,
    out: Annotated[Path, typer.Option("--out", help="The model file, as in model.safetensors.")],
    flags: ModelFlags,
    json: Json = False,
) -> None:
    """Keep a log's statistics and estimator in a file that commands take in place of the log."""
    from torchup.io import check_output

    check_output(out, source.paths)
    store(source, flags, out, json)


def store(source: LogSource, flags: ModelFlags, path: Path, json: bool) -> None:
    """Save the model of all the source's files, and say what it holds."""
    from torchup.io.saved import contents_of, write_saved
    from torchup.io.summary import summarize

    model = flags.model(source)
    # Only what was chosen is kept, so that a later command still warns of dead ends.
    saved = dataclasses.replace(
        contents_of(model),
        dead_ends=flags.dead_ends or source.dead_ends,
        available=flags.available or source.available,
    )
    write_saved(path, saved)
    summary = summarize(saved.statistics)
    if json:
        output.print_json({"file": str(path)} | summary)
    else:
        output.say(
            f"Saved {summary['transitions']:,} transitions over {model.n_states:,} states and "
            f"{model.n_actions:,} actions to {path}."
        )
