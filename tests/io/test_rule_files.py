"""Policy files with rules, with steps, and with a choice for the rest."""

import pytest

import torchup as tu
from torchup.policies.stated import as_policy

ROWS = {"miles": [10, 60, 90], "fuel": ["gas", "gas", "diesel"]}


@pytest.mark.parametrize(
    "text",
    [
        "when,action\nmiles >= 80,scrap\n\"fuel in ('gas', 'oil') and miles > 50\",fix\n,keep\n",
        "Plan\n\nIf;Then;Why\nMiles ≥ 80;scrap;old\nfuel == ‘gas’ AND miles>50; fix;\nElse;keep;\n",
        "when\taction\tprobability\nmiles\xa0>=80\tscrap\t\nmiles>50\tfix\t100%\notherwise\tkeep\t1\n",
    ],
)
def test_rules_as_people_type_them(file, text):
    rules = tu.read_policy(file(text), otherwise="logged")
    assert rules.choose(ROWS) == ["keep", "fix", "scrap"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [("miles >= 3.000", "Write 3000 or 3.0000"), ("miles == 10 or 60", r"x in \(1, 2\)")],
)
def test_a_condition_that_would_be_misread_is_refused(file, condition, message):
    with pytest.raises(tu.InputError, match=f"line 2.*{message}"):
        tu.read_policy(file(f"when;action\n{condition};fix\n"))


def test_logged_may_have_any_letter_case(file):
    rules = tu.read_policy(file("when,action\nstate > 9,1\nOtherwise,Logged\n"))
    model = tu.estimate(tu.domains.sample(tu.domains.make("trap"), steps=3000, seed=0))
    expected = tu.evaluate(model, tu.Rules({"state > 9": 1}, otherwise="logged"), gamma=0.9)
    assert tu.evaluate(model, rules, gamma=0.9).q.equal(expected.q)


def test_neighbouring_rows_share_out_one_rule(file):
    path = file("when,action,probability\nmiles > 50,fix,0.25\nmiles > 50,keep,0.75\n")
    mixed = {"fix": 0.25, "keep": 0.75}
    assert tu.read_policy(path, otherwise="logged").choose(ROWS) == ["logged", mixed, mixed]


def test_a_step_column_is_read_only_under_a_horizon_and_outside_the_state(file):
    path = file("step,state,action\n1,a,x\n")
    assert tu.read_policy(path) == {"a": {"x": 1}}
    assert tu.read_policy(path, horizon=2).policies == [{}, {"a": {"x": 1}}]
    assert tu.read_policy(path, horizon=2, state="step,state") == {(1, "a"): {"x": 1}}
    rules = tu.read_policy(file("step,when,action\n1,miles > 50,fix\n"), horizon=2)
    assert rules.choose({"miles": [60, 60], "step": [0, 1]}) == [None, "fix"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when,action\nmiles = 5,fix\n", "row 1.*Compare with =="),
        ("when,action\n,keep\nmiles > 5,fix\n", "must come last"),
        ("when,action\nmiles > 5,fix\nmiles > 5,keep\n", "second action"),
        ("when,action,probability\nmiles > 5,fix,0.5\n", "sum to 0.5"),
        ("when,action\n__import__('os').getcwd(),fix\n", "cannot hold"),
        ("miles,action\n5,fix\n", "no state column"),
    ],
)
def test_mistakes(file, text, message):
    with pytest.raises(tu.InputError, match=message):
        tu.read_policy(file(text))


def test_a_rule_on_a_column_that_is_no_feature(cli, file):
    rows = "".join(f"{i},{i % 7},{i % 2},{i % 3}\n" for i in range(40))
    log, rules = file("age,bmi,action,reward\n" + rows), file("when,action\nbmi > 3,1\n,0\n")
    run = cli("evaluate", log, "--features", "age", "--horizon", 1, "--policy", rules)
    assert run.exit_code == 2
    assert "names 'bmi', but can use only 'age'" in run.stderr and "--features" in run.stderr


def test_rules_for_several_amounts_read_back(tmp_path):
    state = {"x": [float(i % 5) for i in range(40)]}
    log = tu.Transitions(
        state, [[i % 3, i % 4] for i in range(40)], range(40), continuous_actions=True
    )
    tu.write_policy(
        path := tmp_path / "rules.csv", tu.Rules({"x in (1, 2)": ("2 * x", 1)}, otherwise=(0, 0))
    )
    policy = as_policy(tu.read_policy(path), log, horizon=1, like=log.reward)
    assert policy(log.state[:3], log.action[:3, 0]).actions[:, 0].tolist() == [
        [0, 0],
        [2, 1],
        [4, 1],
    ]
