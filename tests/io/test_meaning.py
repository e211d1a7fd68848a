"""What the user can say of a log, other libraries' conventions, and signs of a misreading."""

import numpy as np
import pytest
from support.logs import read_both_ways, rows_of

import torchup as tu

WIN = [("x", 0, 1, "y"), ("y", 0, 5, None)]
WIN_AND_CUT = [*WIN, ("x", 0, 1, "y")]


def table(header, *rows, times=1):
    return "\n".join([header, *rows * times]) + "\n"


def test_where_keeps_rows_before_their_cells_are_read(file):
    path = file("site,age,s,a,r,done\nA,30,x,0,1,0\ntest,40,z,0,?,9\nA,30,y,0,5,1\nB,NA,z,0,1,1\n")
    with pytest.warns(tu.TorchupWarning, match="--where .* leaves 1 gap"):
        log = read_both_ways(path, where="site != 'test' and age < 50")
    assert (rows_of(log), list(log.states)) == (WIN, ["x", "y"])
    with pytest.raises(tu.InputError, match=r"no transitions.*--where"):
        tu.read_log(path, where="age > 99")
    with pytest.raises(tu.InputError, match=r"no column 'test', which --where names.*quotes"):
        tu.read_log(path, where="site == test")


def test_flags_as_formulas_or_columns(file):
    path = file("s,a,r,sp,end,not x\nx,0,1,y,,0\ny,0,5,z,won,0\nx,0,1,y,late,1\n")
    log = read_both_ways(path, terminated="end in ('won',)", truncated="not x")
    assert (rows_of(log), log.truncated.tolist()) == (WIN_AND_CUT, [False, False, True])


def test_terminal_states(file):
    run = file("s,a,r\nx,0,1\ny,0,5\ndead,0,0\ndead,,\nx,0,1\ny,0,5\ndead,0,0\n")
    log = read_both_ways(run, terminal_states="dead")
    assert (rows_of(log), log.episode.tolist()) == (WIN * 2, [0, 0, 1, 1])
    with pytest.raises(tu.InputError, match=r"1 row.*have a reward.*--terminated"):
        tu.read_log(file("s,a,r\nx,0,1\ndead,0,-100\n"), terminal_states="dead")
    counted = file("s,a,r,sp,count\nup,0,1,up,30\nup,0,1,down,10\ndown,0,0,down,7\n")
    model = tu.estimate(tu.read_log(counted, terminal_states=["down"]), tu.Frequentist())
    assert tu.evaluate(
        model, "logged", gamma=1, start="up"
    ).expected_return().value == pytest.approx(4)
    with pytest.raises(tu.InputError, match="--terminal-states names 'Down'"):
        tu.read_log(counted, terminal_states="Down")


def test_chains_and_bandits(file):
    chain = read_both_ways(file("episode,s,r\n0,x,1\n0,y,2\n0,x,\n"), action="none")
    assert rows_of(chain) == [("x", "none", 1, "y"), ("y", "none", 2, "x")]
    bandit = read_both_ways(path := file("session,a,r\n7,0,1\n8,1,2\n7,1,3\n"), state="none")
    assert sorted(rows_of(bandit)) == [("any", a, r, None) for a, r in [(0, 1), (1, 2), (1, 3)]]
    assert bandit.first.all() and sorted(bandit.unit.tolist()) == [0, 0, 1]
    with pytest.raises(tu.InputError, match="no state column"):
        tu.read_log(path)


def test_units_propensities_and_other_columns(file, tmp_path):
    rows = ["ann,x,0,1,0,.5,n,7", "bo,x,0,1,0,25%,s,", "ann,y,0,5,1,1,n,NA", "bo,y,0,5,1,1,,2"]
    path = file(table("who,s,a,r,done,b,site,dose", *rows))
    log = tu.read_log(path, unit="who", propensity="b", keep="s")
    tu.write_log(tmp_path / "back.csv", log)
    for each in (log, tu.read_log(tmp_path / "back.csv", unit="unit", propensity="propensity")):
        assert (rows_of(each), each.episode.tolist()) == (WIN * 2, [0, 0, 1, 1])
        assert [each.units[i] for i in each.unit] == ["ann", "ann", "bo", "bo"]
        assert each.propensity.tolist() == [0.5, 1, 0.25, 1]
        assert each.other_columns["site"].values.tolist() == [0, 0, 1, -1]
        np.testing.assert_array_equal(each.other_columns["dose"].values, [7, np.nan, np.nan, 2])
    assert (list(log.other_columns["s"].labels), log.states.columns) == (["x", "y"], ("s",))
    for bad in ("0", "1.5", ""):
        with pytest.raises(tu.InputError, match=r"line 3\): 'b' is .*above 0 and at most 1"):
            tu.read_log(file(f"s,a,r,sp,b\n1,0,0,1,1\n1,0,0,1,{bad}\n"), propensity="b")
    with pytest.raises(tu.InputError, match=r"line 3\): 'who' changes.*--episode who,episode"):
        tu.read_log(file("who,episode,s,a,r,sp\nann,1,x,0,1,x\nbo,1,x,0,1,x\n"), unit="who")


