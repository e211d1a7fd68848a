"""Designs with one or two decisions and a known gain, most of them from the literature.

Each function draws one log, and gives it with the arguments of `compare` and the true gain.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

import torchup as tu

TREAT_ALL = {"new": "always=1", "old": "always=0", "horizon": 1}


class Drawn(NamedTuple):
    """`earns` is the new policy's own return, where a design states it."""

    log: tu.Transitions
    asking: dict[str, Any]
    truth: float
    earns: float = np.nan


def coin(random: np.random.Generator, chance: Any, size: int) -> np.ndarray:
    return (random.random(size) < chance).astype(np.int64)


def covariate_effect(random: np.random.Generator, rows: int = 4000) -> Drawn:
    """The effect differs from person to person, and is 0 on average."""
    x, action = random.normal(size=rows), coin(random, 0.5, rows)
    reward = action * x + 0.3 * random.normal(size=rows)
    return Drawn(tu.Transitions({"x": x}, action, reward), TREAT_ALL, 0.0)


def many_categories(random: np.random.Generator, rows: int = 20_000, levels: int = 400) -> Drawn:
    """Each postcode has a hidden level that drives both the action and the reward."""
    code = random.integers(levels, size=rows)
    hidden = random.normal(size=levels)[code]
    postcode = np.array([f"P{i}" for i in range(levels)])[code]
    action, reward = coin(random, expit(hidden), rows), hidden + random.normal(size=rows)
    return Drawn(tu.Transitions({"postcode": postcode}, action, reward), TREAT_ALL, 0.0)


