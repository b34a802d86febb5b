"""Settles a game's config, and builds its trainer."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

from runner.collect.games.pairings import SELF, Pairings
from runner.collect.games.past_selves import PastSelves
from runner.collect.games.players import Lineup, SeatPlayer
from runner.collect.games.seating import Seating
from runner.collect.games.seats import SeatPool
from runner.config.games import agent_settings, game_defaults, listed
from runner.config.schema import Config
from runner.config.targets import locate
from runner.core import ranks
from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.ownership import users_classes
from runner.core.settings import parameters_of
from runner.core.spaces import Space
from runner.core.spaces.roster import Roster
from runner.core.streams import Stream, spawn_seed
from runner.envs.pools.base import Pool
from runner.launch.game_tests import as_setting, roster_in, seats_needed, with_test_opponent
from runner.launch.groups import groups_of, inputs_of_group, sides_of, trained_groups
from runner.launch.opponents import POOL, Venue, by_label
from runner.launch.rewards import build_rewards
from runner.policies.groups import joint_space, members_of
from runner.replay.buffer import Buffer
from runner.replay.hindsight import HindsightBuffer
from runner.training.collecting import CollectingTrainer
from runner.training.game_trainer import GameTrainer
from runner.training.online import OnlineTrainer
from runner.training.trainer import Parts

log = logging.getLogger(__name__)

_MOST_NAMED = 4  # agents of a group, in the line that a run begins with


def refuse_game_settings(config: Config) -> None:
    """Refuse the settings of a game, in a run whose env has one agent."""
    for key in (key for key in game_defaults() if key in config):
        raise UsageError(
            f"{key} is for an env with several agents, such as env=pettingzoo:classic/tictactoe-v3."
        )


def settle(config: Config, roster: Roster, trainer: dict[str, Any]) -> Config:
    """Return the config with the learner's groups, and all its opponents, spelled out."""
    _refuse_what_needs_one_agent(config)
    given = as_setting(listed(config.get("opponent")) or [SELF], "opponent")
    order, settings = by_label(listed(given))[0], agent_settings(config)
    own, theirs = seats_needed(sides_of(config, roster), order, roster)
    if POOL in order and (untrained := theirs - own):
        raise UsageError(
            f"opponent=pool needs the learner to play {roster.names[min(untrained)]} too. Put it "
            "in agents.sides."
        )
    groups = {
        name: learning
        for name, agents in groups_of(config, roster).items()
        if (learning := [roster.names[agent] for agent in agents if agent in own])
    }
    period = settings.pool_period or (trainer["step_per_epoch"] if POOL in order else None)
    agents = dict(settings) | {"groups": groups, "pool_period": period}
    config = config | {"opponent": given, "test_opponent": config.get("test_opponent")}
    config |= {"agents": agents}
    return with_test_opponent(config, beside_others=True) if trainer["episode_per_test"] else config


def _refuse_what_needs_one_agent(config: Config) -> None:
    buffer = config.get("buffer") or {}
    unfit = {
        "torchrun": ranks.size() > 1,
        "dataset=": config["dataset"],
        "buffer.load": buffer.get("load"),
        "buffer=hindsight": buffer and locate(buffer, "buffer") is HindsightBuffer,
        "trainer.reward_metric": config["trainer"].get("reward_metric") is not None,
        "A trainer class of your own": any(users_classes(locate(config["trainer"], "trainer"))),
    }
    for what in (what for what, is_used in unfit.items() if is_used):
        raise UsageError(
            f"{what} needs an env with one agent, and {config['env']['id']} is a game."
        )


def policy_spaces(config: Config, roster: Roster) -> tuple[Space, Space]:
    """Return the observation and action spaces of a settled config's policy."""
    groups = trained_groups(config, roster, "The run")
    seen = {name: inputs_of_group(config, roster, own).space for name, own in groups.items()}
    actions = {name: roster.action_spaces[own[0]] for name, own in groups.items()}
    return joint_space(seen), joint_space(actions)


