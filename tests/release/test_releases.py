"""What a release's manual shows keeps working. The records are never edited."""

import json
from pathlib import Path

import pytest
from release.figures import figures
from support import manual

HERE = Path(__file__).parent
# The size of these logs is not the point, and today's tutorial runs on 30,000 episodes.
SMALLER_LOGS = {
    "episodes=10_000": "episodes=500",
    "episodes=100_000": "episodes=500",
    "--episodes 10000": "--episodes 500",
}


def record(name):
    return json.loads((HERE / name).read_text(encoding="utf-8"))


def with_smaller_logs(block):
    for large, small in SMALLER_LOGS.items():
        block = block.replace(large, small)
    return block


def pages_that_have_changed():
    """The tests of today's manual run a page whose statements all stand on one of today's."""
    today = [manual.statements(manual.examples(page)) for page in manual.PAGES]
    for path in sorted(HERE.glob("manual-*.json")):
        for name, blocks in record(path.name).items():
            if not any(map(manual.statements(blocks).issubset, today)):
                smaller = [(kind, with_smaller_logs(block)) for kind, block in blocks]
                yield pytest.param(smaller, id=f"{path.stem}/{name}")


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
