"""Before the CUDA loop is trusted on a device, it must repeat a few steps of plain torch there."""

import warnings
from dataclasses import replace
from functools import cache

import torch

from torchup import domains
from torchup.errors import TorchupWarning
from torchup.online.agent import Agent
from torchup.online.session import Session

_STEPS, _TRIALS = 24, 3


def fall_back_unless_sound(session: Session) -> None:
    agent = session.agent
    if not (session.tabular and isinstance(agent, Agent) and agent.compiled and agent.on_gpu):
        return
    kind: type = type(agent)
    if fault := _fault(kind, agent.q.device):
        agent.compiled = False
        warnings.warn(
            f"The compiled CUDA loop failed its check on {agent.device}, so the run uses plain "
            f"torch, which is slower. {fault}",
            TorchupWarning,
            stacklevel=4,
        )


def trial_session(kind: type[Agent], device: torch.device, *, compiled: bool) -> Session:
    """A small run with Gaussian rewards, terminations, a time limit and action masks."""
    garnet = domains.garnet(states=5, actions=3, successors=3, seed=1)
    domain = replace(
        garnet,
        terminated=garnet.successor == 3,
        horizon=6,
        available=garnet.reward[..., 0] > garnet.reward[..., 0].amin(-1, keepdim=True),
        reward_std=garnet.probability,
    )
    settings = {"gamma": domain.gamma, "trials": _TRIALS, "sweeps": 2}
    agent = kind.for_task(domain, **settings, device=device, compiled=compiled)
    return Session(domain, None, agent, _STEPS, _TRIALS)


@cache
def _fault(kind: type[Agent], device: torch.device) -> str | None:
    def results(compiled: bool) -> dict[str, torch.Tensor]:
        session = trial_session(kind, device, compiled=compiled)
        session.advance(_STEPS)
        return session.state_dict() | session.trajectory.until(_STEPS)

    expected = results(False)
    try:
        found = results(True)
    except Exception as error:
        # numba and the driver share no base class for their errors.
        first_line = str(error).strip().partition("\n")[0]
        return f"It raised {type(error).__name__}: {first_line}"
    for name, table in expected.items():
        if not torch.allclose(found[name].double(), table.double(), rtol=1e-9, atol=1e-12):
            return f"Its {name} differs."
    return None
