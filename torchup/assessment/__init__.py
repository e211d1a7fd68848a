"""Is the new policy better, how sure are we, and what data is missing?"""

from torchup.assessment.allocation import Budget, budget
from torchup.assessment.comparison import Comparison, compare
from torchup.assessment.ranking import Ranking, rank
from torchup.assessment.scores import score
from torchup.assessment.splitting import Split
from torchup.assessment.thin import ThinData, thin_data

__all__ = [
    "Budget",
    "Comparison",
    "Ranking",
    "Split",
    "ThinData",
    "budget",
    "compare",
    "rank",
    "score",
    "thin_data",
]
