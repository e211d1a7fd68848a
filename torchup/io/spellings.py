"""The usual names of the columns that play each part."""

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
