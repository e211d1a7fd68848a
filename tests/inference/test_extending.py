"""A learner of one's own goes through the seam, with no change to the package."""

import numpy as np
import pytest

import torchup as tu
from torchup.learners.stages import Stages, stage_weights
from torchup.learners.task import HeldOut

RANDOM = np.random.default_rng(0)
AGE, ACTION = RANDOM.normal(size=400), np.arange(400) % 2
REWARD = ACTION + AGE + RANDOM.normal(size=400)
LOG = tu.Transitions({"age": AGE}, ACTION, REWARD, propensity=0.5)


class WeightsAlone:
    def held_out(self, task, policy):
        choices, zeros = task.choices(policy, task.log.state, task.step), np.zeros(len(task.log))
        values = dict.fromkeys(("q", "v", "next_v", "start_v"), zeros)
        weight = stage_weights(task, choices)[1]
        return HeldOut(method="weights", choices=choices, weight=weight, q_function=None, **values)


def test_a_learner_needs_one_method():
    result = tu.compare(LOG, "always=1", "always=0", horizon=1, learner=WeightsAlone())
    difference = REWARD[ACTION == 1].mean() - REWARD[ACTION == 0].mean()
    assert (float(result.gain.value), result.method) == (pytest.approx(difference), "weights")


def test_a_stack_gives_no_share_to_a_member_that_learns_its_rows_by_heart():
    def by_heart(sample):
        known = dict(zip(sample.inputs.standard[:, 0], sample.target, strict=True))
        return lambda rows: np.array([[known.get(x, 50.0)] * 2 for x in rows.standard[:, 0]])

    def knowing(sample):
        return lambda rows: rows.standard[:, :1] + np.arange(2)

    learner = Stages({"by heart": by_heart, "knowing": knowing})
    result = tu.compare(LOG, "always=1", "always=0", horizon=1, learner=learner)
    assert result.method == "a stack of regressions (knowing 100%)"
