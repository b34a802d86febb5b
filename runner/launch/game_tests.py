"""Whom a game's tests play, and the tester that plays them."""

from contextlib import closing

import torch

from runner.collect.games.pairings import SELF, Pairings
from runner.collect.games.players import Lineup
from runner.collect.games.seating import OPENING, GameCollector, Seating
from runner.config.games import Opponent, agent_settings, fixed_opponents, listed
from runner.config.schema import Config
from runner.core.errors import UsageError
from runner.core.noise import GlobalStreams
from runner.core.spaces.roster import Roster, roster_of
from runner.engine.graphs import Engine
from runner.envs.pools.base import Pool
from runner.launch.environments import envs_for_tests
from runner.launch.groups import Parties, sides_of, trained_groups
from runner.launch.opponents import POOL, RANDOM, Venue, by_label, resolved
from runner.policies.base import Policy
from runner.training.game_doubts import is_zero_sum
from runner.training.game_tester import GameTester

_TRIAL_GAMES, _TRIAL_STEPS = 32, 5000


def with_test_opponent(config: Config, *, beside_others: bool = False) -> Config:
    """Return the config with a `test_opponent`: the given one, or what suits the game."""
    if given := listed(config.get("test_opponent")):
        if POOL in given:
            raise UsageError(
                "The pool is for training: it would change from test to test, so their scores "
                "would not compare. Test against random, a run or a function."
            )
        return config | {"test_opponent": as_setting(given, "test_opponent")}
    trained = listed(config.get("opponent"))
    fixed = list(by_label(fixed_opponents(config))[1].values())
    if not fixed and (POOL in trained or _looks_zero_sum(config, beside_others)):
        fixed = [RANDOM]
    return config | {"test_opponent": as_setting(fixed or [SELF], "opponent")}


def as_setting(opponents: list[Opponent], key: str) -> Opponent | list[Opponent]:
    """Return these opponents as a config keeps them."""
    found = [resolved(each, key) for each in opponents]
    return found[0] if len(found) == 1 else found


def _looks_zero_sum(config: Config, beside_others: bool) -> bool:
    """Play some games at random, in an env that is made for that alone."""
    with GlobalStreams.forked(0):
        envs, _ = envs_for_tests(config, 1, beside_others=beside_others)
        with closing(envs):
            roster, returns = roster_in(envs), []
            everyone = range(len(roster.names))
            lineup = Venue(config, roster, 1, Engine(torch.device("cpu"))).lineup(
                RANDOM, RANDOM, everyone
            )
            pairings = Pairings(roster.names, {SELF: everyone}, [SELF])
            collector = GameCollector(envs, Seating(roster, 1, {SELF: lineup}, pairings))
            for step in collector.take_steps(_TRIAL_STEPS):
                so_far = roster.turns(step.rows["next_obs"])["returns"][0]
                returns += [so_far] * len(step.episodes)
                is_plain = collector.steps > _TRIAL_STEPS // 10 and step.episodes
                if len(returns) == _TRIAL_GAMES or (is_plain and is_zero_sum(returns)):
                    break
    return is_zero_sum(returns or [so_far])


def roster_in(envs: Pool) -> Roster:
    """Return the roster of envs that must be games."""
    if (roster := roster_of(envs.observation_space)) is None:
        raise UsageError("The run was trained on a game, and this env has only one agent.")
    return roster


def seats_needed(sides: Parties, opponents: list[str], roster: Roster) -> tuple[set[int], set[int]]:
    """Return the agents that the learner must be able to play, and those that opponents must."""
    everyone = set(range(len(roster.names)))
    theirs = {agent for own in sides.values() for agent in everyone.difference(own)}
    if not theirs and set(opponents) != {SELF}:
        raise UsageError(
            "The learner's side has every agent, so no seat is left for an opponent. "
            "agents.sides names the agents that play together."
        )
    return everyone if SELF in opponents else set().union(*sides.values()), theirs


def game_tester(
    config: Config, policy: Policy | Opponent, envs: Pool, engine: Engine, max_steps: int | None
) -> GameTester:
    """Return the tester of the config's policy, or of any opponent in its place."""
    roster, opening = roster_in(envs), agent_settings(config).test_opening
    groups = trained_groups(config, roster, "The run")
    venue, sides = Venue(config, roster, envs.num_envs, engine), sides_of(config, roster)
    order, opponents = by_label(listed(config["test_opponent"]))
    own, theirs = seats_needed(sides, order, roster)
    if isinstance(policy, Policy):
        lineups = {SELF: Lineup(venue.players_of(policy, config, own, "The run"))}
    else:
        lineups = {SELF: venue.lineup(policy, SELF, own)}
    lineups |= {k: venue.lineup(v, k, theirs) for k, v in opponents.items() if k != SELF}
    lineups |= {OPENING: venue.lineup(RANDOM, OPENING, ())} if opening else {}
    pairings = Pairings(roster.names, sides, order, groups)
    seating = Seating(roster, envs.num_envs, lineups, pairings, opening)
    return GameTester(seating, envs, max_steps)
