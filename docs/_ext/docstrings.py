"""Turns the package's docstrings into the reStructuredText that autodoc expects.

Docstrings are plain text, in which (*batch, S) and |ξ| mean what they say. The only markup is
`code`, lists, sections such as "Args:", indented blocks and doctests.
"""

import re
from textwrap import dedent, indent
from typing import Any

from sphinx.application import Sphinx

SECTION = re.compile(r"[A-Z][a-z]+( [a-z]+)?:")
SECTIONS_OF_NAMES = ("Args:", "Attributes:", "Raises:")
ITEM = re.compile(r"^(-|\d+\.) ", re.MULTILINE)
# A block ends at an empty line, unless the next line is indented below a section's title.
BLOCK = re.compile(rf"^{SECTION.pattern}\n(?:\n*^ .*\n)+|(?:^.+\n)+", re.MULTILINE)


def inline(text: str) -> str:
    """Text on one line, with its `code` marked and all else escaped."""
    pieces = re.split(r"`([^`]*[^`\s][^`]*)`", " ".join(text.split()))
    pieces[::2] = [re.sub(r"([^\w\s]|_)", r"\\\1", prose) for prose in pieces[::2]]
    pieces[1::2] = [
        # A name becomes a link if it has an entry.
        rf"\ :py:obj:`{code}`\ " if code.isidentifier() else rf"\ ``{code.strip()}``\ "
        for code in pieces[1::2]
    ]
    return "".join(pieces).removeprefix("\\ ").removesuffix("\\ ")


def convert(docstring: str) -> str:
    return "\n\n".join(_block(found[0].rstrip()) for found in BLOCK.finditer(docstring + "\n"))


def _block(text: str) -> str:
    first, _, rest = text.partition("\n")
    if SECTION.fullmatch(first) and rest.startswith(" "):
        body = _entries(dedent(rest)) if first in SECTIONS_OF_NAMES else convert(dedent(rest))
        return f":{first}\n{indent(body, '   ')}"
    if text.lstrip().startswith(">>>"):
        return dedent(text)
    if text.startswith(" "):
        return f"::\n\n{indent(dedent(text), '   ')}"
    lead, *items = ITEM.split(text)
    marked = [f"{mark} {inline(item)}" for mark, item in zip(items[::2], items[1::2], strict=True)]
    return f"{inline(lead)}\n\n" + "\n".join(marked)


def _entries(text: str) -> str:
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", text))
    return "\n".join(f"- **{inline(names)}**: {inline(about)}" for names, _, about in entries)


def _on_docstring(
    app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    text = "\n".join(lines)
    # For a constant or a named tuple's field, the docstring is Python's and says nothing.
    borrowed = what == "data" or text.startswith("Alias for field number")
    lines[:] = [] if borrowed else [*convert(text).splitlines(), ""]


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", _on_docstring)
