"""Online exploration: agents, the loop that runs them, and its TensorBoard log."""

from torchup.online.agent import Agent
from torchup.online.agents import AGENTS, Auto, Duipi, DuipiQM, Full, MbieEb, Psrl, RMax, Ube
from torchup.online.exploration import explore
from torchup.online.loading import load_agent, resume
from torchup.online.neural.agent import Neural
from torchup.online.run import Interrupted, Run

__all__ = [
    "AGENTS",
    "Agent",
    "Auto",
    "Duipi",
    "DuipiQM",
    "Full",
    "Interrupted",
    "MbieEb",
    "Neural",
    "Psrl",
    "RMax",
    "Run",
    "Ube",
    "explore",
    "load_agent",
    "resume",
]
