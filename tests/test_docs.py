"""Runs the examples: the manual's Python blocks and torchup commands, and the doctests."""

import doctest
import re
from importlib import import_module

import pytest
import torch
from support import manual
from support.manual import PAGES, ROOT


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*filter(manual.examples, PAGES)], ids=name_of)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(manual.examples(page), name_of(page), cli)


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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_source_files_that_a_page_names_exist(page):
    named = set(re.findall(r"`([\w/]+\.py)`", text_of(page)))
    folders = ("torchup", "tests", "experiments")
    found = [f"/{name_of(path)}" for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert {name for name in named if not any(x.endswith(f"/{name}") for x in found)} == set()
