import json
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchup as tu
from torchup import domains, online


def staircase():
    """Each step pays its state + 1. State 3 ends an episode, unless a limit has cut it off."""
    return domains.from_rule(
        lambda s, a: [(1, min(s + 1, 3), s + 1, s == 3)], n_states=4, n_actions=1
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("horizon", "count", "paid"), [(None, 2, 10), (3, 3, 6)])
def test_only_finished_episodes_count(horizon, count, paid, compiled):
    domain = replace(staircase(), horizon=horizon)
    run = tu.explore(domain, steps=11, trials=2, compiled=compiled)
    assert run.episodes.tolist() == [count] * 2
    assert run.episode_returns().tolist() == [paid] * count
    assert tuple(run.episode_return) == (paid, 0)


def test_a_domain_without_episodes_reports_none(cli, tmp_path):
    result = json.loads(cli("explore", "trap", "--steps", 9, "--logdir", tmp_path, "--json").stdout)
    assert (result["episodes"], result["episode_return"]) == (0, None)


def test_the_command_the_board_and_a_sweep_show_the_returns(cli, tmp_path):
    job = "explore", "archery", "--steps", 110, "--log-every", 25, "--logdir", tmp_path
    result = json.loads(cli(*job, "--json").stdout)
    returns = tu.explore("archery", steps=110).rewards[0, :100].view(4, 25).sum(1)
    assert returns.sum() > 0
    assert (result["episodes"], result["episode_return"]["mean"]) == (4, returns.mean())
    logged = EventAccumulator(result["logdir"]).Reload().Scalars("episodes/return")
    assert [event.value for event in logged] == returns.tolist()
    assert f"Mean return of 4 episodes: {returns.mean():g}" in cli(*job).stdout
    assert tu.sweep("archery", steps=110).rows[0]["episode_return"] == returns.mean()


def test_the_hook_is_called_after_each_end_of_an_episode():
    calls = []

    class Listening(online.RMax):
        def end_episode(self, ended):
            calls.append((self.steps, ended.tolist()))

    domain = replace(staircase(), start=torch.tensor([0.5, 0, 0.5, 0]).double(), horizon=3)
    run = tu.explore(domain, Listening, steps=12, trials=2, record=2)
    logs = [run.transitions(trial) for trial in range(2)]
    ends = torch.stack([log.terminated | log.truncated for log in logs], 1).tolist()
    assert calls == [(step, ended) for step, ended in enumerate(ends, 1) if any(ended)]
    assert logs[0].terminated.any() and logs[0].truncated.any()
