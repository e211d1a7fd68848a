"""A domain's name in place of a log."""

import difflib
import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import torchup as tu
from torchup.cli.reading import LogSource, open_source
from torchup.errors import InputError
from torchup.io.files import expand

# What a file's name has, and a domain's has not before its options.
_LIKE_A_FILE = re.compile(r"[^:]*[./\\*]")


@dataclass(frozen=True, kw_only=True)
class DomainSource(LogSource):
    """A built-in domain, or a Gymnasium environment with a table. It has no files."""

    spelling: str
    domain: "tu.domains.Domain"

    def log(self) -> None:
        return None

    def model(self, **where: Any) -> "tu.Model":
        from torchup.data.labels import Labels

        model = self.domain.model(**where)
        return replace(model, actions=Labels(model.actions, names=self.domain.action_names))


@functools.wraps(open_source)
def open_log_or_domain(log: list[str], **flags: Any) -> LogSource:
    """A file of that name goes first."""
    try:
        expand(log)
    except InputError as missing:
        if len(log) > 1 or _LIKE_A_FILE.match(log[0]):
            raise
        return _open_domain(log[0], flags, missing)
    return open_source(log, **flags)


def _open_domain(spelling: str, flags: dict[str, Any], missing: InputError) -> DomainSource:
    try:
        domain = tu.domains.make(spelling)
    except InputError as error:
        meant = difflib.get_close_matches(spelling.partition(":")[0], tu.domains.NAMES)
        if meant or re.search(r"-v\d", spelling):
            raise InputError(f"{missing} {error}") from error
        raise missing from None
    if isinstance(domain, tu.domains.HiddenWorld):
        raise InputError(f"{spelling} has no model. Make a log of it with torchup sample.")
    if given := [name for name, value in flags.items() if value]:
        flag = given[0].replace("_", "-")
        raise InputError(f"{spelling} is a domain, so it has no log to read with --{flag}.")
    return DomainSource([], open_source([]).options, spelling=spelling, domain=domain)