def game_trainer(
    config: Config,
    parts: Parts,
    make_trainer: "functools.partial[OnlineTrainer]",
    make_buffer: Callable[[Pool], Buffer | None],
) -> GameTrainer:
    """Return the trainer of a settled config. Each group gets one from `make_trainer`."""
    assert parts.envs is not None
    roster, engine, members = roster_in(parts.envs), parts.engine, {}
    noise = Noise(spawn_seed(parts.seed, Stream.OPPONENTS), engine.device)
    venue = Venue(config, roster, parts.envs.num_envs, engine, noise)
    groups, sides = trained_groups(config, roster, "The run"), sides_of(config, roster)
    order, opponents = by_label(listed(config["opponent"]))
    pairings = Pairings(roster.names, sides, order, groups)
    pools, policies = venue.seats_of(config, groups), members_of(parts.policy).values()
    for place, ((name, seats), policy) in enumerate(zip(pools.items(), policies, strict=True)):
        own = dataclasses.replace(
            parts,
            seed=spawn_seed(parts.seed, Stream.GROUPS, place),
            policy=policy,
            envs=seats,
            buffer=make_buffer(seats),
            curriculum={},
            rewards=build_rewards(config, policy, engine.device),
        )
        rows = _rows_per_collect(make_trainer.keywords, seats, pairings, roster)
        members[name] = make_trainer(own, step_per_collect=rows)
        suffix = f"/{name}" * (len(pools) > 1)
        parts.rewards |= {key + suffix: each for key, each in own.rewards.items()}
        parts.buffer = None if suffix else own.buffer
    lineups = {
        SELF: Lineup([SeatPlayer(each.collector, each._random) for each in members.values()])
    }
    _, theirs = seats_needed(sides, order, roster)
    for label, opponent in opponents.items():
        if label == POOL:
            lineups[label] = _past_selves(config, parts, venue, noise)
        elif label != SELF:
            lineups[label] = venue.lineup(opponent, label, theirs)
            for doubt in lineups[label].doubts:
                log.warning(doubt)
    shared = parameters_of(CollectingTrainer, 1)[0]
    settings = {key: value for key, value in make_trainer.keywords.items() if key in shared}
    seating = Seating(roster, venue.num_games, lineups, pairings)
    return GameTrainer(parts, members, seating, noise, **settings)


def _past_selves(config: Config, parts: Parts, venue: Venue, noise: Noise) -> PastSelves:
    seats = venue.seats_of(config, trained_groups(config, venue.roster, "The run"))
    seed, agents = spawn_seed(parts.seed, Stream.OPPONENTS, 1), config["agents"]
    size, period = agents["pool_size"], agents["pool_period"]
    return PastSelves(parts.policy, seats, venue.engine, noise, seed, size=size, period=period)


def _rows_per_collect(
    trainer: dict[str, Any], seats: SeatPool, pairings: Pairings, roster: Roster
) -> int:
    """Return how many rows a collect gives a group, so that its minibatches can be compiled.

    Where that number varies, it is cut to whole minibatches, since only their size is sure to come.
    """
    steps = trainer["step_per_collect"] or seats.num_envs // len(seats.agents)
    games, agents = range(len(pairings.sides) * len(pairings.opponents)), set(seats.agents)
    seated = sum(len(agents.intersection(pairings.own_agents(game))) for game in games)
    rows = steps * seated // len(games) // (len(roster.names) if roster.is_turn_based else 1)
    is_fixed = not roster.is_turn_based and set(pairings.opponents) == {SELF}
    batch = trainer.get("batch_size") or 1
    return int(max(1, rows if is_fixed else max(batch, rows - rows % batch)))


def tell_of_game(config: Config) -> None:
    """Log who learns, and against whom."""

    def some(names: list[str]) -> str:
        return ", ".join(names) if len(names) <= _MOST_NAMED else f"{names[0]} to {names[-1]}"

    groups = [some(names) for names in config["agents"]["groups"].values()]
    learners = f"One policy plays {groups[0]}"
    if len(groups) > 1:
        named = "; ".join(groups) if len(groups) <= _MOST_NAMED else f"{len(groups)} groups"
        learners = f"There is a policy for each of: {named}"
    words = [
        f"{key}={','.join(by_label(listed(config[key]))[0])}"
        for key in ("opponent", "test_opponent")
        if config[key]
    ]
    log.info(f"{learners} ({', '.join(words)}).")
