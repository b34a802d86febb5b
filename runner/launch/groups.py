"""Which agents of a game share a learner, which make up a side, and what each observes."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from runner.config.games import agent_settings, listed
from runner.config.schema import Config
from runner.core.errors import UsageError, suggest
from runner.core.spaces import Space
from runner.core.spaces.roster import STATE, Roster
from runner.core.spaces.seat_inputs import SeatInputs, lacks_state

Parties: TypeAlias = dict[str, list[int]]  # groups or sides, each with its agents' places


def groups_of(config: Config, roster: Roster) -> Parties:
    """Return the groups that `agents.groups` names, and one for each kind of the other agents."""
    given, groups = agent_settings(config).groups, Parties()
    for name, members in given.items() if isinstance(given, dict) else ():
        if name != as_label(name):
            raise UsageError(f"agents.groups: {name!r} must be made of letters, digits, _ and -.")
        groups[name] = agents = _agents_named(members, f"agents.groups.{name}", roster, {})
        if other := [n for n in agents if roster.places[n][0] != roster.places[agents[0]][0]]:
            raise UsageError(
                f"agents.groups.{name}: {roster.names[agents[0]]} and {roster.names[other[0]]} "
                "have different spaces, so they cannot share a policy."
            )
    taken = _each_once(groups, "agents.groups", roster)
    kinds = [[n] for n in range(len(roster.names))] if given == "each" else roster.kinds
    for kind in filter(None, ([n for n in kind if n not in taken] for kind in kinds)):
        names = [roster.names[agent] for agent in kind]
        stem = re.sub(r"[\W_]*\d*$", "", os.path.commonprefix(names))  # noqa: RUF071
        groups[unique_label(names[0] if len(kind) == 1 else stem or "agents", groups)] = kind
    return groups


def sides_of(config: Config, roster: Roster) -> Parties:
    """Return the sides that the learner takes in turn: its groups, or with one, its agents."""
    given, groups, sides = agent_settings(config).sides, groups_of(config, roster), Parties()
    if given is None and len(groups) > 1:
        return groups
    for names in given or ():
        label = unique_label("-".join(map(str, listed(names))), sides)
        sides[label] = _agents_named(names, "agents.sides", roster, groups)
    for agent, name in enumerate(() if given else roster.names):
        sides[unique_label(name, sides)] = [agent]
    _each_once(sides, "agents.sides", roster)
    return sides


def trained_groups(config: Config, roster: Roster, whose: str) -> Parties:
    """Return the groups of a saved run, whose config lists them in full, in a game."""
    groups: Mapping[str, list[str]] = config["agents"]["groups"]
    for name in (name for names in groups.values() for name in names if name not in roster.names):
        raise UsageError(f"{whose} plays {name}, and this env has {', '.join(roster.names)}.")
    return {group: list(map(roster.names.index, names)) for group, names in groups.items()}


def is_of_game(config: Config) -> bool:
    """Return whether a saved run was trained on a game."""
    return isinstance((config.get("agents") or {}).get("groups"), dict)


def wants_state(config: Config) -> bool:
    """Return whether the critics are to see the env's `state()`."""
    hidden = (config.get("policy") or {}).get("critic_only")
    return isinstance(hidden, list) and STATE in hidden


def inputs_of(config: Config, own: Space, size: int, state: Space | None = None) -> SeatInputs:
    """Return what the config's policy observes in a group of `size`, whose agents observe `own`."""
    identities = size if agent_settings(config).identity else 0
    return SeatInputs(own, identities, wants_state(config) and lacks_state(own), state)


def inputs_of_group(config: Config, roster: Roster, agents: list[int]) -> SeatInputs:
    """Return what the config's policy observes as one of these agents, which share it."""
    return inputs_of(config, roster.observation_spaces[agents[0]], len(agents), roster.state_space)


def as_label(text: str) -> str:
    """Return the text as a part of a metric's name."""
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[:60] or "unnamed"


def unique_label(text: str, taken: Collection[str]) -> str:
    """Return the text's label, with a number after it if that is taken."""
    labels = (as_label(text) + f"-{count}" * (count > 1) for count in range(1, len(taken) + 2))
    return next(label for label in labels if label not in taken)


def _agents_named(names: Any, key: str, roster: Roster, groups: Parties) -> list[int]:
    """Each name is an agent's, a group's, or a pattern such as red_*."""
    found: list[int] = []
    for name in map(str, listed(names)):
        agents: Sequence[int] = [n for n, each in enumerate(roster.names) if each == name]
        agents = agents or groups.get(name, [])
        agents = agents or [n for n, each in enumerate(roster.names) if fnmatchcase(each, name)]
        if not agents:
            raise UsageError(
                f"{key}: there is no agent {name}. {suggest(name, [*roster.names, *groups])}"
            )
        found += agents
    return sorted(set(found))


def _each_once(parties: Parties, key: str, roster: Roster) -> Collection[int]:
    """Return the agents that are in any, and refuse one that is in two."""
    counts = Counter(agent for agents in parties.values() for agent in agents)
    for agent in (agent for agent, count in counts.items() if count > 1):
        raise UsageError(f"{key} has {roster.names[agent]} twice.")
    return counts.keys()
