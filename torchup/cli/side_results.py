"""How the commands show what --also and --by found."""

from collections.abc import Mapping
from typing import Any

import torchup as tu
from torchup.cli import auditing, output

Results = Mapping[Any, "tu.SideResult"]


def side_json(also: Results, by: Results) -> dict[str, Any]:
    def each(result: "tu.SideResult") -> dict[str, Any]:
        def figures(estimate: "tu.Estimate | None") -> Any:
            return estimate and auditing.estimate_json(estimate, result.level)

        found = {"estimate": figures(result.estimate), "level": result.level}
        if len(result.returns) != 1:
            new, old = map(figures, result.returns or (None, None))
            found |= {"new": new, "old": old, "verdict": result.verdict, "reason": result.reason}
        audit = auditing.audit_json(result.audit, result.level) if result.audit else {}
        return found | {"remark": result.remark, "size": result.size, **audit}

    return {
        "also": [{"outcome": name, **each(result)} for name, result in also.items()],
        "by": [{"subgroup": label, **each(result)} for label, result in by.items()],
    }


def show_side_results(also: Results, by: Results, column: str | None, *, paired: bool) -> None:
    from torchup.inference.wording import side_table

    for results, heading in ((also, None), (by, column)):
        if results:
            header, rows, notes = side_table(results, heading, paired=paired)
            output.say()
            output.print_table(header, rows, right=header[1 : len(header) - paired])
            for note in notes:
                output.say(note)
