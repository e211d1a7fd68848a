import json

import pytest
import torch

import torchup as tu
from experiments import self_assessment


def test_the_quick_run_writes_every_figure(tmp_path, capsys):
    self_assessment.main(["--quick", "--out", str(tmp_path)])
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert "| wet-chicken | 300 |" in capsys.readouterr().out
    for setting in json.loads((tmp_path / "results.json").read_text()):
        means = {name: pick["mean"] for name, pick in setting["picks"].items()}
        assert means["Random"] < means["Oracle"] == max(means.values())


def test_true_quality_matches_a_simulation():
    domain = tu.domains.wet_chicken()
    policy = torch.tensor([[0.6, 0.3, 0.1]] * 20, dtype=torch.float64)
    log = tu.domains.sample(domain, episodes=200, horizon=1000, policy=policy, seed=0)
    runs = log.reward.view(200, 1000).mean(-1)
    exact = self_assessment.mean_reward(domain, policy[None]).item()
    assert exact == pytest.approx(runs.mean().item(), abs=3 * runs.std().item() / 200**0.5)


def test_a_ranking_averages_the_best_first():
    quality = torch.arange(25.0)[None]
    curve = self_assessment.Outcome(quality, {"J": quality}).mean_of_best("J")[0]
    assert curve[[0, 1, 24]].tolist() == [24, 23.5, 12]
