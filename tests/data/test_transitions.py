import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.random_models import assert_close, log_of

import torchup as tu
from torchup.data.estimate import plus_minus


@pytest.mark.parametrize(
    ("labels", "ordered"),
    [
        ([10, 2, -1], [-1, 2, 10]),
        (["10", "2", "007"], ["2", "007", "10"]),
        (["10", "2", "a"], ["10", "2", "a"]),
        ([3.0, 1.0, 20.0], [1, 3, 20]),
        ([(10, "b"), (2, "b"), (2, "a")], [(2, "a"), (2, "b"), (10, "b")]),
        (np.array(["né", "a", "Z"]), ["Z", "a", "né"]),
        (torch.tensor([300_000, 1, 7]), [1, 7, 300_000]),
    ],
)
def test_labels_are_ordered_and_kept(labels, ordered):
    log = tu.Transitions(state=labels, action=[0] * 3, reward=[0] * 3, next_state=labels)
    assert log.states == ordered
    assert [log.states[i] for i in log.state] == list(labels)


def test_states_include_successors_and_are_found_by_text():
    log = log_of((7, "a", 0, 9), (7, "b", 0, 8))
    assert log.states == [7, 8, 9]
    assert log.states.index("9") == 2
    assert log_of(((1, "x"), 0, 0, (2, "y"))).states.index("(2, y)") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, float("nan")]}, "reward is nan in row 1"),
        ({"reward": [None, 1]}, "reward is None in row 0"),
        ({"reward": [1, float("inf")]}, "row 1"),
        ({"reward": ["x", 1]}, "reward must hold numbers"),
        ({"reward": [1]}, "differ in length"),
        ({"state": [0, None]}, "state is None in row 1"),
        ({"state": [0, 2], "n_states": 2}, "an index from 0 to 1"),
        ({"action": [0.5, 0], "n_actions": 2}, "action is 0.5 in row 0"),
        ({"terminated": ["no", "yes"]}, "true or false"),
        ({"count": [1, -1]}, "count is -1"),
        ({"state": [], "action": [], "reward": [], "next_state": []}, "empty"),
    ],
)
def test_bad_columns_are_named(change, message):
    columns = {"state": [0, 1], "action": [0, 0], "reward": [0, 1], "next_state": [1, 0]}
    with pytest.raises(tu.InputError, match=message):
        tu.Transitions(**columns | change)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(tu.TooLargeError, match="limit"):
        log_of((0, 0, 0, 0), n_states=10**9, n_actions=10)


def test_the_callers_arrays_are_not_shared():
    state, reward, ended = np.array([0, 1]), np.array([1.0, 2.0]), np.array([False, True])
    log = tu.Transitions(state, state, reward, state, terminated=ended, n_states=2, n_actions=2)
    state[:], reward[:], ended[:] = 0, 0, False
    assert [c.tolist() for c in (log.state, log.reward, log.terminated)] == [[0, 1], [1, 2], [0, 1]]


def test_episodes_are_read_off_the_flags_only_where_rows_follow_each_other():
    rows = [("a", 0, 0, "b", False), ("b", 0, 1, None, True), ("b", 0, 1, "c", True)]
    assert log_of(*rows).episode.tolist() == [0, 0, 1]
    assert tu.estimate(log_of(*rows)).start.tolist() == [0.5, 0.5, 0]
    shuffled = log_of(rows[0], ("a", 0, 0, "b", False), rows[2])
    assert shuffled.episode is None
    assert_close(tu.estimate(shuffled).start, [2 / 3, 1 / 3, 0])


def test_vector_states_are_for_networks():
    log = tu.Transitions(np.eye(2), [0, 1], [0, 1], np.eye(2))
    assert log.state.shape == (2, 2)
    with pytest.raises(tu.InputError, match="neural"):
        tu.estimate(log)


