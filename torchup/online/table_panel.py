"""What TensorBoard shows of the first trial's tables."""

import torch
from PIL.Image import Image
from torch import Tensor

from torchup.domains.environment import Simulator
from torchup.online import pictures
from torchup.online.agent import Agent

_MOST_PAIRS, _MOST_ACTIONS = 72, 8


def scalars(agent: Agent) -> dict[str, float]:
    actions = pictures.evenly(agent.n_actions, _MOST_ACTIONS).tolist()
    states = pictures.evenly(agent.n_states, _MOST_PAIRS // len(actions)).tolist()
    digits, visits = len(str(agent.n_states - 1)), agent.experience.count[0].sum(-1)
    pairs = [f"s{state:0{digits}}_a{action}" for state in states for action in actions]
    scalars = {"visits/pairs_tried": float(visits.count_nonzero())}
    for group, table in _tables(agent).items():
        scalars[f"{group}/mean"] = float((table * visits).sum()) / agent.steps
        values = table[states][:, actions].flatten().tolist()
        scalars |= {f"{group}/{pair}": x for pair, x in zip(pairs, values, strict=True)}
    return scalars


def images(agent: Agent, simulator: Simulator) -> dict[str, Image]:
    labels, visits = (simulator.states, simulator.action_names), agent.experience.count[0].sum(-1)
    # The value of an untried pair is the prior's, and would drown the others' scale.
    tables = {
        name: table.double().where(visits > 0, torch.nan).cpu().numpy()
        for name, table in _tables(agent).items()
    }
    images = {name: pictures.heat_map(table, *labels) for name, table in tables.items()}
    images["visits"] = pictures.heat_map(visits.cpu().numpy(), *labels, log_scale=True)
    if "q_std" in tables:
        images["q_bands"] = pictures.bands(tables["q"], tables["q_std"], *labels)
    return {f"tables/{name}": image for name, image in images.items()}


def _tables(agent: Agent) -> dict[str, Tensor]:
    return {"q": agent.q[0]} | ({} if agent.q_std is None else {"q_std": agent.q_std[0]})
