import copy
import re

import numpy as np
import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, drifting_log, mlp, seeded, uniform
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close

import torchup as tu
from torchup import neural

pytestmark = pytest.mark.filterwarnings("error::torchup.TorchupWarning")

LOG = drifting_log(200)
STATES = torch.linspace(-1, 1, 5)[:, None]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


def after_linear(function):
    return nn.Sequential(mlp(1, 2), Apply(function))


def evaluate(network=None, log=LOG, policy=uniform, **options):
    network = mlp(1, 2) if network is None else network
    return neural.evaluate(network, log, policy, **{"gamma": GAMMA} | options)


def test_fitted_q_iteration_on_one_hot_states_is_policy_iteration():
    problem = OneHotProblem(actions=3, rows=900)
    table = problem.table
    for _ in range(10):
        table = nn.functional.one_hot(problem.tabular(table)[0].argmax(1), 3).double()
    fit = neural.solve(mlp(5, 3).double(), problem.log(), gamma=GAMMA)
    q, factor = problem.tabular(table)
    assert_close(fit.policy(problem.eye), table)
    assert_close((fit.q(problem.eye), fit.q_std(problem.eye).flatten()), (q, factor.norm(dim=1)))
    assert fit.optimistic


def test_fitted_q_iteration_steers_to_the_centre():
    fit = neural.solve(mlp(1, 8, 2), LOG, gamma=GAMMA)
    assert fit.policy([[-0.8], [-0.3], [0.3], [0.8]]).argmax(1).tolist() == [1, 1, 0, 0]


def test_the_callers_network_and_random_state_are_untouched():
    network = seeded(
        lambda: nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))
    )
    before, random = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    evaluate(network, training=neural.Training(adam_steps=5)).expected_return()
    assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert network.training
    assert all(parameter.grad is None for parameter in network.parameters())
    assert torch.equal(torch.get_rng_state(), random)


def test_dropout_left_on_is_switched_off_in_network_and_policy():
    plain, actor = mlp(1, 4, 2), nn.Sequential(mlp(1, 2), nn.Softmax(1)).double()
    dropping = nn.Sequential(*plain[:2], nn.Dropout(0.5), plain[2])
    fit = evaluate(dropping, policy=nn.Sequential(nn.Dropout(0.5), actor))
    assert_close(fit.q_std(STATES), evaluate(plain, policy=actor).q_std(STATES))


def test_the_trained_network_is_a_copy_that_gives_q_and_can_be_fitted_again():
    fit = evaluate(mlp(1, 4, 2), gamma=0.99)
    q, trained = fit.q(STATES), fit.network
    assert_close(trained(STATES), q)
    assert ((evaluate(trained, gamma=0.99).q(STATES) - q).abs() < 0.5 * fit.q_std(STATES)).all()
    nn.init.zeros_(trained.inner[0].weight)
    assert_close(fit.network(STATES), q)


def test_the_seed_decides_the_minibatches():
    training = neural.Training(adam_steps=10, batch_size=8)
    first, again, other = (
        evaluate(mlp(1, 3, 2), training=training, seed=seed).q(STATES) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    "network",
    [
        pytest.param(after_linear(torch.squeeze), id="squeezes"),
        pytest.param(after_linear(lambda q: q if q.sum() < 1e9 else -q), id="branches"),
        pytest.param(nn.Sequential(Apply(lambda x: x.mul_(2)), mlp(1, 2)), id="scales in place"),
        pytest.param(nn.Sequential(Apply(lambda x: x.float()), mlp(1, 2)), id="casts to float32"),
    ],
)
def test_everyday_habits_of_a_forward_method(network):
    assert_close(evaluate(network).q_std(STATES), evaluate().q_std(STATES), rtol=1e-3, atol=0)


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_recurrent_layers(layer):
    problem = OneHotProblem(states=3, rows=200)
    recurrent = seeded(lambda: layer(1, 4, batch_first=True))
    last = Apply(lambda outputs: outputs[0][:, -1])
    network = nn.Sequential(nn.Unflatten(1, (3, 1)), recurrent, last, mlp(4, 2))
    std = evaluate(network, problem.log(), problem.policy).q_std(problem.eye)
    assert_close(std.double(), problem.tabular_std(), rtol=0.05, atol=0)


