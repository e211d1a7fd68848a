import io

import numpy as np
import pytest
import torch

from torchup import figures
from torchup.errors import InputError

AWKWARD = ["$x_1$", r"$\frac$", "_hidden", "<script>"]


def test_a_band_is_one_sigma_wide_on_each_side():
    q = torch.tensor([[1.0, 5.0], [2.0, 7.0]], requires_grad=True)
    axes = figures.q_bands(q, torch.tensor([[0.1, 1.0], [0.2, 2.0]])).axes[0]
    assert axes.lines[1].get_ydata().tolist() == [5, 7]
    corners = {tuple(point) for point in axes.collections[1].get_paths()[0].vertices}
    assert corners == {(0, 4), (0, 6), (1, 5), (1, 9)}


def test_a_large_chart_keeps_the_actions_that_win():
    q = torch.zeros(10_000, 25)
    q[:, 20] = 1
    figure = figures.q_bands(q, q)
    assert "20" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert figure.axes[0].get_xlabel() == "state (250 of 10,000)"


def test_a_large_heat_map_averages_what_is_known():
    table = np.arange(500.0)[:, None]
    table[[0, 2, 3]] = np.nan
    cells = figures.heat_map(table).axes[0].images[0].get_array()
    assert cells[0, :3].tolist() == [1, None, 4.5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("log_scale", [False, True])
def test_labels_are_not_typeset(log_scale):
    table, labels = torch.zeros(4, 4), {"states": AWKWARD, "actions": AWKWARD, "title": AWKWARD[1]}
    bands = figures.q_bands(table, table, **labels)
    for figure in (bands, figures.heat_map(table, log_scale=log_scale, **labels)):
        figure.savefig(io.BytesIO(), format="png")
        assert not any(text.get_parse_math() for text in figure.axes[0].get_xticklabels())
    assert [text.get_text() for text in bands.legends[0].get_texts()] == AWKWARD


def test_wrong_shapes_are_named():
    with pytest.raises(InputError, match="one member of a batch"):
        figures.heat_map(torch.zeros(2, 3, 4))
    with pytest.raises(InputError, match="does not fit"):
        figures.q_bands(torch.zeros(3, 4), torch.zeros(4, 3))
