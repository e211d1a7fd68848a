"""Describes the public interface as JSON. Run on a release, it writes that release's record:

python tests/support/interface.py > tests/release/interface-VERSION.json
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import tempfile

import typer
from typer.testing import CliRunner

from torchup.cli.app import app

MODULES = ("torchup", "torchup.domains", "torchup.figures", "torchup.online", "torchup.neural")
# Their docstrings call these the engine's own.
ENGINE = {
    "torchup.Model": {"dynamics", "noise", "centred_reward", "reward_offset", "table"},
    "torchup.Solution": {"point", "modified"},
}
# Results that only the library makes, so that their constructors are no promise.
RESULTS = {
    *("Budget", "CheckResult", "Comparison", "Fit", "Model", "ProbedStd", "Propagated"),
    *("Ranking", "Run", "Solution", "Sweep"),
}
LOG = "log.csv --gamma 0.9"
JOBS = {
    "sample": "sample river-swim --steps 400 --out log.csv",
    "inspect": "inspect log.csv",
    "save": "save log.csv --out model.safetensors",
    "sample again": "sample river-swim --steps 100 --seed 1 --out more.csv",
    "update": "update model.safetensors more.csv",
    "inspect a model": "inspect model.safetensors",
    "solve": f"solve {LOG} --xi 1 --out policy.csv",
    "evaluate": f"evaluate {LOG} --policy logged",
    "compare": f"compare {LOG} --new learn --old logged",
    "rank": f"rank {LOG} --policy logged --policy policy.csv",
    "budget": f"budget {LOG} --policy logged --observations 10",
    "budget of a gain": f"budget {LOG} --new policy.csv --old logged",
    "check": "check",
    "explore": "explore river-swim --steps 20 --trials 2",
    "sweep": "sweep river-swim --steps 20 --trials 2",
}


def parameters(function):
    """[name, kind, default] of each; the default is None where the argument is required."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    plain = (type(None), bool, int, float, str)
    return [
        [
            each.name,
            each.kind.name,
            None
            if each.default is each.empty
            else repr(each.default if isinstance(each.default, plain) else ...),
        ]
        for each in found
    ]


def members(cls):
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    ours = [base for base in cls.__mro__ if base.__module__.startswith("torchup")]
    names = {*fields, *(name for base in ours for name in vars(base))}
    return sorted(name for name in names if not name.startswith("_"))


def names():
    """{dotted name: parameters, or None for what is not called}."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            called = inspect.isroutine(value) or (inspect.isclass(value) and name not in RESULTS)
            found[path] = parameters(value) if called else None
            for member in members(value) if inspect.isclass(value) else ():
                if member not in ENGINE.get(path, ()):
                    part = getattr(value, member, None)
                    is_method = inspect.isfunction(part) or inspect.ismethod(part)
                    found[f"{path}.{member}"] = parameters(part) if is_method else None
    return found


def flags():
    """{command: {flag: whether it is required}}."""
    return {
        name: {flag: each.required for each in command.params for flag in each.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }


def keys(value, path=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}/{key}"
            yield from keys(each, f"{path}/{key}")
    elif isinstance(value, list):
        for each in value:
            yield from keys(each, path)


def json_keys():
    """{job: the paths of all keys in its JSON}."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, job in JOBS.items():
            result = CliRunner().invoke(app, [*job.split(), "--json"], catch_exceptions=False)
            assert result.exit_code == 0, (job, result.stderr)
            found[name] = sorted(set(keys(json.loads(result.stdout))))
    return found


if __name__ == "__main__":
    record = {"names": names(), "flags": flags(), "json": json_keys()}
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in entries.items())
        + "\n}"
        for part, entries in record.items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
