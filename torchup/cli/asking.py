"""From the flags of a command to its `Study`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from torchup.cli.flag_groups import Command, flag_group
from torchup.cli.given_models import open_log_or_domain
from torchup.cli.options import ModelFlags, fits_model
from torchup.cli.questions import Question
from torchup.cli.reading import LogSource

if TYPE_CHECKING:
    from torchup.cli.study import Study

# The flags that only some of the commands take.
OF_POLICY_FILES = ("otherwise", "skip_unknown_states")
OF_LEARNING = ("forbid", "min_count", "depth", "limit")
OF_SIDE_RESULTS = ("also", "by")
OF_FEATURES = ("features", "learner")


def asks(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command LOG... and the shared flags in place of its parameter `study`."""

    @flag_group("source", open_log_or_domain)
    @fits_model
    @flag_group("question", Question, without)
    def open_study(question: Question, flags: ModelFlags, source: LogSource) -> "Study":
        # Only now is torch imported, so that --help is quick.
        from torchup.cli.study import Study

        return Study(source=source, flags=flags, **vars(question)).ready_to_read()

    return flag_group("study", open_study)