def test_text_that_is_nearly_all_distinct_is_kept_only_when_named():
    columns = dict.fromkeys(["s", "a", "r", "sp"], np.ones(300))
    columns["note"] = [f"note {i}" for i in range(300)]
    assert not tu.read_log(columns).other_columns
    assert len(tu.read_log(columns, keep="note").other_columns["note"].labels) == 300


CONVENTIONS = {
    "TD3": "s,a,r,sp,not_done x,0,1,y,1 y,0,5,z,0 x,0,1,y,1",
    "Gym": "s,a,r,terminated,done x,0,1,0,0 y,0,5,1,1 x,0,1,0,0 y,0,9,0,1",
    "d3rlpy": "obs,a,r,terminals,episode_terminals x,0,1,0,0 y,0,5,1,1 x,0,1,0,0 y,0,9,0,1",
    "SCOPE-RL": "s,a,r,done,terminal,pscore x,0,1,0,0,1 y,0,5,1,0,1 x,0,1,0,0,1 y,0,9,0,1,1",
    "RLDS": "obs,a,r,is_first,is_last,is_terminal x,0,1,1,0,0 y,0,5,0,0,0 z,0,0,0,1,1 "
    "x,0,1,1,0,0 y,0,0,0,1,0",
    "TorchRL": "observation,action,done,next.observation,next.reward,next.terminated,next.done "
    "x,0,0,y,1,0,0 y,0,0,z,5,1,1 x,0,0,y,1,0,1",
    "Stable-Baselines3": "observations,a,r,next_observations,dones,timeouts x,0,1,y,0,0 "
    "y,0,5,z,1,0 x,0,1,y,1,1",
    "RLlib": "eps_id,agent_index,obs,a,r,new_obs,terminateds 0,0,x,0,1,y,0 0,1,x,0,1,y,0 "
    "0,0,y,0,5,z,1",
}


@pytest.mark.filterwarnings("ignore:.*no next state")
@pytest.mark.parametrize("library", CONVENTIONS)
def test_conventions(file, library):
    log = tu.read_log(file(table(*CONVENTIONS[library].split())))
    assert (rows_of(log), log.episode.tolist()) == (WIN_AND_CUT, [0, 0, 1])


def episodes(header, *rows):
    return table(header, *(row.format(i) for i in range(12) for row in rows))


