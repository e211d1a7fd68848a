from . import domains as domains
from . import figures as figures
from . import neural as neural
from . import online as online
from .data.estimate import Estimate as Estimate
from .data.statistics import Statistics as Statistics
from .data.transitions import Transitions as Transitions
from .errors import ConvergenceError as ConvergenceError
from .errors import InputError as InputError
from .errors import MissingExtraError as MissingExtraError
from .errors import TooLargeError as TooLargeError
from .errors import TorchupError as TorchupError
from .errors import TorchupWarning as TorchupWarning

__version__: str
