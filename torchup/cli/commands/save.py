"""torchup save"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from torchup.cli import output
from torchup.cli.options import Json, ModelFlags, fits_model
from torchup.cli.reading import LogSource, reads_log
from torchup.io.files import check_output, digest, locked


@reads_log
@fits_model
def command(
    source: LogSource,
    out: Annotated[Path, typer.Option(help="The model file, as in model.safetensors.")],
    flags: ModelFlags,
    json: Json = False,
) -> None:
    """Keep a log's statistics and estimator in a file that commands take in place of the log."""
    check_output(out, source.paths)
    store(source, flags, out, json)


def store(source: LogSource, flags: ModelFlags, path: Path, json: bool) -> None:
    """Save the model of all the source's files, and say what it holds.

    Whatever can fail comes before the file is replaced, so exit status 0 means that it was.
    """
    from torchup.io.saved import contents_of, write_saved
    from torchup.io.summary import summarize

    with locked(path):
        model = flags.model(source)
        # Only what was chosen is kept, so that a later command still warns of dead ends.
        saved = dataclasses.replace(
            contents_of(model),
            dead_ends=flags.dead_ends or source.dead_ends,
            available=flags.available or source.available,
            digests=_digests(source.paths),
        )
        summary = summarize(saved.statistics)
        write_saved(path, saved)
    with output.ignoring_failure():
        if json:
            output.print_json({"file": str(path)} | summary)
        else:
            output.say(
                f"Saved {summary['transitions']:,} transitions over {model.n_states:,} states and "
                f"{model.n_actions:,} actions to {path}."
            )


def _digests(paths: list[Path]) -> tuple[str, ...]:
    """Those of the logs, and of the logs in saved models. A repeat gets a warning."""
    from torchup.io.container import is_container
    from torchup.io.saved import read_saved

    known: dict[str, Path] = {}
    for path in paths:
        own = (
            read_saved(path).digests if is_container(path) else tuple(filter(None, [digest(path)]))
        )
        if earlier := next((known[each] for each in own if each in known), None):
            output.warn(f"{earlier} already holds rows of {path}, so they now count twice.")
        known |= dict.fromkeys(own, path)
    return tuple(known)
