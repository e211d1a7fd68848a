"""The examples of a page of the manual: its Python blocks and torchup commands."""

import re
import shlex

import torch

BLOCK = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("torchup ")]


def examples(page):
    """Each block as (kind, text), or none if the page has nothing to run."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return blocks if any(kind == "python" or commands(text) for kind, text in blocks) else []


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
