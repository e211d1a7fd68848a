"""Next states, ends of episodes and several files."""

import random
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import assert_same_statistics, read_both_ways, rows_of

import torchup as tu
from torchup.io import database, logs, reader
from torchup.io.options import ReadOptions

CUT_OFF = "no next state"


def test_terminated_keeps_its_last_reward_and_truncated_is_not_terminal(file):
    path = file(
        "obs,action,reward,terminals,timeouts\n"
        "a,0,1,0,0\nb,0,2,1,0\nc,0,3,0,0\nd,0,4,0,1\ne,0,5,1,1\n"
    )
    log = read_both_ways(path)
    assert rows_of(log) == [
        ("a", 0, 1, "b"),
        ("b", 0, 2, None),
        ("c", 0, 3, "d"),
        ("e", 0, 5, None),
    ]
    assert log.truncated.tolist() == [False, False, True, True]
    assert log.episode.tolist() == [0, 0, 1, 2]


def test_unmarked_episodes_are_cut_off_unless_told(file):
    path = file("episode,s,a,r\nx,1,0,1\ny,5,0,2\nx,2,0,3\ny ,6,0,4\n")
    with pytest.warns(tu.TorchupWarning, match="2 episode.*cut off.*--episode-end terminated"):
        assert rows_of(read_both_ways(path)) == [(1, 0, 1, 2), (5, 0, 2, 6)]
    log = read_both_ways(path, episode_end="terminated")
    assert rows_of(log) == [(1, 0, 1, 2), (2, 0, 3, None), (5, 0, 2, 6), (6, 0, 4, None)]


def test_a_last_row_may_hold_the_state_alone(file):
    path = file("episode,s,a,r,done\n1,a,0,1,0\n1,b,,,1\n2,a,0,2,0\n2,c,,,\n")
    assert rows_of(read_both_ways(path)) == [("a", 0, 1, None), ("a", 0, 2, "c")]
    with pytest.raises(tu.InputError, match=r"row 2.*'a' is empty"):
        tu.read_log(file("episode,s,a,r\n1,a,0,1\n1,b,,1\n"))


def test_done_beside_a_time_limit(file):
    header = "s,a,r,sp,done,timeout\n"
    log = tu.read_log(either := file(header + "1,0,0,2,1,1\n1,0,0,2,1,0\n"))
    assert log.terminated.tolist() == [False, True]
    assert tu.read_log(either, terminated="done").terminated.all()
    for unset in ("0", ""):
        apart = tu.read_log(file(header + f"1,0,0,2,1,1\n1,0,0,2,{unset},1\n"))
        assert apart.terminated.tolist() == [True, False]


def test_na_after_a_terminal_step_is_a_state_only_if_some_row_starts_there(file):
    log = read_both_ways(file("s,a,r,sp,done\n1,0,0,2,0\n2,0,1,NA,1\n"))
    assert list(log.states) == [1, 2]
    with pytest.warns(tu.TorchupWarning, match="'NA', which is one more state"):
        log = read_both_ways(file("s,a,r,sp,done\nNA,0,0,EU,0\nEU,0,1,NA,1\n"))
    assert [log.states[i] for i in log.next_state] == ["EU", "NA"]


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["9", "10", "11"], {}),
        (["2024-01-31", "2024-02-01 08:00", "2024/02/02"], {}),
        (["2024-01-01T12:00:00+05:00", "2024-01-01T08:00:00Z", "2024-01-01T07:00:00-02:00"], {}),
        (["31.01.2024", "1 Feb 2024", "02.02.2024 10:00"], {}),
        (["2024-01-31 9:00 AM", "2024-01-31 12:30 PM", "2024-01-31 1:00:00 PM"], {}),
        (["31 Jan 2024 12:30 AM", "31 Jan 2024 9:00 AM", "31 Jan 2024 1:00 PM"], {}),
        (["2023-12", "2024-01", "2024-02"], {}),
        (["9:00 AM", "12:30", "1:00:00pm"], {}),
        (["9:59", "10:00:01", "10:01"], {}),
        (["02/01/2024", "01/02/2024", "13/02/2024"], {"time_format": "%d/%m/%Y"}),
    ],
)
def test_time_orders_the_rows(file, times, options):
    path = file(f"when,s,a,r,done\n{times[2]},c,0,3,1\n{times[0]},a,0,1,0\n{times[1]},b,0,2,0\n")
    expected = [("a", 0, 1, "b"), ("b", 0, 2, "c"), ("c", 0, 3, None)]
    assert rows_of(tu.read_log(path, time="when", **options)) == expected


