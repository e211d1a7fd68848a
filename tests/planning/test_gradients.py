import pytest
import torch
from support.random_models import assert_close, log_of, random_log, random_policy
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import torchup as tu

storages = pytest.mark.parametrize("storage", ["dense", "sparse"])
START = torch.tensor([0.2, 0.3, 0.5], dtype=torch.float64)


def tensors(outcomes):
    generator = torch.Generator().manual_seed(outcomes)

    def draw(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    return {
        "policy": draw(3, 2),
        "p": draw(3, 2, outcomes),
        "r": draw(3, 2, outcomes) + 2,
        "counts": draw(3, 2).abs() + 3,
        "gamma": torch.tensor(0.4, dtype=torch.float64),
    }


def figures(solution):
    j = solution.expected_return(START)
    return torch.cat([solution.q.flatten(), solution.q_std.flatten(), j.value[None], j.std[None]])


def engine(storage, policy, p, r, counts, gamma):
    # Entries are named, since vmap cannot search a batched p for its zeros.
    p = p.softmax(-1)
    if storage == "dense":
        model = tu.Model.from_tensors(p, r, counts=counts, reward_std=0.2)
    else:
        index = torch.ones(p.shape).nonzero().unbind(-1)
        model = tu.Model.from_entries(
            *index, p.flatten(), r.flatten(), n_states=3, n_actions=2, counts=counts, reward_std=0.2
        )
    return figures(tu.evaluate(model, policy.softmax(-1), gamma=gamma))


def unrolled(_, policy, p, r, counts, gamma):
    """The same figures from sweeps alone: x ← b + T x, applied to the identity by doubling."""
    policy, p = policy.softmax(-1), p.softmax(-1)
    step = gamma * (p[..., :3, None] * policy).reshape(6, 6)
    m = torch.eye(6, dtype=p.dtype)
    for _ in range(6):
        m, step = m + step @ m, step @ step
    q = (m @ (p * r).sum(-1).flatten()).reshape(3, 2)
    g = r + gamma * torch.nn.functional.pad((policy * q).sum(-1), (0, p.shape[-1] - 3))
    u = ((p * (g - q[..., None]) ** 2).sum(-1) / (counts + 1) + 0.04 * (p**2).sum(-1)).flatten()
    first = (START[:, None] * policy).flatten()
    j, j_std = first @ q.flatten(), ((first @ m) ** 2 @ u).sqrt()
    return torch.cat([q.flatten(), (m**2 @ u).sqrt(), j[None], j_std[None]])


def as_function_of(name, compute, storage, outcomes):
    given = tensors(outcomes)
    return lambda x: compute(storage, **given | {name: x})


def objective(f):
    return lambda x: f(x)[-2] - 3 * f(x)[-1] + f(x)[7]


TRANSFORMS = {
    "grad": lambda f, x: grad(objective(f))(x),
    "jacrev": lambda f, x: jacrev(f)(x),
    "jacfwd": lambda f, x: jacfwd(f)(x),
    "vmap": lambda f, x: vmap(f)(torch.stack([x, 1.1 * x])),
    "hessian": lambda f, x: hessian(lambda y: f(y)[-1])(x),
    "vmap-grad": lambda f, x: vmap(grad(lambda y: f(y)[-1]))(torch.stack([x, 1.1 * x])),
    "vmap-jacfwd": lambda f, x: vmap(jacfwd(f))(torch.stack([x, 1.1 * x])),
    "vmap-hessian": lambda f, x: vmap(hessian(lambda y: f(y)[-1]))(torch.stack([x, 1.1 * x])),
    "jacrev-jacrev": lambda f, x: jacrev(jacrev(lambda y: f(y)[-1]))(x),
    "jacrev-jacfwd": lambda f, x: jacrev(jacfwd(lambda y: f(y)[-1]))(x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("name", "outcomes"), [("policy", 3), ("p", 4), ("r", 3), ("counts", 4), ("gamma", 3)]
)
def test_transforms_agree_with_unrolled_autodiff(transform, name, outcomes):
    dense, sparse, reference = (
        TRANSFORMS[transform](as_function_of(name, f, storage, outcomes), tensors(outcomes)[name])
        for f, storage in ((engine, "dense"), (engine, "sparse"), (unrolled, None))
    )
    assert_close(dense, reference)
    assert_close(sparse, reference)


def test_nested_forward_mode_is_right_when_dense_and_refused_when_sparse():
    def second(compute, storage):
        return jacfwd(jacfwd(as_function_of("policy", compute, storage, 3)))(tensors(3)["policy"])

    assert_close(second(engine, "dense"), second(unrolled, None))
    with pytest.raises(tu.InputError, match="hessian"):
        second(engine, "sparse")


def check_both_orders(f, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(f, inputs, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(f, inputs, fast_mode=True)


@storages
@pytest.mark.parametrize("outcomes", [3, 4])
def test_gradcheck_on_given_models(storage, outcomes):
    check_both_orders(lambda *given: engine(storage, *given), tensors(outcomes).values())


@storages
@pytest.mark.parametrize(
    "estimator", [tu.Empirical(), tu.Dirichlet(0.3, 1), tu.Frequentist(1)], ids=type
)
def test_gradcheck_through_the_estimators(storage, estimator):
    statistics = random_log(0, states=3, actions=2, rows=20, ending=0).statistics()

    def f(count, reward, policy, gamma):
        model = tu.estimate(
            statistics.replace(count=count, reward_mean=reward), estimator, storage=storage
        )
        each = (tu.evaluate(model, policy, gamma=gamma, method=x) for x in ("full", "duipi"))
        return torch.cat([*map(figures, each)])

    counts = statistics.count.double() + 0.5
    check_both_orders(
        f, (counts, statistics.reward_mean, random_policy(0, 3, 2), tensors(3)["gamma"])
    )


@storages
def test_gradients_are_finite_where_sigma_is_zero_and_actions_tie(storage):
    statistics = log_of(*[(s, a, 0.0, s) for s in range(3) for a in range(2)] * 2).statistics()

    def f(reward, logits):
        model = tu.estimate(statistics.replace(reward_mean=reward), storage=storage)
        given = figures(tu.evaluate(model, logits.softmax(-1), gamma=0.5))
        return given.sum() + figures(tu.solve(model, gamma=0.5)).sum()

    by_reward, by_logits = grad(f, (0, 1))(statistics.reward_mean, START.new_zeros(3, 2))
    assert by_logits.isfinite().all()
    # Raising every reward by 1 raises six Q and one J by 2, in both solutions.
    assert_close(by_reward.sum(), 28)


@storages
@pytest.mark.parametrize("mode", ["backward", "grad", "jacfwd"])
def test_solve_passes_gradients_through_the_values_of_its_policy(storage, mode):
    given = tensors(4)

    def best(r):
        model = tu.Model.from_tensors(given["p"].softmax(-1), r, storage=storage)
        return tu.solve(model, gamma=0.8)

    def f(r):
        return best(r).expected_return().value

    r = given["r"][..., 0]
    found = {
        "backward": lambda f: lambda r: torch.autograd.grad(f(r.requires_grad_()), r)[0],
        "grad": grad,
        "jacfwd": jacfwd,
    }[mode](f)(r.clone())
    assert_close(found, best(r).occupancy())


def test_the_tape_does_not_grow_with_the_number_of_sweeps():
    model = tu.estimate(random_log(0, states=40, rows=300, ending=0), storage="sparse")

    def saved(gamma):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()), lambda _: None
        ):
            tu.evaluate(model, random_policy(0, 40).requires_grad_(), gamma=gamma).expected_return()
        return sum(sizes)

    assert saved(0.1) == saved(0.999) > 0


def bound(solution):
    j = solution.expected_return()
    return j.value - 2 * j.std + solution.q_std.sum()


@storages
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_looking_without_gradients_first_changes_no_gradient(storage, mode):
    statistics = random_log(0).statistics()

    def gradients(look):
        counts, policy = (statistics.count.double() + 0.5).requires_grad_(), random_policy(0)
        model = tu.estimate(statistics.replace(count=counts), tu.Dirichlet(0.1), storage=storage)
        solution = tu.evaluate(model, policy.requires_grad_(), gamma=0.9)
        if look:
            with mode():
                bound(solution), solution.sample_q(samples=1, seed=0)
                tu.solve(model, gamma=0.9, xi=1)
        return torch.autograd.grad(bound(solution), (counts, policy))

    for after_a_look, fresh in zip(gradients(True), gradients(False), strict=True):
        assert_close(after_a_look, fresh)


@storages
@pytest.mark.parametrize("xi", [-1, 1])
@pytest.mark.parametrize("transform", [grad, jacfwd])
def test_every_search_passes_gradients_to_the_uncertainty(storage, xi, transform):
    given = tensors(4)

    def model(counts):
        return tu.Model.from_tensors(
            given["p"].softmax(-1), given["r"], counts=counts, storage=storage
        )

    policy = tu.solve(model(given["counts"]), gamma=0.8, xi=xi).policy
    found = transform(lambda n: bound(tu.solve(model(n), gamma=0.8, xi=xi)))(given["counts"])
    held = grad(lambda n: bound(tu.evaluate(model(n), policy, gamma=0.8)))(given["counts"])
    assert_close(found, held)


def test_vmap_through_solve_is_refused():
    p, r = tensors(4)["p"].softmax(-1), tensors(4)["r"]
    with pytest.raises(tu.InputError, match="batch dimensions"):
        vmap(lambda r: tu.solve(tu.Model.from_tensors(p, r), gamma=0.5).q)(torch.stack([r, r]))
