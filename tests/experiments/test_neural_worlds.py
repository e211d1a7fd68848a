import numpy as np
import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")


@pytest.fixture(autouse=True)
def own_random_state():
    with torch.random.fork_rng():
        yield


def test_a_study_of_coverage_goes_on_from_its_finished_logs(tmp_path):
    from experiments.neural_coverage import main

    arguments = ["linear-system, known starts", "--logs", "1", "--out", str(tmp_path)]
    (row,) = (first := main(arguments)).values()
    assert row["error"] < 3 * row["σ"] < 0.4
    assert main(arguments) == first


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


@pytest.mark.parametrize("point", [50, 80])
def test_the_plant_steps_as_its_makers_simulator_does(point, monkeypatch):
    from experiments import plant_world

    simulator = pytest.importorskip("industrial_benchmark_python.IDS")
    monkeypatch.setattr(np, "float", float, raising=False)  # NumPy has dropped it.
    theirs, random = simulator.IDS(point, inital_seed=0), np.random.default_rng(0)
    keys = "v", "g", "h", "o", "hv", "hg", "gs_domain", "gs_sys_response", "gs_phi_idx", "f", "c"
    states, rewards = [np.hstack([theirs.state[key] for key in keys])], []
    moves = np.repeat(random.integers(-1, 2, (500, 3)), 3, 0)
    for move in moves:
        theirs.step(move)
        states.append(np.hstack([theirs.state[key] for key in keys]))
        rewards.append(theirs.state["reward"] / 100)
    states, moves = torch.tensor(np.array(states)), torch.tensor(moves)
    torch.manual_seed(0)
    own, reward, _ = plant_world.steer(states[:-1], moves, point)
    exact = [*range(13), 15, 16, 17]
    torch.testing.assert_close(own[:, exact], states[1:, exact])
    again = plant_world.steer(states[:-1], moves, point)[0]
    # The others are drawn, so both simulators must be as far from a further draw.
    for column in 13, 14, 18, 19:
        apart = (own - states[1:])[:, column]
        assert abs(apart.mean()) < 4 * apart.std() / len(apart) ** 0.5
        assert apart.std() == pytest.approx(float((own - again)[:, column].std()), rel=0.15)
    assert reward.mean() == pytest.approx(np.mean(rewards), abs=0.02)