# The file, the refusal, and the options that it names, under which the rows are WIN.
NAMED = {
    "mask": (
        episodes("s,a,r,sp,masks", "x,0,1,y,1.0", "y,0,5,x,0.0"),
        "'masks'.*--terminated 'not masks'",
        {"terminated": "not masks"},
    ),
    "done with another name": (
        episodes("s,a,r,sp,was_done", "x,0,1,y,no", "y,0,5,x,yes"),
        "--terminated was_done",
        {"terminated": "was_done"},
    ),
    "a limit called terminal": (
        episodes("s,a,r,sp,done,terminal", "x,0,1,y,0,0", "y,0,5,z,1,0"),
        "'terminal' and 'done'.*--terminated.*--truncated",
        {"terminated": "done and not terminal", "truncated": "terminal"},
    ),
    "padding": (
        episodes("episode,s,a,r,done,real", "{},x,0,1,0,1", "{},y,0,5,1,1", "{},x,0,0,1,0"),
        "12 row.*follow an end.*--where",
        {"where": "real"},
    ),
    "a reset step": (
        episodes("s,a,r,sp,done", "x,0,1,y,0", "y,0,5,z,1", "z,0,0,x,0"),
        "--autoreset next-step",
        {"autoreset": "next-step"},
    ),
    "newest first": (
        episodes("episode,week,s,a,r,done", "{},2,y,0,5,1", "{},1,x,0,1,0"),
        "'week'.*runs backwards.*--time week",
        {"time": "week"},
    ),
    "an end under a vague name": (
        episodes("s,a,r,sp,game_over", "x,0,1,y,", "y,0,5,x,1"),
        "'game_over' is not used.*--terminated game_over",
        {"terminated": "game_over"},
    ),
    "a next state under a vague name": (
        episodes("s,a,r,done,state_after", "x,0,1,0,y", "y,0,5,1,"),
        "--next-state state_after",
        {"next_state": "state_after"},
    ),
    "episodes under a vague name": (
        table("patient_id,s,a,r,done", "1,x,0,1,0", "2,x,0,1,0", "1,y,0,5,1", "2,y,0,5,1"),
        "--episode patient_id",
        {"episode": "patient_id"},
    ),
    "shuffled weeks": (
        table(
            "episode,week,s,a,r,done", "1,4,y,0,5,1", "1,3,x,0,1,0", "2,3,x,0,1,0", "2,4,y,0,5,1"
        ),
        "--time week",
        {"time": "week"},
    ),
    "dates under any name": (
        episodes("episode,seen,s,a,r,done", "{},2.1.1960,y,0,5,1", "{},1.1.1960,x,0,1,0"),
        "--time seen",
        {"time": "seen"},
    ),
    "two agents": (
        episodes(
            "episode,who,s,a,r,sp,done",
            *(f"{{}},{w},{r}" for r in ("x,0,1,y,0", "y,0,5,z,1") for w in "AB"),
        ),
        "do not start in.*--episode",
        {"episode": "episode,who"},
    ),
}


@pytest.mark.parametrize("case", NAMED)
def test_a_likely_misreading_is_named_with_its_remedy(file, case):
    text, message, remedy = NAMED[case]
    with pytest.raises(tu.InputError, match=message):
        tu.read_log(path := file(text))
    log = tu.read_log(path, **remedy)
    assert rows_of(log) == WIN * (len(log) // 2) and log.first.sum() == len(log) // 2


def test_the_unfilled_part_of_a_buffer_is_named(file):
    rows = ["0,1,1,1,0", "1,0,5,2,1"] * 3 + ["0,0,0,0,0"] * 40
    with pytest.raises(tu.InputError, match="last 40 rows hold only zeros"):
        tu.read_log(file(table("s,a,r,sp,done", *rows)))


def test_games_without_any_mark_start_where_the_chain_breaks(file):
    games = table(
        "s,a,r,sp",
        "new,0,0,mid",
        "mid,0,1,won",
        "new,1,0,lost",
        "new,0,0,mid",
        "mid,1,0,tie",
        times=4,
    )
    log = read_both_ways(file(games))
    assert log.first.tolist() == [True, False, True, True, False] * 4
    steps = [f"{s},{a},0,{(s + 2 * a - 1) % 30}" for s in range(30) for a in (0, 1)]
    assert tu.read_log(file(table("s,a,r,sp", *steps))).episode is None


MODEL = "x,stay,{},x,1,0\nx,bet,{},x,10,1\nx,bet,{},x,-2,1\n"


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("p", ["1", ".25", ".75"]),
        ("chance", ["100", "25", "75"]),
        ("Prob.", ["100%", "25%", "75 %"]),
    ],
)
def test_a_model_is_read_as_one(file, name, shares):
    path = file(f"s,a,{name},sp,r,done\n" + MODEL.format(*shares))
    with pytest.raises(tu.InputError, match="model without counts"):
        tu.read_log(path)
    solution = tu.solve(tu.read_model(path), gamma=0.5)
    assert solution.q.tolist() == [pytest.approx([1, 2])]
    assert solution.expected_return().std == 0


def test_a_model_that_does_not_add_up(file):
    with pytest.raises(tu.InputError, match=r"sums to 0\.95 for state 'x' and action 'bet'"):
        tu.read_model(file("s,a,p,sp,r,done\n" + MODEL.format(1, 0.25, 0.7)), probability="p")
    with pytest.raises(tu.InputError, match=r"leads to 'y'.*--terminal-states"):
        tu.read_model(file("s,a,p,sp,r\nx,0,.5,x,1\nx,0,.5,y,1\n"))