def test_concatenation_matches_labels_and_keeps_episodes_apart():
    first, second = log_of(("b", "x", 1, "c"), episode=[5]), log_of(("a", "w", 2, "b"), episode=[5])
    both = tu.Transitions.concatenate([first, second])
    assert (both.states, both.actions) == (["a", "b", "c"], ["w", "x"])
    assert (both.state.tolist(), both.action.tolist()) == ([1, 0], [1, 0])
    assert both.episode.tolist() == [0, 1]


ROW = st.tuples(
    st.sampled_from("abc"),
    st.integers(0, 1),
    st.floats(-5, 5),
    st.sampled_from("bcd"),
    st.booleans(),
)


@given(st.lists(ROW, min_size=2, max_size=30), st.data())
def test_merged_statistics_equal_a_direct_count(rows, data):
    cut = data.draw(st.integers(1, len(rows) - 1))
    merged = log_of(*rows[:cut]).statistics().merge(log_of(*rows[cut:]).statistics())
    groups = {}
    for state, action, reward, successor, ended in rows:
        groups.setdefault((state, action, None if ended else successor), []).append(reward)
    outcomes = [*merged.states, None]
    assert len(merged.count) == len(groups)
    for i in range(len(groups)):
        key = merged.states[merged.state[i]], merged.actions[merged.action[i]]
        rewards = groups[*key, outcomes[merged.outcome[i]]]
        assert merged.count[i] == len(rewards)
        assert merged.reward_mean[i] == pytest.approx(np.mean(rewards), abs=1e-12)
        assert merged.reward_ss[i] == pytest.approx(len(rewards) * np.var(rewards), abs=1e-11)
    assert merged.largest_reward == max(abs(row[2]) for row in rows)


def test_parts_of_a_log_keep_indices_and_starts():
    log = log_of(("a", 0, 1, "b"), ("b", 0, 1, "c"), ("c", 0, 1, "a"), episode=[0, 0, 1])
    assert log[1:].states == log.states
    assert log[:1].statistics().merge(log[1:].statistics()).start_counts.tolist() == [1, 0, 1]


def test_a_reward_offset_costs_no_digits():
    statistics = log_of(*[(0, 0, 1e9 + r, 0) for r in (1, 2, 3)]).statistics()
    assert (statistics.reward_mean.item(), statistics.reward_ss.item()) == (1e9 + 2, 2)


def test_a_count_stands_for_repeated_rows():
    counted = log_of((0, 0, 1, 0), (0, 0, 4, 0), (0, 1, 9, 0), count=[2, 1, 0]).statistics()
    assert [c.tolist() for c in (counted.count, counted.reward_mean, counted.reward_ss)] == [
        [3],
        [2],
        [6],
    ]


@pytest.mark.parametrize(
    ("value", "std", "text"),
    [
        (0.05449, 0.00273, "0.0545 ± 0.0027"),
        (6137.931, 412.3, "6138 ± 412"),
        (-0.0001, 0.5, "0.00 ± 0.50"),
        (20.0, 1e-15, "20 ± 0"),
        (0.0, 0.0, "0 ± 0"),
        (1.234e-10, 5.6e-12, "1.234e-10 ± 5.6e-12"),
    ],
)
def test_estimates_show_the_digits_that_sigma_supports(value, std, text):
    assert plus_minus(value, std) == text


def test_the_squares_of_each_pair_equal_a_direct_sum_in_a_model_of_many_pairs():
    random = np.random.default_rng(0)
    (state, onward), action = random.integers(30_000, size=(2, 300_000)), np.arange(300_000) % 4
    reward = random.normal(size=300_000)
    seen = tu.Transitions(state, action, reward, onward, n_states=30_000).statistics()
    pair = 4 * state + action
    count, total, squares = (np.bincount(pair, reward**k, 120_000) for k in range(3))
    expected = squares - total**2 / count.clip(min=1)
    np.testing.assert_allclose(seen.reward_squares.flatten(), expected, atol=1e-9)
