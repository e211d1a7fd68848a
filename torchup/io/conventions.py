"""The usual names of the columns that play each part, and how other libraries lay out their logs.

Names are as `simplify` gives them. docs/reference/logs.md says what they were checked against.
"""

from collections.abc import Set

# Letter case, spaces and punctuation do not count. The first spelling wins over the others.
SPELLINGS = {
    role: tuple(spellings.split())
    for role, spellings in {
        "state": "state states s st obs observation observations currentstate stateid fromstate "
        "statefrom idstatefrom from statet oldstate prevstate previousstate",
        "action": "action actions a at act actionid idaction decision actiont",
        "next_state": "nextstate nextstates sp sprime s2 st1 stp1 ns nexts snext statenext "
        "stateprime newstate statenew nextstateid nextobs obsnext obs2 newobs nextobservation "
        "nextobservations tostate stateto idstateto to next successor state2 statet1",
        "reward": "reward rewards r rt rew rewardt",
        "cost": "cost costs",
        "terminated": "terminated terminal terminals termination terminations isterminal "
        "isterminated terminateds",
        "done": "done dones isdone",
        "truncated": "truncated truncation truncations timeout timeouts istruncated truncateds "
        "timelimittruncated",
        "episode": "episode episodes episodeid episodeindex episodenumber ep epid epsid trajectory "
        "trajectoryid traj trajid rollout game gameid session sessionid",
        "stream": "envid envindex envidx",
        "time": "step steps timestep stepid stepindex t time period timestamp datetime date",
        "count": "count counts frequency freq",
        "probability": "probability probabilities prob probs p pi",
    }.items()
}

# Where single names do not tell: the columns that a table has, those that it lacks, and then a
# part with its column or formula. For each part, the first row that fits holds.
_CONVENTIONS = (
    # TorchRL keeps what a step led to under `next`. The other flags are those before the step.
    ("nextreward", "reward rewards r cost", "reward", "nextreward"),
    ("nextreward nextterminated", "reward", "terminated", "nextterminated"),
    ("nextreward nextdone", "reward", "terminated", "nextdone"),
    ("nextreward nexttruncated", "reward", "truncated", "nexttruncated"),
    (
        "nextreward nextterminated nextdone",
        "reward",
        "truncated",
        "nextdone and not nextterminated",
    ),
    ("collectortrajids", "", "episode", "collectortrajids"),
    ("collectormask", "", "where", "collectormask"),
    # In RLDS, the last step of an episode holds its final observation alone.
    ("isfirst islast", "", "closing", "islast"),
    ("islast", "", "last", "islast"),
    # d3rlpy 1
    ("episodeterminals", "", "last", "episodeterminals"),
    # RLlib
    ("epsid agentindex", "", "stream", "agentindex"),
    ("episode agentindex", "", "stream", "agentindex"),
    # Stable-Baselines3 sets `dones` at a time limit too. Other logs with these names do not.
    (
        "dones timeouts nextobservations",
        "terminals terminated terminations",
        "terminated",
        "dones and not timeouts",
    ),
    # TD3
    ("notdone", "done terminal terminated", "terminated", "not notdone"),
)
CONVENTIONAL_NAMES = [name for has, *_ in _CONVENTIONS for name in has.split()]


def conventional_roles(names: Set[str]) -> dict[str, str]:
    """{part: column or formula} for a table with these column names."""
    roles: dict[str, str] = {}
    for has, lacks, role, text in _CONVENTIONS:
        if set(has.split()) <= names and names.isdisjoint(lacks.split()):
            roles.setdefault(role, text)
    return roles
