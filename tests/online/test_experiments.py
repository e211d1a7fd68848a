from statistics import geometric_mean

import pytest

import torchup as tu
from experiments import (
    exploration_auto,
    exploration_figure3,
    exploration_figure4,
    exploration_sampling,
    exploration_suite,
    exploration_table2,
    exploration_table3,
)


def test_table2_shows_duipi_falling_behind_on_the_river():
    totals = exploration_table2.main(["--quick"])
    assert len(totals) == 10
    assert totals["river-swim", "duipi"].value < totals["river-swim", "duipi-qm"].value
    varied = exploration_table2.main(["--quick", "--conventions"])
    assert varied["trap", "r-max"].value < totals["trap", "r-max"].value


def test_table3_times_each_agent():
    times = exploration_table3.main(["--quick"])
    assert [fast is None for _, fast in times.values()] == [True, False, False, False]


def test_figure3_shows_that_a_greedy_agent_stays_on_the_bank(tmp_path):
    curve = exploration_figure3.main(["--quick", "--out", str(tmp_path)])["duipi-qm"]
    assert curve[0].value < curve[-0.049].value / 10
    assert (tmp_path / "exploration-figure3.png").stat().st_size


def test_figure4_shows_longer_exploration_for_a_larger_xi(tmp_path):
    rows = exploration_figure4.main(["--quick", "--out", str(tmp_path)])
    flags, _, late_landings = (
        [x.value for x in column] for column in zip(*rows.values(), strict=True)
    )
    assert flags == sorted(flags, reverse=True)
    assert late_landings[-1] > 3 * late_landings[0]
    assert (tmp_path / "exploration-figure4.png").stat().st_size


def test_auto_finds_a_small_seas_treasure():
    pytest.importorskip("gymnasium")
    assert None not in exploration_auto.main(["--quick"])["deep-sea", "auto"]


def test_auto_has_less_regret_than_posterior_sampling_on_the_development_half():
    ratios = [row.tuned for row in exploration_suite.main(["--quick"]).values()]
    assert len(ratios) == 8
    assert geometric_mean(ratios) < 1


def test_the_suites_regret_and_posterior_sampling_are_those_of_the_product():
    """On this bandit, the settings below are the priors of `psrl`."""
    arms, size = tu.domains.bandit(chances=[0.7, 0.4]), {"steps": 100, "trials": 1000, "seed": 0}
    losses = exploration_suite.losses(arms)
    assert losses.tolist() == [pytest.approx([0, 0.3])]
    prior = exploration_sampling.Prior(0.1, 0.1, mean=0, noise=0.03, period=1)
    compiled = (exploration_sampling.visits(arms, prior, **size) * losses).sum((1, 2))
    regret = tu.explore(arms, "psrl", replan_every=1, sweeps=1, **size).regret
    assert abs(compiled.mean() - float(regret.value)) < 3 * 2**0.5 * float(regret.std)


def test_the_benchmarks_peers_agree_with_torchup(tmp_path):
    from experiments.benchmarks import online

    costs = online.main(["--quick", "--domains", "river-swim", "--out", str(tmp_path)])
    assert {"numpy", "numba", "batch", "single"} <= costs["river-swim"].keys()
    assert costs.keys() == {"river-swim", "logging"}
