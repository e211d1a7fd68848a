"""The directive `command-reference`, which documents every command from its `--help`."""

from typing import Any

import typer
from docstrings import convert, inline
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from torchup.cli.app import app as torchup_app

Records = tuple[tuple[str, str], ...]


def _panels(command: Any, context: typer.Context) -> dict[str, Records]:
    """Each flag's spelling and help, grouped as `--help` groups them."""
    panels: dict[str, Records] = {"Arguments": (), "Options": ()}
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            default = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = parameter.rich_help_panel or default
            panels[title] = (*panels.get(title, ()), record)
    return {title: records for title, records in panels.items() if records}


def _table(records: Records) -> list[str]:
    lines = [".. list-table::", "   :widths: 2 3", ""]
    for flag, about in records:
        lines += [f"   * - ``{flag}``", f"     - {inline(about)}"]
    return lines


class CommandReference(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        group: Any = typer.main.get_command(torchup_app)
        first_use: dict[Records, str] = {}
        lines = []
        for name, command in group.commands.items():
            context = typer.Context(command, info_name=name)
            usage = " ".join(["torchup", name, *command.collect_usage_pieces(context)])
            lines += [f".. _command-{name}:", "", name, "-" * len(name), ""]
            lines += [convert(command.help), "", "::", "", f"   {usage}", ""]
            for title, records in _panels(command, context).items():
                first = first_use.setdefault(records, name)
                if first != name and title not in ("Arguments", "Options"):
                    lines += [f"**{title}:** the same flags as for :ref:`command-{first}`.", ""]
                else:
                    lines += [f"**{title}**", "", *_table(records), ""]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


def setup(app: Sphinx) -> None:
    app.add_directive("command-reference", CommandReference)