def test_lazy_layers_stay_lazy_for_the_caller():
    network = nn.LazyLinear(2)
    assert_close(seeded(lambda: evaluate(network)).q(STATES), evaluate().q(STATES))
    assert network.has_uninitialized_params()


def test_states_may_be_images():
    problem = OneHotProblem(states=4)
    log = problem.log()
    log = problem.log(
        state=log.state.view(-1, 1, 2, 2), next_state=log.next_state.view(-1, 1, 2, 2)
    )
    network = seeded(lambda: nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten())).double()
    fit = evaluate(network, log, lambda images: problem.policy(images.flatten(1)))
    assert_close(fit.q_std(problem.eye.view(4, 1, 2, 2)), problem.tabular_std())


def test_states_may_be_lists_arrays_or_one_row():
    fit = evaluate()
    for states in ([[0.5]], np.array([[0.5]]), [0.5]):
        assert_close(fit.q(states), fit.q(torch.tensor([[0.5]])))


def test_the_default_start_is_the_first_state_of_each_episode():
    log = tu.Transitions(
        LOG.state, LOG.action, LOG.reward, LOG.next_state, episode=np.arange(200) // 100
    )
    fit = evaluate(log=log)
    assert_close(tuple(fit.expected_return()), tuple(fit.expected_return(LOG.state[[0, 100]])))
    assert_close(evaluate().expected_return(corrected=False).value, fit.q(LOG.state).mean())


def test_training_goes_to_tensorboard_and_to_progress(tmp_path):
    calls = []
    training = neural.Training(adam_steps=60)
    fit = evaluate(training=training, logdir=tmp_path, progress=lambda *call: calls.append(call))
    events = EventAccumulator(str(next(tmp_path.iterdir()))).Reload()
    assert [event.step for event in events.Scalars("adam/td_error")] == [50, 60]
    assert events.Scalars("newton/td_error")[-1].value == pytest.approx(fit.td_error)
    assert calls == sorted(calls)
    assert calls[-1] == (360, 360)


def test_divergence_is_reported():
    """Tsitsiklis and Van Roy's counterexample: θ → 2θ, seen off-policy."""
    log = tu.Transitions([[1.0]] * 2, [0, 0], [1.0, 0.0], [[2.0]] * 2)
    network = nn.Linear(1, 1, bias=False)
    nn.init.ones_(network.weight)
    with pytest.raises(tu.ConvergenceError, match=r"diverged.*learning_rate"):
        training = neural.Training(adam_steps=50, learning_rate=1e6)
        neural.solve(network, log, gamma=0.9, training=training)
    with pytest.warns(tu.TorchupWarning, match="diverging"):
        neural.solve(network, log, gamma=0.45)


def test_a_fit_that_does_not_settle_names_the_setting():
    with pytest.raises(tu.ConvergenceError, match="max_newton_steps"):
        evaluate(mlp(1, 4, 2), training=neural.Training(max_newton_steps=2))


def test_a_fit_far_from_a_root_is_reported():
    network = mlp(1, 300, 1, 2)
    nn.init.zeros_(network[2].weight)
    fit = evaluate(network, drifting_log(1000), training=neural.Training(adam_steps=0))
    with pytest.warns(tu.TorchupWarning, match="fits too poorly"):
        fit.expected_return([[1.0]], corrected=False)


@pytest.mark.parametrize(
    "network",
    [mlp(1, 2), nn.Sequential(mlp(1, 8, 2), nn.Softmax(1))],
    ids=["too simple", "ends in a softmax"],
)
def test_a_network_that_cannot_represent_q_is_told_its_error(network):
    log = drifting_log(1000)
    good = evaluate(mlp(1, 8, 2), log).expected_return([[1.0]])
    with pytest.warns(tu.TorchupWarning, match="fits too poorly") as caught:
        poor = evaluate(network, log).expected_return([[1.0]], corrected=False)
    shift = float(re.search(r"by about (\S+)\. ", str(caught[-1].message))[1])
    assert abs(poor.value + shift - good.value) < good.std < abs(shift) / 2
    assert caught[-1].filename == __file__


