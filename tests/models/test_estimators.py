import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy

import torchup as tu

# State 0, action 0: twice to state 0 with rewards 1 and 3, once to state 1 with reward 5.
ROWS = (0, 0, 1.0, 0), (0, 0, 3.0, 0), (0, 0, 5.0, 1)
storages = pytest.mark.parametrize("storage", ["dense", "sparse"])


def one_step(estimator, storage):
    model = tu.estimate(log_of(*ROWS, n_states=3), estimator, dead_ends="unknown", storage=storage)
    return model, tu.evaluate(model, [0, 0, 0], gamma=0)


@storages
@pytest.mark.parametrize("deterministic", [False, True])
def test_dirichlet_follows_the_papers_algorithm(storage, deterministic):
    model, solution = one_step(tu.Dirichlet(0.5, 10, deterministic_rewards=deterministic), storage)
    p, r = np.array([2.5, 1.5, 0.5]) / 4.5, np.array([2, 5, 0])
    r_var = np.array([0, 0, 100] if deterministic else [1, 100, 100])
    assert_close(model.tensors()[0][0, 0], p)
    assert_close(model.tensors()[1][0, 0], r)
    assert_close(
        solution.q_std[0, 0] ** 2, r @ (np.diag(p) - np.outer(p, p)) @ r / 5.5 + p**2 @ r_var
    )
    assert_close(solution.q_std[2, 0] ** 2, 100 / 3)


@storages
def test_frequentist_follows_the_papers_equations(storage):
    _, solution = one_step(tu.Frequentist(10), storage)
    p, r = np.array([2, 1]) / 3, np.array([2, 5])
    assert_close(solution.q[0, 0], 3)
    assert_close(
        solution.q_std[0, 0] ** 2, r @ (np.diag(p) - np.outer(p, p)) @ r / 3 + p**2 @ [1, 100]
    )


def test_reward_max_defaults_to_the_largest_absolute_reward():
    log = log_of((0, 0, -7.0, 0), (0, 0, 7.0, 0), n_actions=2)
    assert_close(tu.evaluate(tu.estimate(log, tu.Dirichlet(1)), [0], gamma=0).q_std[0, 1], 7)


