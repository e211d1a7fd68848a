"""Formulas on arrays and on the labels of states."""

import numpy as np
import pytest

import torchup as tu
from torchup.data.formula import Formula, columns_of
from torchup.data.labels import Labels, bin_edges, bin_label
from torchup.data.names import quoted

COLUMNS = {
    "Age (years)": np.array([30.0, 61, np.nan, 75]),
    "drug": ["a", "b", "b", None],
    "next.smoker": ["yes", "no", "no", "yes"],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age_years > 60", [0, 1, 0, 1]),
        ("30 < age_years <= 61", [0, 1, 0, 0]),
        ("age_years > 60 and not next.smoker", [0, 1, 0, 0]),
        ("drug == 'a' or age_years in (75, 80)", [1, 0, 0, 1]),
        ("drug not in ['a', 'c']", [0, 1, 1, 1]),
        ("'b' != drug", [1, 0, 0, 1]),
        ("drug in ('a')", [1, 0, 0, 0]),
        ("True", [1, 1, 1, 1]),
    ],
)
def test_conditions(text, expected):
    assert Formula(text).holds(COLUMNS).tolist() == list(map(bool, expected))


def test_arithmetic():
    values = Formula("-abs(31 - age_years) ** 2 / 2 + 10 * (drug == 'b')").values(COLUMNS)
    np.testing.assert_array_equal(values, [-0.5, -440, np.nan, -968])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "cannot hold"),
        ("drug[0] == 'a'", "cannot hold"),
        ("drug < 'b'", "cannot hold"),
        ("drug = 'a'", "Compare with =="),
        ("drug == a", "names 'a'.*quotes"),
        ("drug > 1", "as a number, but it holds 'a'"),
    ],
)
def test_bad_formulas(text, message):
    with pytest.raises(tu.InputError, match=message):
        Formula(text).holds(COLUMNS)


def test_labels_and_bins():
    edges = [(-np.inf, -1e-7), (-1e-7, 2.5), (2.5, np.inf)]
    assert [bin_edges(bin_label(*each)) for each in edges] == edges
    labels = [(bin_label(*each), week) for each, week in zip(edges, [1, 2, 10], strict=True)]
    columns = columns_of(Labels(labels, ["miles", "week"]))
    assert Formula("2 * miles >= 5 or week == 1").holds(columns).tolist() == [True, False, True]
    assert Formula("miles == '[2.5, inf)'").holds(columns).tolist() == [False, False, True]
    assert Formula("miles > 1 and week > 2").holds(columns).tolist() == [False, False, True]
    for text in ("miles > 2.5", "3 < miles < 4", "miles == 7", "abs(miles - 5) < 1"):
        surely, maybe = Formula(text).bounds(columns)
        assert (surely != maybe).tolist() == [False, False, True]
        with pytest.raises(tu.InputError, match=r"cuts through the bin \[2\.5, inf\) of miles"):
            Formula(text).holds(columns)
    assert Formula("state >= 2").holds(columns_of(Labels([1, 2]))).tolist() == [False, True]


@pytest.mark.parametrize("name", ["CD4%", "age 65+", "a`b", "it's", "in", "x²", "1", "a == 'b'"])
def test_any_name_can_be_quoted(name):
    columns = {name: [1, 2], "CD4": [10, 20], "x2": [0, 0], "kind": ["`CD4`", "b"]}
    formula = Formula(f"2 * {quoted(name)} + CD4 * (kind == '`CD4`')")
    assert formula.values(columns).tolist() == [12, 4]


def test_two_names_are_never_one_column():
    assert Formula("cost").values({"Cost ($)": [3]}).tolist() == [3]
    with pytest.raises(tu.InputError, match="names 'CD4%'"):
        Formula("`CD4%`").values({"CD4": [1]})
    with pytest.raises(tu.InputError, match="both be the column"):
        Formula("CD4 + `CD4%`").values({"CD4%": [1]})
    with pytest.raises(tu.InputError, match="could be any of"):
        Formula("cd4").values({"CD4#": [1], "CD4%": [1]})
