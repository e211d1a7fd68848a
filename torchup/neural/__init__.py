"""Error bars for Q-functions that are neural networks, on logs with vector states."""

from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.networks.corrected import Corrected
from torchup.networks.fit import Fit
from torchup.networks.fitting import correct, evaluate, solve
from torchup.networks.training import Training
from torchup.neural.decisions import compare, rank

__all__ = [
    "Comparison",
    "Corrected",
    "Fit",
    "Ranking",
    "Training",
    "compare",
    "correct",
    "evaluate",
    "rank",
    "solve",
]
