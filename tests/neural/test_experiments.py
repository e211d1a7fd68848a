import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")


@pytest.fixture(autouse=True)
def own_random_state():
    with torch.random.fork_rng():
        yield


def test_calibration(tmp_path):
    from experiments.neural_calibration import main

    row = main(["--quick", "--out", str(tmp_path)])["16 tanh"]
    assert abs(row["bias"]) < 3 * row["median σ"]
    assert 0.55 < row["σ / spread"] < 1.8


def test_ranking(tmp_path):
    from experiments.neural_ranking import main

    (row,) = main(["--quick", "--out", str(tmp_path)]).values()
    assert row["gain over J"][0] == pytest.approx(row["by J − 3σJ"][0] - row["by J"][0])
    assert (tmp_path / "neural-ranking.png").exists()


def test_the_ranking_averages_over_every_set():
    from experiments.neural_ranking import picks

    scores, truth = torch.randn(2, 7, dtype=torch.float64)
    sets = torch.combinations(torch.arange(7), 3)
    ranked = truth[sets].gather(1, scores[sets].argsort(descending=True))
    expected = [ranked[:, :picked].mean() for picked in (1, 2, 3)]
    torch.testing.assert_close(picks(scores, truth, 3), torch.stack(expected))


def test_cartpole(tmp_path):
    pytest.importorskip("gymnasium")
    from experiments.neural_cartpole import main

    row = main(["--quick", "--out", str(tmp_path)])["shaky"]
    assert row["value"] == pytest.approx(row["played"], rel=0.2)


def test_memory_benchmark():
    pytest.importorskip("resource")
    from experiments.benchmarks.neural_memory import main

    result = main(["--quick"])
    assert 0.7 < result["std"] / result["small std"] < 1.5
