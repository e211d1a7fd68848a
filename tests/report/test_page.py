import re
from html.parser import HTMLParser

import pytest
import torch

import torchup as tu

STATES = ["<script>alert(1)</script>", "$x_1$", r"$\frac$", "{{ 7*7 }}", "]]>--> &amp;", "漢字"]
ACTIONS = ["<img src=x>", "$y$"]
RIGHT, LEFT = [1] * 6, [0] * 6


class Page(HTMLParser):
    """The tags of a report, and its text apart from and within its figures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.links, self.prose, self.drawn = set(), [], [], [], []
        self.in_figure = False
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.prose)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.in_figure |= tag == "svg"
        self.ids += [value for name, value in attributes if name == "id"]
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_endtag(self, tag):
        self.in_figure &= tag != "svg"

    def handle_data(self, data):
        (self.drawn if self.in_figure else self.prose).append(data.strip())


@pytest.fixture(scope="module")
def log():
    river = tu.domains.sample(
        tu.domains.river_swim(), steps=20_000, policy=[[0.2, 0.8]] * 6, seed=0
    )
    columns = river.state, river.action, river.reward, river.next_state
    return tu.Transitions(*columns, episode=river.episode, states=STATES, actions=ACTIONS)


@pytest.fixture(scope="module")
def one_state():
    """Its page has few figures, and so is quick. Action 1 earns about 2,000, and 0 nothing."""
    action = torch.arange(400) % 2
    noise = 100 * torch.randn(400, generator=torch.Generator().manual_seed(0))
    return tu.Transitions(0 * action, action, 100 * action + noise, 0 * action).statistics()


@pytest.fixture(scope="module")
def learned(log):
    return tu.compare(log, "learn", "logged", gamma=0.95)


@pytest.fixture
def report(tmp_path):
    def make(result, **options):
        tu.write_report(result, tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return make


def test_a_comparison_is_reported_in_full_and_labels_stay_text(log, report):
    comparison = tu.compare(log, RIGHT, "logged", gamma=0.95)
    page = report(comparison, title="<b>T</b>", source="<i>log</i>", notes=["<u>note</u>"])
    assert "The new policy is better than today's: it raises the reward by about" in page.text
    low, high = comparison.gain.interval()
    assert f"95% interval is {low:.0f} to {high:.0f}." in page.text
    headings = [
        "Return and its",
        "rests on",
        "Q ± σQ",
        "Data coverage",
        "uncertainty comes",
        "Method",
    ]
    assert sorted(headings, key=page.text.index) == headings

    assert not page.tags & {"script", "img", "b", "i", "u", "link"}
    assert {*STATES, "<b>T</b>", "<i>log</i>", "<u>note</u>"} <= set(page.prose)
    assert set(ACTIONS) <= set(page.drawn)
    assert all(any(state in text for text in page.drawn) for state in STATES[1:])
    assert all(link[1:] in page.ids for link in page.links)
    assert len(page.ids) == len(set(page.ids))


@pytest.mark.parametrize(
    ("new", "sentence"), [([0], "is worse than the old one"), ([1], "cannot tell whether")]
)
def test_the_other_verdicts(one_state, report, new, sentence):
    page = report(tu.compare(one_state, new, [1], gamma=0.95, level=0.999))
    assert sentence in page.text
    assert "99.9% interval" in page.text


def test_only_a_policy_chosen_on_the_log_is_called_optimistic(one_state, report):
    model = tu.estimate(one_state)
    found = report(tu.solve(model, gamma=0.95)).text
    assert "chosen on these data" in found
    assert "--new learn" in found
    assert "95% interval" not in found
    assert "95%:" not in found
    given = tu.evaluate(model, [1], gamma=0.95)
    page = report(given, level=0.9)
    low, high = given.expected_return().interval(0.9)
    assert f"The 90% interval is {low:.0f} to {high:.0f}." in page.text
    assert "No policy here was chosen or tuned on these data" in page.text
    assert "optimistic" not in page.text


def test_a_learned_policy_names_its_split(learned, report):
    page = report(learned)
    assert "dealt by block to 5 parts" in page.text
    assert "optimistic" not in page.text.partition("for analysts")[0]


def test_a_rule_on_features_is_shown_with_its_groups_and_in_plain_words(report):
    random = torch.Generator().manual_seed(0)
    age, noise = 100 * torch.rand(800, generator=random), torch.randn(800, generator=random)
    treated = torch.arange(800) % 2
    log = tu.Transitions({"<b>age": age}, treated, treated * (age - 50).sign() + noise / 4)
    page = report(tu.compare(log, "learn", "logged", horizon=1, learner="linear"), reward="sales")
    plain = page.text.partition("for analysts")[0]
    assert re.search(r"raises “sales” by about 0\.[45]\d+ per decision", plain)
    assert re.search(r"if `<b>age` (<|>=) 50", plain) and "b" not in page.tags
    assert "Gain each" in plain and "A hidden cause" in plain and "How many to treat" in plain
    assert not re.search(r"\bQ\b|Markov|state", plain)


def test_cannot_tell_above_a_clear_interval_has_its_reason_beside_it_once(log, learned, report):
    result = tu.compare(log, learned.policy_by_label(), "logged", gamma=0.95)
    assert result.verdict == "cannot tell" and result.gain.interval()[0] > 0
    page = report(result, notes=[f"The new policy: {result.reason}"])
    assert page.text.count("--new learn") == 1
    assert page.text.index(result.reason) < page.text.index("Measured")


@pytest.mark.parametrize("new", ["learn", {"a": "go"}])
def test_terminal_dead_ends_are_among_the_assumptions(report, new):
    log = tu.Transitions(["a"] * 60, ["go", "stop"] * 30, [1, 0, 0] * 20, ["won", "lost"] * 30)
    page = report(tu.compare(log, new, "logged", gamma=0.9, dead_ends="terminal"))
    assert "never acts in (2) are taken to end the episode" in page.text


@pytest.mark.parametrize(
    ("minimum", "sentence"),
    [
        (None, "“<b>$z$” ranks first of 2"),
        (1000, "“<b>$z$” is the best that passes the minimum of 1000"),
        (1e5, "No policy reaches"),
    ],
)
def test_a_ranking(one_state, report, minimum, sentence):
    page = report(tu.rank(one_state, {"left": [0], "<b>$z$": [1]}, gamma=0.95, minimum=minimum))
    assert sentence in page.text
    assert page.prose.index("<b>$z$") < page.prose.index("left")
    assert "<b>$z$" in page.drawn


@pytest.mark.filterwarnings("ignore:These policies were chosen")
def test_a_ranking_says_why_the_highest_score_does_not_pass(report):
    # Rewards are pure noise, so whatever solve finds in them fits the noise.
    generator = torch.Generator().manual_seed(0)
    state, action, following = (torch.randint(n, (8000,), generator=generator) for n in (40, 8, 40))
    reward = torch.randn(8000, generator=generator)
    model = tu.estimate(tu.Transitions(state, action, reward, following))
    policies = {"fitted": tu.solve(model, gamma=0.5).policy, "usual": "logged"}

    def text(minimum):
        return report(tu.rank(model, policies, gamma=0.5, minimum=minimum)).text

    reason = r"“fitted” has the highest score, [\d.]+, but it fits the noise"
    for minimum, verdict in [(0.1, "No policy is shown to reach"), (-1, "“usual” is the best")]:
        page = text(minimum)
        assert verdict in page
        assert re.search(reason, page)
        assert "cannot tell: fits the noise" in page
    assert "What the best passing policy does" in page
    page = text(5)
    assert "No policy reaches" in page
    assert not re.search(reason, page)


def test_a_budget_lists_its_advice(log, report):
    plan = tu.budget(tu.evaluate(tu.estimate(log), RIGHT, gamma=0.95), observations=50_000)
    page = report(plan)
    assert f"from {plan.estimate.std:.0f} to about {plan.std_after:.0f}." in page.text
    assert {f"{extra:,}" for extra in plan.extra[plan.extra > 0].tolist()} <= set(page.prose)


def test_ten_thousand_states_make_a_small_page_that_warns_of_thin_data(report, tmp_path):
    log = tu.domains.sample(tu.domains.garnet(states=10_000), steps=40_000, seed=0)
    solution = tu.evaluate(tu.estimate(log), "logged", gamma=0.9)
    assert f"takes {tu.thin_data(solution).share:.0%} of its steps" in report(solution).text
    assert (tmp_path / "report.html").stat().st_size < 120_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda log: tu.solve(tu.domains.two_state().model(), gamma=0.5), "given, not estimated"),
        (
            lambda log: tu.solve(tu.estimate(log), gamma=0.9, xi=0.05, scheme="duipi-qm"),
            "not an expected return",
        ),
        (
            lambda log: tu.evaluate(tu.estimate(tu.Transitions([0], [0], [0], [0])), [0], gamma=0),
            "no uncertainty to explain",
        ),
    ],
)
def test_results_that_lack_a_part(one_state, report, make, expected):
    page = report(make(one_state))
    assert expected in page.text
    assert not re.search(r"\b(nan|inf)\b", page.text + " ".join(page.drawn))


def test_what_cannot_be_reported_leaves_the_old_file(log, tmp_path):
    path, model = tmp_path / "report.html", tu.estimate(log)
    path.write_text("old")
    for result, options, message in [
        (model, {}, "not Model"),
        (tu.evaluate(model, torch.full((3, 6, 2), 0.5), gamma=0.9), {}, "not a batch"),
        (tu.evaluate(model, RIGHT, gamma=0.9), {"level": 95}, "between 0 and 1"),
        (tu.compare(model, RIGHT, LEFT, gamma=0.9), {"level": 0.5}, "its own level"),
    ]:
        with pytest.raises(tu.InputError, match=message):
            tu.write_report(result, path, **options)
    assert path.read_text() == "old"
