"""A program written against a release keeps working. The records are never edited."""

import json
from pathlib import Path

import pytest
from support import interface

RECORDS = sorted(Path(__file__).parent.glob("interface-*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def breaks(old, new):
    """The ways in which a call that suited the `old` parameters could fail or change now."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    kinds = {kind for _, kind, _ in new}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            yield from [f"lost *{name}"] * (kind not in kinds)
        elif name not in now:
            yield f"lost {name}"
        elif kind in POSITIONAL and now[name][:2] != (place, kind):
            yield f"moved {name}"
        elif default is not None and now[name][2] != default:
            yield f"changed the default of {name}"
    before = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in before and default is None and not kind.startswith("VAR_"):
            yield f"requires {name}"


def test_there_is_a_record():
    assert RECORDS


def test_a_lost_moved_or_newly_required_argument_counts_as_a_break():
    old = interface.parameters(lambda a, b, c=1, *, d=2: None)
    assert not [*breaks(old, interface.parameters(lambda a, b=0, c=1, *, d=2, e=3: None))]
    assert [*breaks(old, interface.parameters(lambda b, a, c=2, *, e: None))] == [
        *("moved a", "moved b", "changed the default of c", "lost d", "requires e")
    ]


def test_the_names_and_their_arguments_remain(released):
    now = interface.names()
    assert [name for name in released["names"] if name not in now] == []
    called = {name: old for name, old in released["names"].items() if old}
    found = {name: [*breaks(old, now[name] or [])] for name, old in called.items()}
    assert {name: faults for name, faults in found.items() if faults} == {}


def test_the_flags_remain_and_no_new_one_is_required(released):
    now = interface.flags()
    for command, flags in released["flags"].items():
        assert flags.keys() <= now[command].keys(), command
        assert [flag for flag, needed in now[command].items() if needed > flags.get(flag, 0)] == []


def test_the_json_keys_remain(released):
    now = interface.json_keys()
    lost = {job: set(keys) - set(now[job]) for job, keys in released["json"].items()}
    assert {job: keys for job, keys in lost.items() if keys} == {}
