"""The site's extensions, on a made-up package. `make docs` builds the real site."""

import html
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXTENSIONS = Path(__file__).parents[1] / "docs/_ext"
FILES = {
    "conf.py": f"""
import sys
sys.path[:0] = [".", {str(EXTENSIONS)!r}]
extensions = ["docstrings", "public_names"]
public_package = "shop"
smartquotes = False
""",
    "index.rst": "Shop\n====\n\n.. public-names:: shop\n",
    "shop/__init__.py": '''
from shop import annex
__all__ = ["Base", "Kind", "Alias", "LIMIT", "annex", "bare", "sell"]
LIMIT = 3

def sell():
    """Sells (*batch, S) at |ξ| < 1, as name_ and `Kind`s with `a*b`.

    Args:
        new, old: two of
            them: both.

    The steps are:
    - one *star
    - two

        S F .
        . . T

    >>> sell()
    """

def bare():
    pass

class Base:
    """A public base."""
    def shown_once(self): ...
    def internal(self):
        "The engine's own."

class _Hidden(Base):
    def from_a_private_base(self): ...

class Kind(_Hidden):
    """A kind."""

Alias = Kind
''',
    "shop/annex.py": '__all__ = ["pageless"]\npageless = 1\n',
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The text of the built page, and the build's warnings."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "shop").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    command = [sys.executable, "-m", "sphinx", "--quiet", "--no-color", ".", "out"]
    build = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    page = (folder / "out/index.html").read_text(encoding="utf-8")
    return html.unescape(re.sub(r"<[^>]+>", "", page)), build.stderr.splitlines()


def test_a_name_without_an_entry_or_a_docstring_is_the_only_warning(site):
    assert site[1] == [
        "WARNING: The public name shop.bare has no docstring.",
        "WARNING: The public name shop.annex.pageless has no entry in the API reference.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Sells (*batch, S) at |ξ| < 1, as name_ and Kinds with a*b.",
        "new, old: two of them: both.",
        "one *star\ntwo",
        "S F .\n. . T",
        ">>> sell()",
        "LIMIT = 3",
        "The same as shop.Kind.",
    ],
)
def test_a_docstring_reads_as_it_was_written(site, text):
    assert text in site[0]


def test_a_method_stands_under_its_nearest_public_class(site):
    assert (site[0].count("shown_once()¶"), site[0].count("from_a_private_base()¶")) == (1, 1)


def test_an_internal_method_is_left_out(site):
    assert "internal()" not in site[0]
