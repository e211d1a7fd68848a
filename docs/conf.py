"""The settings of the manual's site, which `make docs` builds."""

import sys
from pathlib import Path

import torchup

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "torchup"
release = torchup.__version__
extensions = ["myst_parser", "command_reference", "docstrings", "mathml", "public_names"]
public_package = "torchup"

myst_heading_anchors = 4
myst_fence_as_directive = ["math"]  # GitHub typesets this fence too.
smartquotes = False  # They would turn --flag into a dash.
highlight_language = "text"

add_module_names = False
autodoc_member_order = "bysource"
autosummary_generate = False
python_maximum_signature_line_length = 80
python_use_unqualified_type_names = True
toc_object_entries = False  # The summary tables list them, and the theme is slow with them.

html_theme = "furo"
html_title = f"torchup {release}"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
