"""torchup update"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from torchup.cli.commands.save import store
from torchup.cli.options import Json, ModelFlags, fits_model
from torchup.cli.reading import LogSource, reads_log
from torchup.errors import InputError
from torchup.io.files import check_output, expand


@reads_log
@fits_model
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The saved model to add to.")],
    source: LogSource,
    flags: ModelFlags,
    out: Annotated[Path | None, typer.Option(help="Write here, and leave MODEL as it is.")] = None,
    json: Json = False,
) -> None:
    """Add new logs to a saved model. A log that is added again counts twice, with a warning."""
    from torchup.io.container import is_container

    paths = expand([model, *source.paths])
    if not is_container(model):
        raise InputError(f"{model} is not a saved model. Name the model first, then the logs.")
    check_output(out, paths)
    store(dataclasses.replace(source, paths=paths), flags, out or model, json)