def test_a_clock_time_goes_with_the_date_beside_it(file):
    path = file("date,time,s,a,r,done\n2024-01-02,8:00,b,0,2,1\n2024-01-01,23:00,a,0,1,0\n")
    for time in (None, "date,time", ["date", "time"]):
        assert rows_of(read_both_ways(path, time=time)) == [("a", 0, 1, "b"), ("b", 0, 2, None)]


def test_a_time_that_may_be_a_duration_is_refused_if_it_moves_rows(file):
    path = file("episode,time,s,a,r\n0,0.7,a,0,1\n0,0.2,b,0,2\n1,0.9,a,0,1\n1,0.1,b,0,2\n")
    ends = {"episode_end": "terminated"}
    with pytest.raises(tu.InputError, match=r"'time' would change the order.*--time none"):
        tu.read_log(path, **ends)
    assert rows_of(tu.read_log(path, time="time", **ends))[0] == ("b", 0, 2, "a")
    assert rows_of(tu.read_log(path, time="none", **ends))[0] == ("a", 0, 1, "b")


def test_a_gap_in_a_step_counter_gets_a_warning(file):
    def log(*steps):
        return file("step,s,a,r\n" + "".join(f"{step},a,0,1\n" for step in steps))

    with pytest.warns(tu.TorchupWarning, match="'step' skips ahead 1 time"):
        tu.read_statistics(log(0, 1, 2, 5, 6), episode_end="terminated")
    assert len(tu.read_log(log(0, 5, 10, 15), episode_end="terminated")) == 4


def test_unclear_times(file):
    with pytest.raises(tu.InputError, match=r"'01/02/2024'.*--time-format"):
        tu.read_log(file("date,s,a,r\n01/02/2024,a,0,1\n"))
    with pytest.raises(tu.InputError, match="out of order and has repeats"):
        tu.read_log(file("t,s,a,r\n1,a,0,1\n0,b,0,1\n1,c,0,1\n0,d,0,1\n"))
    with pytest.warns(tu.TorchupWarning, match="'t' repeats 1 time"):
        tu.read_log(file("t,s,a,r,done\n0,a,0,1,0\n1,a,0,1,0\n1,b,0,1,1\n"))


def test_a_step_counter_that_restarts_marks_episodes(file):
    with pytest.warns(tu.TorchupWarning, match=CUT_OFF):
        log = read_both_ways(file("step,s,a,r\n0,a,0,1\n1,b,0,2\n0,c,0,3\n1,d,0,4\n"))
    assert rows_of(log) == [("a", 0, 1, "b"), ("c", 0, 3, "d")]


def test_rows_without_any_marks_are_one_run(file):
    with pytest.warns(tu.TorchupWarning, match="one unbroken run"):
        log = read_both_ways(file("s,a,r\na,0,1\nb,0,2\nc,0,3\n"))
    assert rows_of(log[~log.open_ended]) == [("a", 0, 1, "b"), ("b", 0, 2, "c")]
    assert log.episode is None


def test_flags_mark_episodes_only_where_the_rows_chain(file):
    chained = read_both_ways(file("s,a,r,sp,done\n1,0,0,2,0\n2,0,0,3,1\n4,0,0,1,1\n"))
    assert chained.statistics().start_counts.tolist() == [1, 0, 0, 1]
    shuffled = read_both_ways(file("s,a,r,sp,done\n1,0,0,2,0\n4,0,0,1,1\n2,0,0,3,1\n"))
    assert shuffled.episode is None


def test_several_files_make_one_log(file, tmp_path):
    file("episode,s,a,r,done\n0,7,0,1,0\n0,8,0,2,1\n", "day1.csv")
    file("Episode;State;Action;Reward;Done\n1;007;0;0,5;yes\n", "day2.csv")
    log = read_both_ways(tmp_path / "day*.csv")
    assert rows_of(log) == [("7", 0, 1, "8"), ("8", 0, 2, None), ("007", 0, 0.5, None)]
    file("episode,s,a,r,done\n", "day3.csv")
    with pytest.warns(tu.TorchupWarning, match="day3.*no transitions"):
        assert len(tu.read_log(tmp_path / "day*.csv")) == 3
    with pytest.raises(tu.InputError, match="named twice"):
        tu.read_log([tmp_path / "day*.csv", tmp_path / "day1.csv"])
    with pytest.raises(tu.InputError, match="There is no file"):
        tu.read_log(tmp_path / "night*.csv")