def test_the_last_layer_is_the_one_that_runs_last():
    class HeadFirst(nn.Module):
        def __init__(self, plain):
            super().__init__()
            self.head, self.body = plain[-1], plain[:-1]

        def forward(self, states):
            return self.head(self.body(states))

    plain, log, training = mlp(1, 24, 24, 2), drifting_log(500), neural.Training(adam_steps=0)
    first, second = (evaluate(net, log, training=training) for net in (plain, HeadFirst(plain)))
    assert_close(first.q(STATES), second.q(STATES))


def test_more_parameters_than_transitions_get_a_warning():
    with pytest.warns(tu.TorchupWarning, match="34 parameters.*20 transitions"):
        evaluate(mlp(1, 8, 2), LOG[:20])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (mlp(1, 3), r"shape \(67, 2\).*gave \(67, 3\)"),
        (after_linear(lambda q: q[:, 0]), r"gave \(67,\)"),
        (after_linear(lambda q: (q, q)), "gave tuple"),
        (mlp(4, 2), "fails on a batch"),
        (after_linear(lambda q: q / 0), "NaN or infinity"),
        (after_linear(nn.functional.dropout), "dropout"),
        (after_linear(lambda q: q - q.max()), "other states in the batch"),
        (after_linear(lambda q: torch.from_numpy(q.numpy())), "torch alone"),
        (mlp(1, 2).requires_grad_(False), "nothing to fit"),
        (mlp(1, 2).half(), "float16"),
        (lambda states: states, "torch.nn.Module"),
    ],
)
def test_a_wrong_network_gets_a_clear_error(network, message):
    with pytest.raises(tu.InputError, match=message):
        evaluate(network)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "loged"}, "function from a batch"),
        ({"policy": lambda s: torch.zeros(len(s))}, "one_hot"),
        ({"policy": lambda s: [1, 0] if s > 0 else [0, 1]}, "fails on a batch"),
        ({"policy": lambda s: torch.ones(len(s), 2)}, "sum to 2"),
        ({"policy": lambda s: uniform(s) * torch.nan}, "NaN"),
        ({"policy": lambda s: torch.rand(len(s), 2).softmax(1)}, "each time"),
        ({"log": tu.Transitions([0], [0], [1.0], [0])}, "vector states"),
        ({"log": "log.csv"}, "Transitions"),
        ({"log": LOG[:0]}, "empty"),
        ({"gamma": 1.5}, "gamma"),
        ({"gamma": 1}, "no row of the log is terminated"),
        ({"seed": -1}, "seed"),
        ({"training": {"adam_steps": 1}}, "Training"),
    ],
)
def test_wrong_arguments_get_a_clear_error(options, message):
    with pytest.raises(tu.InputError, match=message):
        evaluate(**options)


@pytest.mark.parametrize(
    "setting", ["adam_steps", "learning_rate", "batch_size", "max_newton_steps"]
)
def test_training_refuses_negative_settings(setting):
    with pytest.raises(tu.InputError, match=setting):
        neural.Training(**{setting: -1})


def test_bad_states_are_refused():
    with pytest.raises(tu.InputError, match="state"):
        evaluate(log=tu.Transitions([[torch.nan]], [0], [1.0], [[0.0]], n_actions=2))
    fit = evaluate()
    for method in (fit.q, fit.q_std, fit.policy, fit.expected_return):
        with pytest.raises(tu.InputError, match="NaN"):
            method([[torch.nan]])
        with pytest.raises(tu.InputError, match=r"shape \(N, 1\)"):
            method([0.0, 1.0])


@pytest.mark.gpu
@pytest.mark.parametrize("widths", [(5, 2), (5, 48, 48, 2)])
def test_on_a_gpu(widths):
    problem = OneHotProblem()
    fit = evaluate(mlp(*widths).cuda(), problem.log(), lambda s: problem.policy(s.cpu()))
    assert_close(fit.q_std(problem.eye).double().cpu(), problem.tabular_std(), rtol=0.05, atol=0)
