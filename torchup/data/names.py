"""Columns' names: how they are quoted, and which one a typed name means."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from torchup.errors import InputError, first_few

BACKTICKS = r"`((?:[^`]|``)+)`"


@lru_cache(2**14)
def simplify(name: str) -> str:
    """A column name without letter case, spaces or punctuation; s' is sprime."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", re.sub(r"(?<=\w)['′’]\s*$", "prime", plain))


def quoted(name: str) -> str:
    """A column's name as a formula takes it: in backticks, unless it is a plain word.

    >>> quoted("age"), quoted("CD4%")
    ('age', '`CD4%`')
    """
    is_word = name.isidentifier() and not keyword.iskeyword(name)
    if is_word and unicodedata.is_normalized("NFKC", name):
        return name
    return "`" + name.replace("`", "``") + "`"


def unquoted(text: str) -> str:
    """The name in backticks, or any other text as it is."""
    match = re.fullmatch(BACKTICKS, text.strip())
    return match[1].replace("``", "`") if match else text


def match_names(typed: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """{typed name: the known one that it means}, for those that mean one.

    An exact name wins. Else letter case, spaces and punctuation do not count, but a sign that was
    typed does: `cost` finds `Cost ($)`, and `CD4%` never finds `CD4`.
    """
    found: dict[str, str] = {}
    for name in typed:
        alike = [name] if name in known else [k for k in known if _may_mean(name, k)]
        alike = [k for k in alike if _signs(k) == _signs(name)] or alike
        if len(alike) > 1:
            raise InputError(f"{name!r} could be any of {first_few(alike)}. Write it exactly.")
        for other in (n for n in found if [found[n]] == alike and _signs(n) != _signs(name)):
            raise InputError(f"{other!r} and {name!r} would both be the column {alike[0]!r}.")
        found |= dict.fromkeys([name], alike[0]) if alike else {}
    return found


def _may_mean(typed: str, name: str) -> bool:
    return simplify(typed) == simplify(name) and _signs(typed) <= _signs(name)


def _signs(name: str) -> set[str]:
    return set(re.findall(r"[^\w\s.,:;/'′’\"()\[\]-]|-$", name.strip()))
