"""Reading `opponent=`, and building each opponent's lineup."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch

from runner.collect.actors import PolicyActor
from runner.collect.games.pairings import SELF
from runner.collect.games.players import Lineup, SeatPlayer
from runner.collect.games.scripted import ScriptedActor
from runner.collect.games.seating import OPENING
from runner.collect.games.seats import SeatPool
from runner.config.games import Opponent
from runner.config.schema import Config
from runner.config.targets import locate, nested
from runner.config.tested_env import wrappers_for_all
from runner.core.errors import UsageError, suggest
from runner.core.noise import Noise
from runner.core.passwords import hide
from runner.core.spaces import layout
from runner.core.spaces.hiding import space_without
from runner.core.spaces.roster import Roster
from runner.core.spaces.seat_inputs import SeatInputs
from runner.engine.graphs import Engine
from runner.launch.groups import inputs_of_group, is_of_game, trained_groups, unique_label
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun
from runner.policies.acting import acting_space
from runner.policies.base import Policy
from runner.policies.groups import members_of
from runner.policies.random import Random
from runner.runs.archive import load_tree

POOL, RANDOM = "pool", "random"
WORDS = (SELF, POOL, RANDOM)
_FUNCTION = re.compile(r"[^\W\d][\w.]*[:.][^\W\d]\w*")


def resolved(opponent: Opponent, key: str) -> Opponent:
    """Return an opponent as a config keeps it: a word, a run's full path, or a function."""
    if opponent in WORDS:
        return opponent
    if _is_function(opponent):
        _function_of(opponent, key)
        return opponent
    try:
        run = SavedRun.find(str(opponent))
    except UsageError as error:
        near = suggest(str(opponent), WORDS)
        forms = "It takes self, pool, random, a run or MODULE:FUNCTION."
        cure = near if near.startswith("Did") else forms
        raise UsageError(f"{key}: {error} {cure}") from error
    return str(run.checkpoint or run.folder.path)


def by_label(opponents: list[Opponent]) -> tuple[list[str], dict[str, Opponent]]:
    """Return the label that each has in metrics, and the different opponents by their labels."""
    found: dict[str, Opponent] = {}
    for each in opponents:
        if each not in found.values():
            name = _target_of(each).rpartition(".")[2] if _is_function(each) else _name_of_run(each)
            found[name if each in WORDS else unique_label(name, [*found, *WORDS, OPENING])] = each
    labels = [next(label for label in found if found[label] == each) for each in opponents]
    return labels, found


def _name_of_run(run: Opponent) -> str:
    """Return its folder's name, with the sweep's before a job's number, and any checkpoint's."""
    path = PurePath(str(run))
    folder, checkpoint = (path.parents[1], [path.stem]) if path.suffix == ".npz" else (path, [])
    return "-".join([*folder.parts[-2 if folder.name.isdecimal() else -1 :], *checkpoint])


def steps_of_runs(opponents: list[Opponent]) -> dict[str, int]:
    """Return the step of the agent that each run among these opponents plays with, by label."""
    labelled = by_label(opponents)[1].items()
    runs = {k: v for k, v in labelled if v not in WORDS and not _is_function(v)}
    files = {label: SavedRun.find(str(run)).file() for label, run in runs.items()}
    return {label: int(load_tree(file, only=("step",))["step"]) for label, file in files.items()}


def modules_of(opponents: list[Opponent]) -> set[str]:
    """Return the modules of those that are functions."""
    return {_target_of(each).rpartition(".")[0] for each in opponents if _is_function(each)}


def _is_function(opponent: Opponent) -> bool:
    if isinstance(opponent, dict):
        return True
    return bool(_FUNCTION.fullmatch(opponent)) and not os.path.exists(opponent)


def _target_of(function: Opponent) -> str:
    path = function.get("_target_") if isinstance(function, dict) else function
    return str(path).replace(":", ".")


def _function_of(opponent: Opponent, key: str) -> Any:
    section = opponent if isinstance(opponent, dict) else {"_target_": _target_of(opponent)}
    module, _, name = _target_of(opponent).rpartition(".")
    try:
        target = locate(section, key)
    except UsageError as error:
        if module == "__main__" or module not in sys.modules:
            raise
        known = [k for k, each in vars(sys.modules[module]).items() if inspect.isfunction(each)]
        raise UsageError(
            f"{key}: {module} has no function {name}. {suggest(name, known)}"
        ) from error
    given = {k: nested(v, f"{key}.{k}") for k, v in section.items() if not k.startswith("_")}
    try:
        if isinstance(target, type):
            raise TypeError("it is a class")
        inspect.signature(target).bind(None, None, **given)
    except TypeError as error:
        raise UsageError(
            f"{key}={_target_of(opponent)} must be a function of (observation, info) that returns "
            f"an action: {error}."
        ) from error
    return functools.partial(target, **given)


