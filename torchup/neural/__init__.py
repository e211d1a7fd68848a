"""Error bars for Q-functions that are neural networks, on logs with vector states."""

from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.networks.corrected import Corrected
from torchup.networks.fit import Fit
from torchup.networks.fitting import correct, evaluate, solve
from torchup.networks.learned import LearnedPolicy, load_policy
from torchup.networks.training import Training
from torchup.neural.decisions import compare, rank
from torchup.neural.features import Features

__all__ = [
    "Comparison",
    "Corrected",
    "Features",
    "Fit",
    "LearnedPolicy",
    "Ranking",
    "Training",
    "compare",
    "correct",
    "evaluate",
    "load_policy",
    "rank",
    "solve",
]