def region_means(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """(N, 3) the mean rewards of `three_regions`."""
    first = (u < 0.6) & (v > 0.35)
    second = ((u / 0.6) ** 2 + (v / 0.35) ** 2 < 1) | (
        ((u - 1) / 0.4) ** 2 + ((v - 1) / 0.35) ** 2 < 1
    )
    return np.array([[3, 2, 1], [-1.5, 0, 1.5], [1.5, 2, 1.5]])[
        np.select([first, second], [0, 1], 2)
    ]


def region_chances(means: np.ndarray) -> np.ndarray:
    """(N, 3) those of its logging policy."""
    return np.where(means[:, :1] < 0, [0.4, 0.2, 0.4], [0.2, 0.6, 0.2])


def three_regions(random: np.random.Generator, rows: int = 2000) -> Drawn:
    """After Zhou, Athey and Wager. Of ten covariates, two tell which of three actions is best."""
    state = dict(zip("abcdueghvj", random.random((10, rows)), strict=True))
    means = region_means(state["u"], state["v"])
    chances = region_chances(means)
    action = (random.random((rows, 1)) > chances.cumsum(1)[:, :2]).sum(1)
    reward = means[np.arange(rows), action] + 2 * random.normal(size=rows)
    first, second = 0.6 * 0.65, np.pi / 4 * 0.35
    truth = -first + 1.5 * second + 0.5 * (1 - first - second)
    return Drawn(tu.Transitions(state, action, reward), TREAT_ALL, truth)


def two_stage(random: np.random.Generator, episodes: int = 2000) -> Drawn:
    """As in the R package polle. Always treating earns 1, and never treating 0."""
    l1, l2, l3 = random.normal(size=(3, episodes))
    c1 = random.normal(l1)
    a1 = coin(random, expit(c1), episodes)
    c2 = random.normal(l1 / 2 + a1)
    a2 = coin(random, expit(c2), episodes)

    def rows(first: Any, second: Any) -> np.ndarray:
        return np.stack([first, second], 1).ravel()

    log = tu.Transitions(
        {"l": rows(l1, l2), "c": rows(c1, c2)},
        rows(a1, a2),
        rows(l1 + a1 * c1, l2 + a2 * c2 + l3),
        {"l": rows(l2, l2), "c": rows(c2, c2)},
        terminated=np.tile([False, True], episodes),
        episode=np.arange(episodes).repeat(2),
    )
    return Drawn(log, TREAT_ALL | {"horizon": 2}, 1.0, earns=1.0)


def small_arm(random: np.random.Generator, form: str = "conversions", rows: int = 20_000) -> Drawn:
    """A/A tests in which few rows, few events or one unit make up an arm."""
    extra: dict[str, Any] = {}
    if form == "conversions":
        action, reward = coin(random, 0.98, rows), coin(random, 0.004, rows)
    elif form == "revenue":
        action = coin(random, 0.96, rows)
        reward = coin(random, 0.004, rows) * random.lognormal(3, 1, rows)
    else:
        region = random.integers(20, size=rows)
        action, extra = region < (1 if form == "one region" else 2), {"unit": region}
        reward = 0.3 * random.normal(size=20)[region] + random.normal(size=rows)
    log = tu.Transitions(np.zeros(rows, np.int64), 1 * action, reward, **extra)
    return Drawn(log, TREAT_ALL, 0.0)


def dropout(random: np.random.Generator, rows: int = 2000) -> Drawn:
    """Treatment helps the sick most, and the sick are the ones whose outcome is not seen."""
    sick, action = random.normal(size=rows), coin(random, 0.5, rows)
    reward = action * (1 + sick) - sick + random.normal(size=rows)
    unseen = coin(random, expit(1.2 * sick - 1), rows) == 1
    log = tu.Transitions({"sick": sick}, action, reward * ~unseen, unseen=unseen, propensity=0.5)
    return Drawn(log, TREAT_ALL, 1.0)


def kang_schafer(random: np.random.Generator, rows: int = 1000) -> Drawn:
    """After Kang and Schafer (2007), with an effect of 10. The log shows the causes distorted."""
    z = random.normal(size=(4, rows))
    action = coin(random, expit(np.array([-1, 0.5, -0.25, -0.1]) @ z), rows)
    reward = 210 + np.array([27.4, 13.7, 13.7, 13.7]) @ z + 10 * action + random.normal(size=rows)
    features = {
        "a": np.exp(z[0] / 2),
        "b": z[1] / (1 + np.exp(z[0])) + 10,
        "c": (z[0] * z[2] / 25 + 0.6) ** 3,
        "d": (z[1] + z[3] + 20) ** 2,
    }
    return Drawn(tu.Transitions(features, action, reward), TREAT_ALL, 10.0)


def shop(random: np.random.Generator, rows: int = 3000) -> Drawn:
    """A skewed amount, an income that is often empty, 60 branches, and rewards around 100,000."""
    past, income, branch = (
        random.normal(size=rows),
        random.normal(size=rows),
        random.integers(60, size=rows),
    )
    level, empty = 0.5 * random.normal(size=60)[branch], coin(random, 0.3, rows) == 1
    known = np.where(empty, -0.5, income)
    action = coin(random, expit(0.7 * past - 0.5 * known + level), rows)
    usual = np.exp(0.6 * past) + np.abs(known) + 2 * level
    reward = 1e5 + usual + action * (past > 0) + random.exponential(size=rows)
    features = {
        "spent": np.exp(2 * past),
        "income": np.where(empty, np.nan, income),
        "branch": np.array([f"B{i}" for i in range(60)])[branch],
    }
    return Drawn(tu.Transitions(features, action, reward), TREAT_ALL, 0.5)


def three_arms(random: np.random.Generator, rows: int = 2000) -> Drawn:
    """Eight covariates, of which three act through steps and products. No arm is better."""
    x = random.uniform(-1, 1, (8, rows))
    liking = np.exp([0 * x[0], 1.5 * x[0] * x[1] + (x[2] > 0.3), x[0] - x[2]])
    action = (random.random(rows) > (liking / liking.sum(0)).cumsum(0)).sum(0)
    usual = 2 * x[0] * x[1] + 1.5 * (x[2] > 0.3) + np.sin(3 * x[0])
    reward = usual + (action == 1) * x[3] + (1 + 0.5 * x[0]) * random.normal(size=rows)
    return Drawn(tu.Transitions(x.T, action, reward), TREAT_ALL, 0.0)


def hainmueller(random: np.random.Generator, rows: int = 1500) -> Drawn:
    """After Hainmueller (2012), with the weaker separation and the quadratic outcome."""
    covariance = [[2, 1, -1], [1, 1, -0.5], [-1, -0.5, 1]]
    normal = random.multivariate_normal(np.zeros(3), covariance, rows).T
    others = random.uniform(-3, 3, rows), random.chisquare(1, rows), coin(random, 0.5, rows)
    x = np.vstack([normal, *others])
    action = 1 * (np.array([1, 2, -2, -1, -0.5, 1]) @ x + 10 * random.normal(size=rows) > 0)
    reward = (x[0] + x[1] + x[4]) ** 2 + random.normal(size=rows)
    return Drawn(tu.Transitions(x.T, action, reward), TREAT_ALL, 0.0)


def clinic(random: np.random.Generator, rows: int = 4000) -> Drawn:
    """The frail get a drug that does nothing, in 40 hospitals. The outcome is survival."""
    age, mass = random.uniform(30, 90, rows), random.lognormal(3.25, 0.18, rows)
    smokes, diabetic = coin(random, 0.25, rows), coin(random, expit(mass / 5 - 7), rows)
    hospital, pressure = random.integers(40, size=rows), random.normal(110 + age / 3, 15)
    frail = (age / 60) ** 3 / 2 + ((mass - 25) / 8) ** 2 + smokes * (0.4 + diabetic)
    frail += 0.6 * (pressure > 150) + 0.4 * random.normal(size=40)[hospital]
    action, reward = (
        coin(random, expit(0.7 * frail - 1.5), rows),
        coin(random, expit(2.5 - frail), rows),
    )
    features = {"age": age, "mass": mass, "smokes": smokes, "diabetic": diabetic}
    features |= {"pressure": pressure, "hospital": np.char.add("H", hospital.astype(str))}
    return Drawn(tu.Transitions(features, action, reward), TREAT_ALL, 0.0)


def survey(random: np.random.Generator, rows: int = 2000) -> Drawn:
    """Forty answers on a scale of five reflect four traits. Some of the answers confound."""
    traits = random.normal(size=(4, rows)).repeat(10, 0)
    x = (0.7 * traits + 0.7 * random.normal(size=(40, rows))).round().clip(-2, 2)
    keen = x[::3].sum(0) / 8 + 0.4 * np.maximum(x[1], x[11]) - 0.2
    action = coin(random, expit(0.8 * keen), rows)
    reward = keen + 0.3 * x[25] + action * (0.2 + 0.2 * x[5]) + random.standard_t(5, rows)
    return Drawn(tu.Transitions(x.T, action, reward), TREAT_ALL, 0.2)
