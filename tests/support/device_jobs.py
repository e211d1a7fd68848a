"""Jobs that between them call every public function that computes, on a given device.

Each returns its figures as a list of tensors. None needs duckdb or gymnasium.
"""

import torch
from support.random_models import random_log, random_policy
from support.vector_logs import OneHotProblem, mlp

import torchup as tu


def _figures(solution):
    j = solution.expected_return()
    return [solution.q, solution.q_std, solution.v_std, j.value, j.std, solution.occupancy(1)]


def _model(device, dtype, estimator=None, **options):
    return tu.estimate(random_log(0, rows=200), estimator, device=device, dtype=dtype, **options)


def evaluation(device, dtype):
    figures = []
    for estimator in (tu.Empirical(), tu.Dirichlet(0.1), tu.Frequentist()):
        for storage in ("dense", "sparse"):
            model = _model(device, dtype, estimator, storage=storage)
            figures += _figures(tu.evaluate(model, "logged", gamma=0.9))
            figures += _figures(tu.evaluate(model, random_policy(0), gamma=0.9, method="duipi"))
    solution = tu.evaluate(model, dict.fromkeys(range(5), 0), gamma=1)
    autodiff = tu.evaluate(model, [0] * 5, gamma=0.3, method="autodiff")
    return [*figures, solution.covariance(), solution.q_at([2]).std, autodiff.q_std]


def planning(device, dtype):
    model = _model(device, dtype, tu.Dirichlet(0.1))
    searches = [
        {"xi": 1, "scheme": "safe"},
        {"xi": 2},
        {"xi": -1, "max_iterations": 5},
        {"xi": 2, "scheme": "deterministic", "max_iterations": 5},
        {"xi": -0.1, "scheme": "duipi-qm"},
    ]
    found = [tu.solve(model, gamma=0.5, **options).v for options in searches]
    return [*found, *_figures(tu.solve(tu.stack([model, model]), gamma=1))]


def large_models(device, dtype):
    """Past the sizes up to which models are factored, and σ is exact for all states."""
    figures = []
    for domain in (tu.domains.garnet(states=5100), tu.domains.grid(size=21)):
        model = tu.estimate(tu.domains.sample_pairs(domain, 12, seed=0), device=device, dtype=dtype)
        policy = random_policy(0, *model.available.shape).to(device, dtype).requires_grad_()
        solution = tu.evaluate(model, policy, gamma=0.9)
        j = solution.expected_return()
        figures += [j.std, *torch.autograd.grad(j.value - j.std, policy)]
        figures += [tu.solve(model, gamma=0.9).v]
        figures += [tu.solve(domain.model(device=device, dtype=dtype), gamma=0.9).v]
    return figures


def probes(device, dtype):
    log = tu.domains.sample_pairs(tu.domains.garnet(states=5100), 30, seed=0)
    solution = tu.evaluate(tu.estimate(log, device=device, dtype=dtype), "logged", gamma=0.5)
    probed = solution.probe_std(probes=4, seed=0)
    return [probed.q_std, probed.v_std, probed.q_error]


def own_models(device, dtype):
    p, r = _model(device, dtype).tensors()
    policy, mean = random_policy(0).to(p), torch.tensor([0.5, 1.0]).to(p)
    counted = tu.estimate_from_counts((30 * p).round(), r, dtype=dtype)
    given = tu.Model.from_tensors(p, r, counts=9, reward_std=0.1, storage="sparse")

    def sweep(q, x):
        return tu.bellman(q, p, x[0] * r + x[1], policy, 0.5)

    cov, zeros = [0.01, 0.02], torch.zeros_like(policy)
    propagated = [
        tu.propagate(torch.sin, mean, cov),
        tu.propagate_fixed_point(sweep, mean, cov, initial=zeros),
        tu.propagate_model(lambda x: (p, x[0] * r + x[1]), mean, cov, policy=policy, gamma=0.5),
    ]
    return [
        *(each.std for each in propagated),
        tu.fixed_point(lambda q: sweep(q, mean), zeros),
        *(tu.solve(model, gamma=0.9).q_std for model in (counted, given)),
    ]


def own_operators(device, dtype):
    """The second model has too many values for a Jacobian."""
    figures = []
    log = tu.domains.sample_pairs(tu.domains.garnet(states=50, actions=2), 20, seed=0)
    for model in (
        _model(device, dtype),
        tu.estimate(log, tu.Dirichlet(0.01), storage="sparse", device=device, dtype=dtype),
    ):
        found = tu.evaluate(model, "logged", gamma=0.1, operator=tu.bellman)
        figures += [*found.expected_return(), found.probe_std(probes=2, seed=0).q_std]
    found = tu.solve(_model(device, dtype), gamma=0.1, operator=tu.bellman)
    ones = found.q.new_ones(130)
    x = tu.propagate_fixed_point(lambda x, r: r + x / 9, ones, lambda g: g, initial=ones)
    return [*figures, found.q_std, tu.budget(found).variance, x.of(torch.sum).std]


def assessment(device, dtype):
    log, options = random_log(0, rows=600), {"gamma": 0.9, "device": device, "dtype": dtype}
    comparison = tu.compare(log, random_policy(0), "logged", **options)
    learned = tu.compare(log, "learn", "logged", **options)
    ranking = tu.rank(log, {"a": random_policy(1), "b": "logged"}, **options)
    plan = tu.budget(comparison, observations=100)
    plan.table(), learned.policy_by_label()
    return [
        *(comparison.gain.value, comparison.gain.std, learned.gain.std, ranking.scores),
        *(plan.variance, plan.std_after, tu.thin_data(comparison.new).share),
        tu.score(comparison.new, "quantile", xi=1),
        tu.audit(log, comparison.new).estimate.std,
    ]


def online(device, dtype):
    """Few steps: later, a tie that rounds the other way would send a trial down another path."""
    options = {"steps": 6, "trials": 2, "device": device, "dtype": dtype, "compiled": False}
    garnet = "garnet:states=5,actions=2"
    runs = {name: tu.explore(garnet, name, **options) for name in tu.online.AGENTS}
    # These two draw from the device's own generator.
    del runs["psrl"], runs["ube"]
    return [run.agent.q for run in runs.values()]


def neural(device, dtype):
    problem = OneHotProblem(rows=200)
    log, network = problem.log(), mlp(5, 2).to(device, dtype)

    def policy(states):
        return problem.table.to(states)[states.argmax(1)]

    def first(states):
        return torch.eye(2).to(states)[0].expand(len(states), 2)

    options = {"gamma": 0.5, "training": tu.neural.Training(adam_steps=2)}
    fits = (
        tu.neural.evaluate(network, log, policy, **options),
        tu.neural.solve(network, log, **options),
    )
    gain = tu.neural.compare(network, log, policy, first, **options).gain
    ranking = tu.neural.rank(fits, start_states=problem.eye)
    corrected = tu.neural.correct(network, log, policy, gamma=0.5).expected_return()
    # The network stays on its device, and a learner's results come back to the CPU.
    (home,) = {each.device for fit in fits for each in fit.network.parameters()}
    found = fits[0].q(problem.eye), fits[1].q_std(problem.eye), gain.std, ranking.scores
    return [each.to(home) for each in (*found, *corrected)]


JOBS = [
    evaluation,
    planning,
    large_models,
    probes,
    own_models,
    own_operators,
    assessment,
    online,
    neural,
]
