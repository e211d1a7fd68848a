"""Error bars for Q-functions that are neural networks, on logs with vector states."""

from torchup.neural.decisions import Comparison, Ranking, compare, rank
from torchup.neural.fit import Fit
from torchup.neural.fitting import evaluate, solve
from torchup.neural.training import Training

__all__ = ["Comparison", "Fit", "Ranking", "Training", "compare", "evaluate", "rank", "solve"]
