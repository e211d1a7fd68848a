"""From what a user passes as `learner=` or `--learner` to a `Learner` that suits the task."""

from collections.abc import Mapping
from typing import Any

from sklearn.ensemble import RandomForestRegressor
from torch import nn

from torchup.errors import InputError, check_choice
from torchup.learners.members import Member, of_regressor
from torchup.learners.network_stages import NetworkStages
from torchup.learners.sources import Finished, Network, Regression
from torchup.learners.stack import REGRESSIONS
from torchup.learners.stages import Stages
from torchup.learners.steps import ManySteps
from torchup.learners.task import MOST_STAGES, Learner, Task
from torchup.learners.training import Training

NAMES = ("auto", *REGRESSIONS, "forest")


def learner_for(task: Task, given: Any = "auto") -> Learner:
    if isinstance(given, Learner):
        return given
    given = Network(given, Training()) if isinstance(given, nn.Module) else given
    if isinstance(given, Network | Finished):
        return NetworkStages(given) if has_few_stages(task) else ManySteps(given)
    members = members_of(given)
    if has_few_stages(task):
        return Stages(members)
    if members is REGRESSIONS:
        return ManySteps()
    return ManySteps(Network() if given == "network" else Regression(members))


def has_few_stages(task: Task) -> bool:
    """Whether a regression for each stage serves, with weights from the episodes' beginnings."""
    is_short = task.horizon is not None and int(task.step.max()) < MOST_STAGES
    return is_short and not task.log.continuous_actions and task.given_starts is None


def members_of(given: Any) -> Mapping[str, Member]:
    """The regressions of a name or of a scikit-learn regressor."""
    if not isinstance(given, str):
        if isinstance(given, type) or not all(hasattr(given, name) for name in ("fit", "predict")):
            raise InputError(
                f"A learner is one of {', '.join(NAMES)}, a torch module, or a regressor with fit "
                f"and predict, such as RandomForestRegressor(); got {given!r:.60}."
            )
        return {type(given).__name__: of_regressor(given)}
    check_choice("learner", given, NAMES)
    if given == "forest":
        return {given: of_regressor(RandomForestRegressor(min_samples_leaf=5, max_features=1 / 3))}
    return REGRESSIONS if given == "auto" else {given: REGRESSIONS[given]}
