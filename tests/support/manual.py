"""The examples of a page of the manual: its Python blocks and torchup commands."""

import ast
import re
import shlex
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("torchup ")]


def examples(page):
    """Each block as (kind, text), or none if the page has nothing to run."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return blocks if any(kind == "python" or commands(text) for kind, text in blocks) else []


def statements(blocks):
    """The set of commands and of Python statements, whatever their comments and layout."""
    found = set()
    for kind, block in blocks:
        if kind == "python":
            found |= {ast.unparse(statement) for statement in ast.parse(block).body}
        elif kind == "bash":
            found |= {shlex.join(command) for command in commands(block)}
    return found


def run(blocks, name, cli):
    """A block of text that follows a command must be part of what the command prints."""
    names, printed = {"__name__": "example"}, None
    with torch.random.fork_rng():
        for kind, block in blocks:
            if kind == "python":
                exec(compile(block, name, "exec"), names)
            elif kind == "text" and printed:
                assert " ".join(block.split()) in " ".join(printed.split())
            printed = None
            for command in commands(block) if kind == "bash" else ():
                result = cli(*command)
                assert result.exit_code == 0, (command, result.stderr)
                printed = result.stdout
