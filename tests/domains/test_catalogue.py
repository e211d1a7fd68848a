import sys
from dataclasses import replace

import pytest
import torch

from torchup import domains
from torchup.errors import InputError, MissingExtraError, TooLargeError


def test_both_spellings_give_the_same_domain():
    by_text = domains.make("garnet: states=7, reward_noise=.5")
    assert torch.equal(by_text.reward, domains.make("garnet", states=7, reward_noise=0.5).reward)
    assert by_text.n_states == 7
    assert domains.simulator(by_text) is by_text


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (None, "name is text"),
        ("RiverSwim", "Did you mean 'river-swim'"),
        ("deep-sea:sise=3", "Did you mean 'size'"),
        ("archery:size=3", "has no options"),
        ("deep-sea:30", "as in deep-sea:size=30"),
        ("deep-sea:size=big", "size must be a whole number"),
        ("deep-sea:seed=-1", "seed must be"),
        ("trap:slip=2", "from 0 to 1"),
        ("trap:slip=nan", "from 0 to 1"),
        ("garnet:states=3,successors=4", "at most states"),
    ],
)
def test_mistakes_are_named(spelling, message):
    with pytest.raises(InputError, match=message):
        domains.make(spelling)


@pytest.mark.parametrize("spelling", ["garnet:states=1000000000", "grid:size=100000"])
def test_a_huge_domain_is_refused_at_once(spelling):
    with pytest.raises(TooLargeError):
        domains.make(spelling)


def test_icu_sepsis_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "icu_sepsis", None)
    with pytest.raises(MissingExtraError, match="pip install --no-deps icu-sepsis"):
        domains.make("icu-sepsis")


def test_tables_are_checked():
    domain = domains.two_state()
    for name, table, message in [
        ("probability", domain.probability / 2, "sum to 1"),
        ("successor", domain.successor + 1, "from 0 to 1"),
        ("reward", domain.reward / 0, "finite"),
        ("start", domain.start[:1], "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            replace(domain, **{name: table})
