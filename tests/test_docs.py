"""Runs the examples: the manual's Python blocks and torchup commands, and the doctests.

A block of text that follows a command must be part of what the command prints.
"""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("torchup ")]


def examples(page):
    blocks = BLOCK.findall(text_of(page))
    return blocks * any(kind == "python" or commands(block) for kind, block in blocks)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=name_of)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = {"__name__": "example"}, None
    with torch.random.fork_rng():
        for kind, block in examples(page):
            if kind == "python":
                exec(compile(block, name_of(page), "exec"), names)
            elif kind == "text" and printed:
                assert " ".join(block.split()) in " ".join(printed.split())
            printed = None
            for command in commands(block) * (kind == "bash"):
                result = cli(*command)
                assert result.exit_code == 0, (command, result.stderr)
                printed = result.stdout


def modules_with_doctests():
    sources = [path for path in sorted(ROOT.glob("torchup/**/*.py")) if ">>> " in text_of(path)]
    dotted = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    return [name.removesuffix(".__init__") for name in dotted]


@pytest.mark.parametrize("module", modules_with_doctests())
def test_the_doctests_pass(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    with torch.random.fork_rng():
        failed, tried = doctest.testmod(import_module(module), optionflags=flags)
    assert (failed, tried > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
