"""What TensorBoard shows of the first trial's tables."""

import torch
from PIL.Image import Image
from torch import Tensor

from torchup.domains.environment import Simulator
from torchup.online import pictures
from torchup.online.agent import Agent

_MOST_PAIRS = 72
_MOST_ACTIONS = 8


class TablePanel:
    def __init__(self, agent: Agent, simulator: Simulator) -> None:
        self._agent, self._simulator = agent, simulator
        actions = pictures.evenly(agent.n_actions, _MOST_ACTIONS).tolist()
        states = pictures.evenly(agent.n_states, _MOST_PAIRS // len(actions)).tolist()
        pairs = [(state, action) for state in states for action in actions]
        digits = len(str(agent.n_states - 1))
        self._names = [f"s{state:0{digits}}_a{action}" for state, action in pairs]
        rows = [state * agent.n_actions + action for state, action in pairs]
        self._rows = torch.tensor(rows, dtype=torch.int64, device=agent.device)

    def scalars(self) -> dict[str, float]:
        visits = self._visits()
        scalars = {"visits/pairs_tried": float(visits.count_nonzero())}
        for group, table in self._tables().items():
            scalars[f"{group}/mean"] = float((table * visits).sum()) / self._agent.steps
            values = table.take(self._rows).tolist()
            scalars |= {f"{group}/{name}": x for name, x in zip(self._names, values, strict=True)}
        return scalars

    def images(self) -> dict[str, Image]:
        labels, visits = (self._simulator.states, self._simulator.action_names), self._visits()
        # The value of an untried pair is the prior's, and would drown the others' scale.
        tables = {
            name: table.double().where(visits > 0, torch.nan).cpu().numpy()
            for name, table in self._tables().items()
        }
        images = {name: pictures.heat_map(table, *labels) for name, table in tables.items()}
        images["visits"] = pictures.heat_map(visits.cpu().numpy(), *labels, log_scale=True)
        if "q_std" in tables:
            images["q_bands"] = pictures.bands(tables["q"], tables["q_std"], *labels)
        return {f"tables/{name}": image for name, image in images.items()}

    def _visits(self) -> Tensor:
        return self._agent.experience.count[0].sum(-1)

    def _tables(self) -> dict[str, Tensor]:
        agent = self._agent
        return {"q": agent.q[0]} | ({} if agent.q_std is None else {"q_std": agent.q_std[0]})
