"""Is the new policy better, how sure are we, and what data is missing?"""

from torchup.assessment.allocation import Budget, budget
from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.assessment.scores import score, thin_data
from torchup.assessment.splitting import Split
from torchup.assessment.tables import compare, rank
from torchup.data.evaluated import ThinData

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
