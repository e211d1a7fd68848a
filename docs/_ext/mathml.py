"""Typesets formulas as MathML, so that neither building nor reading the site needs a network."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

logger = logging.getLogger(__name__)


def _typeset(formula: nodes.Element, display: str) -> str:
    mathml = convert(formula.astext(), display=display)
    if "\\" in mathml:  # The converter passes a command that it does not know on as text.
        logger.warning("This formula has an unknown command.", location=formula)
    return mathml


def _write_inline(html: HTML5Translator, formula: nodes.math) -> None:
    html.body.append(_typeset(formula, "inline"))
    raise nodes.SkipNode


def _write_block(html: HTML5Translator, formula: nodes.math_block) -> None:
    html.body.append(f'<div class="math">{_typeset(formula, "block")}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write_inline, None), (_write_block, None))