def test_the_end_of_a_study_can_be_read_as_a_cut(file):
    path = file(episodes("episode,s,a,r,sp,done", "{},x,0,1,y,0", "{},y,0,5,y,0", "{},y,0,5,y,1"))
    statistics = tu.read_statistics(path, study_end_is_cut=True)
    # The last rows do not show where they lead, so only the others count.
    assert statistics.outcome.tolist() == [1, 1] and statistics.count.tolist() == [12, 12]


def collect(name, mode, limit):
    """(steps, environments) arrays as a plain loop records them, and the true transitions."""
    gymnasium = pytest.importorskip("gymnasium")
    kwargs = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": limit}
    envs = gymnasium.make_vec(name, 3, "sync", **kwargs)
    envs.action_space.seed(0)
    seen, resetting, steps, truth = envs.reset(seed=0)[0], np.zeros(3, bool), [], []
    for _ in range(300):
        action = envs.action_space.sample()
        following, reward, terminated, truncated, _ = envs.step(action)
        steps.append((seen, action, reward, following, terminated, truncated))
        unseen = resetting | (truncated & ~terminated & (mode == "SameStep"))
        outcomes = [None if end else x for x, end in zip(following, terminated, strict=True)]
        real = zip(seen, action, reward, outcomes, strict=True)
        truth += [row for row, skip in zip(real, unseen, strict=True) if not skip]
        seen, ended = following, terminated | truncated
        resetting = ended & (mode == "NextStep")
        if mode == "Disabled" and ended.any():
            seen = envs.reset(options={"reset_mask": ended})[0]
    names = ("obs", "actions", "rewards", "next_obs", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)), truth


@pytest.mark.filterwarnings("ignore:.*no next state")
@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
@pytest.mark.parametrize(
    ("mode", "flag"), [("NextStep", "next-step"), ("SameStep", "same-step"), ("Disabled", None)]
)
def test_vector_environments(name, mode, flag):
    arrays, truth = collect(name, mode, limit=10)
    if flag:
        with pytest.raises(tu.InputError, match=f"--autoreset {flag}"):
            tu.read_log(arrays)
    log = tu.read_log(arrays, autoreset=flag)
    plain = [tuple(None if x is None else float(x) for x in row) for row in truth + rows_of(log)]
    assert sorted(plain[: len(truth)], key=str) == sorted(plain[len(truth) :], key=str)
    assert name == "Taxi-v4" or len(log.state[log.first].unique()) == 1


@pytest.mark.filterwarnings("ignore:.*no next state")
@pytest.mark.parametrize("columns", ["s,a,r,sp,done,timeout", "s,a,r,done,timeout"])
@pytest.mark.parametrize("end", ["done", "timeout"])
def test_a_limit_on_steps_is_not_taken_for_resets(file, columns, end):
    """The start also ends episodes and earns there, but never in their first row."""
    rng, lines = np.random.default_rng(0), []
    for _ in range(100):
        path = [0, *rng.integers(2, size=4)]
        for t in range(4):
            row = {"s": path[t], "a": 0, "r": int(t == 3), "sp": path[t + 1]}
            row |= {"done": 0, "timeout": 0, end: int(t == 3)}
            lines.append(",".join(str(row[name]) for name in columns.split(",")))
    statistics = tu.read_statistics(file(table(columns, *lines)), episode_end="truncated")
    assert statistics.start_counts.tolist() == [100, 0]


def test_resets_are_found_where_each_environment_has_few():
    with pytest.raises(tu.InputError, match="--autoreset same-step"):
        tu.read_log(collect("Taxi-v4", "SameStep", limit=50)[0])


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1"])
def test_resets_are_found_among_vector_states(name):
    with pytest.raises(tu.InputError, match="--autoreset same-step"):
        tu.read_log(collect(name, "SameStep", limit=15)[0])
    # One run that is merely cut into parts goes on where it stopped, too.
    arrays = collect(name, "Disabled", limit=500)[0]
    arrays["truncated"][14::15] = True
    tu.read_log(arrays)


def test_environments_that_take_turns():
    arrays, truth = collect("FrozenLake-v1", "Disabled", limit=10)
    flat = {name: values.ravel() for name, values in arrays.items()}
    with pytest.raises(tu.InputError, match=r"3 environments took turns.*env_id"):
        tu.read_log(flat)
    log = tu.read_log(flat | {"env_id": np.arange(900) % 3})
    assert len(log) == len(truth) and log.first.sum() > 3 and not log.state[log.first].any()
