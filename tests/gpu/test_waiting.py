"""Reading a number from an accelerator waits for it, so no loop may read one in every turn."""

import pytest
from support.pretend_device import PRETEND, pretending

import torchup as tu


@pytest.mark.parametrize("name", ["garnet:states=500,successors=2", "grid:size=25"])
def test_a_solve_reads_far_less_often_than_it_sweeps(name):
    with pretending() as device:
        model, counts = tu.domains.make(name).model(device=PRETEND), []
        for gamma in (0.1, 0.99):
            device.reads = device.products = 0
            tu.evaluate(model, [0] * model.n_states, gamma=gamma).expected_return(0)
            counts.append((device.products, device.reads))
    (few, fixed), (many, reads) = counts
    assert many - few > 100
    assert reads - fixed < (many - few) / 4


@pytest.mark.parametrize("agent", ["full", "duipi", "duipi-qm", "r-max", "mbie-eb"])
def test_a_trial_reads_far_less_often_than_it_steps(agent, monkeypatch):
    """A run looks up from its steps by the clock, which is taken out here."""
    monkeypatch.setattr("torchup.online.driver._STRETCH_SECONDS", 1e9)
    reads = []
    for steps in (4, 24):
        with pretending() as device:
            tu.explore("river-swim", agent, steps=steps, device=PRETEND, compiled=False)
        reads.append(device.reads)
    assert reads[1] - reads[0] < 20 / 4
