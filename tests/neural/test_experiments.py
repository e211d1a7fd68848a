from dataclasses import replace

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


def test_sigma_allows_for_neighbours_that_undo_a_slow_climb():
    from experiments.neural_coverage import PRACTICE, summary
    from torchup import neural

    study = replace(PRACTICE["springs, few"], repeats=10)
    row = summary([study.run(0, neural.Training(adam_steps=100, cross_fit=False))])
    assert row["error"] > 0.2 and row["holds"] == 1 and row["σ"] < 1


@pytest.mark.parametrize(
    ("name", "world"),
    [
        *(("CartPole-v1", "CART_POLE"), ("Pendulum-v1", "SMOOTH_PENDULUM")),
        *(("Acrobot-v1", "ACROBOT"), ("MountainCar-v0", "MOUNTAIN_CAR")),
        ("MountainCarContinuous-v0", "SMOOTH_CAR"),
    ],
)
def test_the_worlds_step_as_gymnasium_does(name, world):
    from experiments import neural_worlds

    env = pytest.importorskip("gymnasium").make(name)
    state, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(60):
        action = env.action_space.sample()
        given = torch.tensor(state[None]).double(), torch.tensor(action[None])
        own, own_reward, own_end = getattr(neural_worlds, world).step(*given)
        state, reward, ended, *_ = env.step(action)
        assert own[0].tolist() == pytest.approx(state, abs=1e-4)
        assert own_end == ended
        pays_the_height = name.startswith(("Acrobot", "MountainCar"))
        assert pays_the_height or own_reward == pytest.approx(reward, abs=1e-4)
        if ended:
            break


def test_memory_benchmark():
    pytest.importorskip("resource")
    from experiments.benchmarks.neural_memory import main

    result = main(["--quick"])
    assert 0.7 < result["std"] / result["small std"] < 1.5
