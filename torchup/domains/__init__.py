"""Benchmark MDPs with known answers, logs drawn from them, and the bridge to Gymnasium."""

from torchup.domains.archery import archery
from torchup.domains.bandit import bandit
from torchup.domains.catalogue import NAMES, gymnasium_env, make, simulator
from torchup.domains.continuous_wet_chicken import ContinuousWetChicken
from torchup.domains.counts import sample_counts
from torchup.domains.deep_sea import deep_sea
from torchup.domains.domain import Domain
from torchup.domains.environment import Environment, Simulator, Step
from torchup.domains.from_gymnasium import GymnasiumSimulator
from torchup.domains.garnet import garnet
from torchup.domains.grid import grid
from torchup.domains.hidden.world import HiddenWorld
from torchup.domains.icu_sepsis import icu_sepsis
from torchup.domains.inventory import inventory
from torchup.domains.river_swim import river_swim
from torchup.domains.rules import Branch, from_rule
from torchup.domains.sampling import sample, sample_pairs
from torchup.domains.six_arms import six_arms
from torchup.domains.trap import trap
from torchup.domains.two_state import two_state
from torchup.domains.wet_chicken import wet_chicken
from torchup.domains.wet_chicken_2d import wet_chicken_2d

__all__ = [
    "NAMES",
    "Branch",
    "ContinuousWetChicken",
    "Domain",
    "Environment",
    "GymnasiumSimulator",
    "HiddenWorld",
    "Simulator",
    "Step",
    "archery",
    "bandit",
    "deep_sea",
    "from_rule",
    "garnet",
    "grid",
    "gymnasium_env",
    "icu_sepsis",
    "inventory",
    "make",
    "river_swim",
    "sample",
    "sample_counts",
    "sample_pairs",
    "simulator",
    "six_arms",
    "trap",
    "two_state",
    "wet_chicken",
    "wet_chicken_2d",
]
