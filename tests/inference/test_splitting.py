import numpy as np
import torch

import torchup as tu
from torchup import domains
from torchup.inference.learning import halve, learning_counts

RUN = domains.sample(domains.make("river-swim"), steps=2000, seed=0)


def test_episodes_stay_whole():
    log = domains.sample(domains.make("archery"), episodes=40, seed=0)
    learning, split = learning_counts(log, 0)
    assert split.by == "episode"
    chosen = learning.reshape(40, 25)
    assert (chosen == chosen[:, :1]).all() and chosen[:, 0].sum() == 20


def test_a_long_run_is_cut_into_blocks():
    learning, split = learning_counts(RUN, 0)
    blocks = learning.reshape(20, 100)
    assert (split.by, split.learning, split.assessing) == ("block", 1000, 1000)
    assert (blocks == blocks[:, :1]).all()


def test_a_sorted_table_is_split_by_rows():
    order = np.lexsort((RUN.next_state, RUN.action, RUN.state))
    columns = (RUN.state, RUN.action, RUN.reward, RUN.next_state)
    parts, split = halve(tu.Transitions(*(column[order] for column in columns)), 0)
    first, second = (part.statistics() for part in parts)
    assert split.by == "transition"
    assert (first.visits[0] / second.visits[0] - 1).abs().max() < 0.3


def test_counted_rows_are_shared_between_the_parts():
    log = tu.Transitions([0, 0], [0, 0], [0.0, 1.0], [0, 1], count=[9000, 1000])
    (first, second), _ = halve(log, 0)
    assert torch.equal(first.count + second.count, log.count)
    assert (first.count / log.count - 0.5).abs().max() < 0.05


def test_the_parts_add_up_to_the_log():
    (first, second), _ = halve(RUN, 3)
    assert torch.equal(first.statistics().merge(second.statistics()).count, RUN.statistics().count)
