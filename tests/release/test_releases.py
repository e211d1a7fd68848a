"""What a release's manual shows keeps working. The records are never edited."""

import json
from pathlib import Path

import pytest
from release.figures import figures
from support import manual

HERE = Path(__file__).parent


def record(name):
    return json.loads((HERE / name).read_text(encoding="utf-8"))


def pages_that_have_changed():
    """The tests of today's manual run the others."""
    for path in sorted(HERE.glob("manual-*.json")):
        for name, blocks in record(path.name).items():
            page = HERE.parents[1] / name
            today = manual.examples(page) if page.exists() else []
            if not set(map(tuple, blocks)) <= set(today):
                yield pytest.param(blocks, id=f"{path.stem}/{name}")


@pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
@pytest.mark.parametrize("blocks", [*pages_that_have_changed()])
def test_the_examples_of_a_release_run(blocks, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(blocks, "an example of a release", cli)


@pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
def test_the_figures_of_tables_stay():
    found = figures()
    for name, released in record("figures-0.2.json").items():
        assert found[name] == pytest.approx(released, rel=1e-6), name