def _differences(here: Config, theirs: Config, run: str) -> list[str]:
    """Return in words how a run's own game differs from this one. Other wrappers are refused."""
    wrappers = [wrappers_for_all(each) for each in (here, theirs)]
    kinds = [[wrapper["_target_"] for wrapper in each] for each in wrappers]
    if kinds[0] != kinds[1]:
        raise UsageError(
            f"The run {run} was trained with the wrappers {kinds[1]}, and would play here with "
            f"{kinds[0]}. So it would not see what it has learnt to. A wrapper that leaves "
            "observations and actions alone can be marked train_only."
        )
    envs = [each["env"] for each in (here, theirs)]
    pairs = {
        "another env": [re.sub(r".*:|[-_](?=v\d+$)", "", env["id"]) for env in envs],
        "other env.kwargs": [env["kwargs"] for env in envs],
        "other wrapper settings": wrappers,
    }
    differing = [name for name, (ours, other) in pairs.items() if hide(ours) != hide(other)]
    return [f"The run {run} plays here with {name} than in its training." for name in differing]


@dataclass(frozen=True)
class Venue:
    """The games that lineups are built for. Without `noise`, they draw from torch's generator."""

    config: Config
    roster: Roster
    num_games: int
    engine: Engine
    noise: Noise | None = None

    def seats_of(self, config: Config, groups: Mapping[str, list[int]]) -> dict[str, SeatPool]:
        """Return each group's seats, with the inputs that the config's policy takes."""
        roster = self.roster
        return {
            name: SeatPool(roster, agents, self.num_games, inputs_of_group(config, roster, agents))
            for name, agents in groups.items()
        }

    def lineup(self, opponent: Opponent, label: str, needed: Collection[int]) -> Lineup:
        """Return the lineup of `random`, a function or a run, for the `needed` agents."""
        if opponent == RANDOM:
            return Lineup([self._at_random(seats) for seats in self._seats_by_kind()])
        if _is_function(opponent):
            function, name = _function_of(opponent, "opponent"), _target_of(opponent)
            return Lineup(
                [
                    SeatPlayer.without_store(
                        seats, ScriptedActor(function, name, seats, self.roster)
                    )
                    for seats in self._seats_by_kind()
                ]
            )
        run = SavedRun.find(str(opponent))
        if not is_of_game(config := run.config()):
            raise UsageError(f"The run {opponent} was not trained on a game.")
        policy = load_policy(run).requires_grad_(False).to(self.engine.device)
        players = self.players_of(policy, config, needed, f"The run {opponent}", label)
        lineup = Lineup(players, policy)
        lineup.doubts = _differences(self.config, config, str(opponent))
        return lineup

    def players_of(
        self,
        policy: Policy,
        config: Config,
        needed: Collection[int],
        whose: str,
        label: str | None = None,
    ) -> list[SeatPlayer]:
        """Return a trained policy's players, which do not explore. Another run's has a label."""
        groups, players = trained_groups(config, self.roster, whose), []
        if lacking := set(needed).difference(*groups.values()):
            raise UsageError(f"{whose} has no policy for {self.roster.names[min(lacking)]}.")
        pools = self.seats_of(config, groups)
        for (name, seats), member in zip(pools.items(), members_of(policy).values(), strict=True):
            self._check_fit(member, seats, whose)
            graph = label and f"{'opponent' if self.noise else 'tested'}-{label}-{name}"
            actor = PolicyActor(member, seats.num_envs, self.engine, None, graph)
            players.append(SeatPlayer.without_store(seats, actor))
        return players

    def _check_fit(self, policy: Policy, seats: SeatPool, whose: str) -> None:
        roster, seen = self.roster, space_without(seats.observation_space, policy._critic_only)
        is_one_kind = len({roster.places[agent][0] for agent in seats.agents}) == 1
        fits = layout(seen) == layout(acting_space(policy))
        if not (is_one_kind and fits and seats.action_space == policy.action_space):
            raise UsageError(
                f"{whose} observes {acting_space(policy)} and acts in {policy.action_space} as "
                f"{roster.names[seats.agents[0]]}. This env has {seen} and {seats.action_space}."
            )

    def _seats_by_kind(self) -> list[SeatPool]:
        roster = self.roster
        inputs = (SeatInputs(roster.observation_spaces[k[0]], 0, False) for k in roster.kinds)
        pairs = zip(roster.kinds, inputs, strict=True)
        return [SeatPool(roster, kind, self.num_games, each) for kind, each in pairs]

    def _at_random(self, seats: SeatPool) -> SeatPlayer:
        with torch.device(self.engine.device):
            random = Random(seats.observation_space, seats.action_space)
        actor = PolicyActor(random, seats.num_envs, self.engine, self.noise)
        return SeatPlayer.without_store(seats, actor)
