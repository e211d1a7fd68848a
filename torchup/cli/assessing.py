"""What compare, rank and budget share."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.cli.options import ModelFlags
from torchup.cli.reading import LogSource
from torchup.errors import InputError, first_few

if TYPE_CHECKING:
    from torchup.assessment.tables import ModelWithRows
    from torchup.data.estimate import Estimate

Level = Annotated[float, typer.Option("--level", help="The probability that an interval holds.")]
LearningXi = Annotated[
    float, typer.Option("--xi", help="For learn: the caution, as in solve --scheme safe.")
]

IF_LEARNED_HERE = (
    "If a policy was learned from the log that assesses it, its interval is optimistic. "
    "For an honest one, use a fresh log or: torchup compare --new learn"
)
_WORDS = ("logged", "learn")


def is_file(policy: str) -> bool:
    return policy not in _WORDS


def reuse_notes(*policies: str) -> list[str]:
    """The caution that any policy file needs, as nothing in it tells which log it came from."""
    return [IF_LEARNED_HERE] * any(map(is_file, policies))


def read_policy(source: LogSource, policy: str) -> Any:
    if not is_file(policy):
        return policy
    if source.skip_unknown_states:
        # That needs the log's states, which come with its rows in one reading.
        source.log()
    return source.policy(policy)


def check_outputs(
    source: LogSource, policies: Iterable[str], out: Path | None, report: Path | None
) -> None:
    """Refuse, before any work, to overwrite an input, or one output with the other."""
    from torchup.io import check_output

    for path in (out, report):
        check_output(path, [*source.paths, *filter(is_file, policies)])
    if out and report and out.expanduser().resolve() == report.expanduser().resolve():
        raise InputError(f"--out and --report both name {out}. Give each its own file.")


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """The warnings shown meanwhile, so that a report can repeat them."""
    notes: list[str] = []
    show = warnings.showwarning

    def note(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if str(message) not in notes:
            notes.append(str(message))
        show(message, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield notes


def write_report(
    result: Any,
    path: Path | None,
    source: LogSource,
    about: str,
    notes: list[str],
    audit: "tu.Audit | None" = None,
) -> None:
    if path is not None:
        from torchup import report

        logs = first_few([each.name for each in source.paths])
        report.write_report(result, path, source=f"Log: {logs} · {about}", notes=notes, audit=audit)


def model_with_rows(source: LogSource, flags: ModelFlags) -> "ModelWithRows":
    from torchup.assessment.tables import ModelWithRows

    log = source.log()
    return ModelWithRows(flags.model(source), log)


def run_comparison(
    source: LogSource, flags: ModelFlags, new: str, old: str, **options: Any
) -> "tu.Comparison":
    after, before = read_policy(source, new), read_policy(source, old)
    if new != "learn":
        return tu.compare(model_with_rows(source, flags), after, before, **options)
    if source.saved is not None:
        raise InputError("learn splits the log, so it needs the log itself, not a saved model.")
    log = source.transitions()
    with output.progress_bar("Learning") as progress:
        return tu.compare(log, after, before, progress=progress, **options, **flags.options(source))


def thin_json(thin: "tu.ThinData") -> dict[str, Any]:
    return {"never": thin.never, "once": thin.once, "share": thin.share}


def describe_start(solution: "tu.Solution") -> str:
    starts, model = solution.start > 0, solution.model
    count, counted = int(starts.sum()), model.statistics and model.statistics.start_counts.any()
    if count > 1 and counted and solution.start is model.start:
        return f"as the log's episodes begin, in {count:,} states"
    return "all states equally" if count == len(starts) > 1 else model.states.first_few(starts)


def describe_setting(*solutions: "tu.Solution") -> str:
    starts = dict.fromkeys(map(describe_start, solutions))
    return f"Start: {'; '.join(starts)}. γ = {solutions[0].gamma:g}."


def describe_split(split: "tu.Split") -> str:
    return (
        f"Learned on {split.learning:,} transitions and assessed on the other "
        f"{split.assessing:,}, split by {split.by}."
    )


def describe_interval(estimate: "Estimate", level: float = 0.95) -> str:
    from torchup.data.estimate import rounded

    low, high = (rounded(float(end), float(estimate.std)) for end in estimate.interval(level))
    return f"{estimate} ({100 * level:g}% interval: {low} to {high})"


def describe_audited(quantity: str, audit: "tu.Audit", level: float = 0.95) -> str:
    """An estimate that the log cannot support is shown as the model's, and without an interval."""
    if audit.supported:
        return f"{quantity}: {describe_interval(audit.estimate, level)}"
    return f"{quantity}: cannot tell. The model alone says {audit.estimate}."