def test_empirical_gives_the_standard_error_of_a_well_seen_mean():
    reward = np.random.default_rng(0).normal(3, 2, 5000)
    zeros = np.zeros(5000, int)
    j = tu.evaluate(tu.estimate(tu.Transitions(zeros, zeros, reward, zeros)), [0], gamma=0.5)
    assert_close(j.q[0, 0], 2 * reward.mean())
    assert_close(j.q_std[0, 0], 2 * reward.std(ddof=1) / 5000**0.5, 1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("ending", [0, 0.2])
@pytest.mark.parametrize("dead_ends", ["unknown", "terminal"])
@storages
def test_written_out_tensors_have_the_solutions_fixed_point(estimator, ending, dead_ends, storage):
    log = random_log(1, ending=ending)
    model = tu.estimate(log, ESTIMATORS[estimator], dead_ends=dead_ends, storage=storage)
    p, r = model.tensors()
    solution = tu.evaluate(model, random_policy(1), gamma=0.9)
    assert_close(p.sum(-1), torch.ones(5, 3))
    assert_close(tu.bellman(solution.q, p, r, solution.policy, 0.9), solution.q)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_terminal_dead_ends_are_worth_exactly_nothing(estimator):
    log = log_of(("a", 0, 1.0, "b"), ("b", 0, 2.0, "end"), ("b", 0, 4.0, "end"))
    model = tu.estimate(log, ESTIMATORS[estimator], dead_ends="terminal")
    solution = tu.evaluate(model, "logged", gamma=1)
    assert model.terminal.tolist() == [False, False, True]
    assert solution.v[2] == solution.v_std[2] == 0


def test_dead_ends_are_announced_unless_the_log_or_the_user_settles_them(recwarn):
    rows = ("a", 0, 1, "b"), ("a", 0, 1, "c")
    tu.estimate(log_of(*rows), dead_ends="unknown")
    tu.estimate(log_of(*[(*row, True) for row in rows]))
    assert not recwarn
    with pytest.warns(tu.TorchupWarning, match=r"2 of its states.*--dead-ends"):
        tu.estimate(log_of(*rows))


def test_sparse_storage_is_chosen_for_a_large_thin_log_and_stays_small():
    model = tu.estimate(random_log(0, states=200_000, rows=1000), tu.Dirichlet(0.01))
    assert model.storage == "sparse"
    assert model.dynamics.frequencies.numel() <= 1000
    assert tu.estimate(random_log(0)).storage == "dense"
    with pytest.raises(tu.TooLargeError, match="sparse"):
        tu.estimate(model.statistics, storage="dense")


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_stack_equals_its_members_even_if_only_some_end(estimator):
    logs = [random_log(seed, ending=0.2 * (seed % 2)) for seed in range(3)]
    models = [
        tu.estimate(log, ESTIMATORS[estimator], storage=storage)
        for log, storage in zip(logs, ["sparse", "sparse", "dense"], strict=True)
    ]
    for method in ("full", "duipi"):
        batch = tu.evaluate(tu.stack(models), "logged", gamma=0.9, method=method)
        for i, model in enumerate(models):
            alone = tu.evaluate(model, "logged", gamma=0.9, method=method)
            assert_close(batch.q[i], alone.q)
            assert_close(batch.q_std[i], alone.q_std)


def test_models_that_differ_in_kind_do_not_stack():
    with pytest.raises(tu.InputError, match="same estimator"):
        tu.stack([tu.estimate(random_log(0)), tu.estimate(random_log(0), tu.Dirichlet(1))])
    with pytest.raises(tu.InputError, match="same states"):
        tu.stack([tu.estimate(random_log(0)), tu.estimate(random_log(0, states=4))])


def test_given_models_agree_with_the_estimator_they_were_read_from():
    estimated = tu.estimate(random_log(2), tu.Dirichlet(0.5, 0, deterministic_rewards=True))
    p, r = estimated.tensors()
    counts, reference = (
        estimated.visits + 0.5 * 6,
        tu.evaluate(estimated, random_policy(2), gamma=0.9),
    )
    index = p.nonzero().flip(0).unbind(-1)
    models = [
        tu.Model.from_tensors(p.numpy(), r.tolist(), counts=counts),
        tu.Model.from_tensors(p, r, counts=counts, storage="sparse"),
        tu.Model.from_entries(*index, p[index], r[index], n_states=5, n_actions=3, counts=counts),
    ]
    for model in models:
        assert_close(tu.evaluate(model, reference.policy, gamma=0.9).q_std, reference.q_std)
    assert_close(
        tu.evaluate(tu.stack(models), reference.policy, gamma=0.9).q_std[2], reference.q_std
    )


def test_an_unavailable_action_may_have_an_empty_row():
    p = torch.tensor([[[1.0], [0.0]]], dtype=torch.float64)
    model = tu.Model.from_tensors(p, [[-1.0, 0.0]], available=[[True, False]])
    solution = tu.solve(model, gamma=0.5)
    assert (solution.policy.tolist(), solution.q.tolist()) == ([[1, 0]], [[-2, 0]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tu.Model.from_tensors([[[0.7]]], [[0]]), "state 0, action 0 sum to 0.7"),
        (lambda: tu.Model.from_tensors([[[2, -1]]], [[0]]), "negative"),
        (lambda: tu.Model.from_tensors([[[1, 0, 0]]], [[0]]), "shape"),
        (lambda: tu.Model.from_tensors([[[1]]], [[float("nan")]]), "NaN"),
        (
            lambda: tu.Model.from_tensors([[[1]]], [[0]], available=[[False]]),
            "No action .* state 0",
        ),
        (
            lambda: tu.Model.from_entries(
                [0, 0], [0, 0], [0, 0], [0.5] * 2, 0, n_states=1, n_actions=1
            ),
            "twice",
        ),
        (lambda: tu.Dirichlet(-1), "alpha"),
        (lambda: tu.Frequentist(float("nan")), "reward_max"),
        (lambda: tu.estimate(random_log(0), tu.Empirical), "estimator must be"),
        (lambda: tu.estimate(random_log(0)[:0]), "empty"),
        (lambda: tu.estimate(random_log(0), dead_ends="final"), "Choose from"),
        (lambda: tu.estimate(random_log(0), device="cuda:99"), "not available"),
        (lambda: tu.estimate(random_log(0), device="gpu"), "Unknown device"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(tu.InputError, match=message):
        build()


def test_a_reward_for_each_pair_is_never_read_along_the_outcomes():
    p = torch.rand(3, 3, 3, generator=torch.Generator().manual_seed(0)).double().softmax(-1)
    r = torch.arange(9.0).reshape(3, 3)
    assert_close(tu.Model.from_tensors(torch.stack([p, p]), r).mean_reward[1], r)
    assert_close(tu.estimate_from_counts(100 * p, r, None, tu.Frequentist()).mean_reward, r)
    assert_close(tu.evaluate(tu.Model.from_tensors(p, r, reward_std=r), [0] * 3, gamma=0).q_std, r)
    with pytest.raises(tu.InputError, match="ambiguous"):
        tu.Model.from_tensors(torch.stack([p] * 3), p)


def test_a_model_keeps_its_own_counts():
    counts = torch.full((1, 1, 2), 5.0, dtype=torch.float64)
    models = [
        tu.estimate_from_counts(counts, [[[0, 1]]]),
        tu.Model.from_tensors([[[0.5, 0.5]]], [[[0, 1]]], counts=counts[..., 0]),
    ]
    counts += 1000
    assert [float(model.visits) for model in models] == [10, 5]
    assert models[0].table.count.tolist() == [[[5, 5]]]


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("way", ["from_entries", "replace"])
def test_a_model_does_not_follow_later_changes_to_the_callers_tensors(storage, way):
    def model_of(**own):
        index = torch.tensor([[0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]])
        places = dict(zip(("state", "action", "outcome"), index, strict=True))
        statistics = tu.Statistics.from_entries(**places, **own, states=[0, 1], actions=[0])
        return tu.estimate(
            statistics.replace(**own) if way == "replace" else statistics, storage=storage
        )

    figures = torch.arange(4).double()
    own = {"count": torch.arange(5, 9), "reward_mean": figures, "reward_ss": figures + 1}
    model, untouched = model_of(**own), model_of(**{k: v.clone() for k, v in own.items()})
    for tensor in own.values():
        tensor.add_(100)
    found, expected = (tu.evaluate(each, [0, 0], gamma=0.9) for each in (model, untouched))
    assert torch.equal(found.q_std, expected.q_std)
    assert all(map(torch.equal, model.tensors(), untouched.tensors()))
