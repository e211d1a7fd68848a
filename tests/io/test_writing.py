"""Tables, policies and logs read back as they were written, and no write loses anything."""

import csv
import os
import stat

import pytest
import torch
from support.logs import rows_of

import torchup as tu
from torchup.io import atomic_write, check_output, write_table

SUFFIXES = ["csv", "tsv", "csv.gz", "parquet"]
LABELS = ["=1+1", "'=1+1", "+1", "-X-O", "@sum", "-1.5", "007", "NA", 'a,"b"\nc', "'tis", "東京"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_policy_reads_back(tmp_path, suffix):
    policy = {label: {"=go": 1 / 3, "stay": 2 / 3} for label in LABELS}
    tu.write_policy(path := tmp_path / f"policy.{suffix}", policy)
    assert tu.read_policy(path) == policy


def test_no_cell_is_a_spreadsheet_formula(tmp_path):
    write_table(path := tmp_path / "t.csv", {"=name": LABELS, "q": -torch.ones(len(LABELS))})
    with path.open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {cell for cell in cells if cell[0] in "=+-@"} == {"-1.5", "-1.0"}
    assert {"'=1+1", "'=name"} <= set(cells)


@pytest.mark.parametrize(
    "policy", [{1: 0, 20: 1}, {(1, "a"): "up", (2, "b"): "down"}, {10**30: 0, 2**63: 1, -1: 1}]
)
def test_a_deterministic_policy_reads_back(tmp_path, policy):
    tu.write_policy(path := tmp_path / "policy.csv", policy)
    assert tu.read_policy(path) == {state: {action: 1} for state, action in policy.items()}


def test_a_long_policy_reads_back(tmp_path):
    policy = {state: {state % 3: 1} for state in range(50_000)}
    tu.write_policy(path := tmp_path / "policy.csv", policy)
    assert tu.read_policy(path) == policy


def test_a_policy_as_people_save_it(file):
    text = (
        '\ufeffMy policy;;\r\n"State";"Action";"Prob";q\r\n\r\n 1 ;a;0,25;\r\n1;b;0,750;\r\n;;;\r\n'
    )
    assert tu.read_policy(file(text)) == {1: {"a": 0.25, "b": 0.75}}
    assert tu.read_policy(file("s;a;p\n1;a;12,5 %\n1;b;87.5%\n")) == {1: {"a": 0.125, "b": 0.875}}
    table = {"where": ["x"], "do": ["y"]}
    assert tu.read_policy(table, state="where", action="do") == {"x": {"y": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action\n", "policy is empty"),
        ("state,q\n1,2\n", "no action column"),
        ("state,action,weight\n1,a,.5\n1,b,.5\n", "row 2.*no probability column.*weight"),
        ("state,action,p\n1,a,.5\n1,a,.5\n", "row 2.*'a' twice"),
        ("state,action,p\n1,a,-1\n", "row 1.*'-1'.*probability"),
        ("state,action,p\n1,a,1\n2,a,0,5\n", "line 3 has 4 cells"),
    ],
)
def test_bad_policies(file, text, message):
    with pytest.raises(tu.InputError, match=message):
        tu.read_policy(file(text))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_log_reads_back(tmp_path, suffix):
    path, rewards = tmp_path / f"log.{suffix}", [0.1 + 0.2, -1e-300, 3]
    states = [("=a", 1), ("b", 2), ("b", 2)]
    marks = {"terminated": [0, 1, 0], "truncated": [0, 1, 1], "episode": [0, 0, 1]}
    log = tu.Transitions(states, ["-l", "r", "r"], rewards, states[::-1], count=[1, 2, 3], **marks)
    tu.write_log(path, log)
    back = tu.read_log(path)
    assert rows_of(back) == rows_of(log)
    for name in (*marks, "count"):
        assert torch.equal(getattr(back, name), getattr(log, name))
    vectors = torch.tensor([[0.1, 2.0]] * 3, dtype=torch.float64)
    tu.write_log(path, tu.Transitions(vectors, [0, 1, 0], rewards, -vectors))
    assert torch.equal(tu.read_log(path, vector=True).next_state, -vectors)


def test_bad_outputs(tmp_path):
    for path, message in [("t.xlsx", "a table goes to"), ("no/t.csv", "no folder"), ("", "folder")]:
        with pytest.raises(tu.InputError, match=message):
            write_table(tmp_path / path, {"a": [1]})
    assert not list(tmp_path.iterdir())


def test_an_input_is_recognised_by_any_name(file, tmp_path):
    log = file("x")
    (tmp_path / "soft").symlink_to(log)
    (tmp_path / "hard").hardlink_to(log)
    for out in (log, tmp_path / "soft", tmp_path / "hard"):
        with pytest.raises(tu.InputError, match="overwrite the input"):
            check_output(out, [log])
    check_output(file("y"), [log])


def test_a_failed_write_leaves_the_old_file(file, tmp_path):
    path = file("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs modes and named pipes")
def test_a_write_keeps_links_modes_and_pipes(file, tmp_path):
    (path := file("old")).chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(path)
    write_table(link, {"a": [1]})
    assert link.is_symlink() and path.read_text() == "a\n1\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as end:
        write_table(pipe, {"a": [2]})
        assert end.read() == b"a\n2\n"