def test_episodes_run_on_across_files_only_if_time_says_so(file):
    header = "episode,t,s,a,r\n"
    early, late = file(header + "0,0,a,0,1\n0,1,b,0,2\n"), file(header + "0,2,c,0,3\n")
    ends = {"episode_end": "terminated"}
    assert [row[3] for row in rows_of(read_both_ways([late, early], **ends))] == ["b", "c", None]
    again = file(header + "0,0,c,0,3\n")
    assert [row[3] for row in rows_of(read_both_ways([early, again], **ends))] == ["b", None, None]
    assert tu.read_log([early, late], time="none", **ends).terminated.sum() == 2
    untimed = [file("episode,s,a,r\n0,a,0,1\n1,b,0,2\n") for _ in range(2)]
    with pytest.raises(tu.InputError, match=r"2 id.*another file.*--time none"):
        tu.read_log(untimed, **ends)


STEP = st.tuples(st.integers(0, 4), st.sampled_from("lr"), st.integers(-3, 3))
EPISODES = st.lists(
    st.tuples(st.lists(STEP, min_size=2, max_size=4), st.booleans()), min_size=1, max_size=12
)


@settings(max_examples=12)
@given(EPISODES, st.randoms(use_true_random=False))
def test_shuffled_episodes_give_the_transitions_that_were_written(episodes, rng):
    table, expected = [], []
    for number, (steps, finished) in enumerate(episodes):
        for t, (s, a, r) in enumerate(steps):
            last = t == len(steps) - 1
            table.append((number, t, s, a, r, last and finished))
            if finished or not last:
                expected.append((s, a, r, None if last else steps[t + 1][0]))
    rng.shuffle(table)
    columns = dict(
        zip(["episode", "t", "s", "a", "r", "done"], zip(*table, strict=True), strict=True)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*{CUT_OFF}")
        log = read_both_ways(columns)
    assert sorted(rows_of(log), key=str) == sorted(expected, key=str)
    starts = sorted(log.states[s] for s in log.state[log.first].tolist())
    assert starts == sorted(steps[0][0] for steps, _ in episodes)


@pytest.mark.parametrize(
    "columns", ["episode,s,a,r,done", "s,a,r,sp,done", "t,s,a,r", "s,a,r,note"]
)
@pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
def test_reading_in_pieces_equals_reading_whole(file, monkeypatch, columns):
    rng, lines, state, episode, t = random.Random(0), [columns], 0, 0, 0
    for _ in range(300):
        row = {"episode": episode, "t": t, "s": state, "a": rng.randrange(2), "r": rng.random()}
        row |= {
            "sp": rng.randrange(5),
            "done": rng.random() < 0.4,
            "note": '"x\n1,1,1,y\n1,1,1,z\n"',
        }
        lines.append(",".join(str(row[name]) for name in columns.split(",")))
        state, episode, t = (0, episode + 1, 0) if row["done"] else (row["sp"], episode, t + 1)
    path = file("\n".join(lines))
    whole = tu.read_log(path)
    monkeypatch.setattr(database, "_PIECE_ROWS", 23)
    monkeypatch.setattr(reader, "ROWS_WORTH_HOLDING", 50)
    monkeypatch.setattr(logs, "ROWS_WORTH_HOLDING", 50)
    streamed, _ = logs.stream_log(path, ReadOptions())
    assert not isinstance(streamed, tu.Transitions) and len(streamed) == len(whole)
    assert_same_statistics(streamed.statistics(), whole.statistics())
    assert_same_statistics(tu.read_statistics(path), whole.statistics())
    for log in (tu.read_log(path), streamed.sample()):
        assert rows_of(log) == rows_of(whole)
        assert log.other_columns.keys() == whole.other_columns.keys()
        for name in ("first", "truncated", "episode", "time"):
            one, other = getattr(log, name), getattr(whole, name)
            assert one is other is None or torch.equal(one, other)
