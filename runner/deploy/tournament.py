"""Each of several players against each other, in one game."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import torch

from runner.collect.games.pairings import OUTCOMES, SELF
from runner.config.schema import Config
from runner.core.errors import UsageError
from runner.core.noise import GlobalStreams
from runner.core.spaces.sizes import check_count
from runner.core.streams import Stream, spawn_seed
from runner.engine.graphs import Engine
from runner.launch.environments import envs_for_tests
from runner.launch.game_tests import game_tester
from runner.launch.opponents import POOL, resolved
from runner.training.game_doubts import are_repeats

MOST_PLAYERS = 200


class Match(NamedTuple):
    """The games of two players, as the `first` of them saw them."""

    first: int
    second: int
    wins: int
    draws: int
    losses: int
    distinct: int | None  # how many games differed, where they repeated themselves
    doubts: list[str]


def check_players(players: Sequence[str]) -> list[str]:
    """Return the players as a config names opponents, and refuse any that cannot be rated."""
    check_count("The number of players", len(players), MOST_PLAYERS)
    found = [str(resolved(each, "A player")) for each in players]
    for name, player in zip(players, found, strict=True):
        if player in (SELF, POOL):
            raise UsageError(f"{player} is no player by itself. Name a run, random or a function.")
        if found.count(player) > 1:
            raise UsageError(f"{name} is among the players twice.")
    return found


def play(
    config: Config, players: Sequence[str], games: int, seed: int, tell: Callable[[Match], None]
) -> list[Match]:
    """Play so many games for each pair, in the config's env, and `tell` of each match.

    An odd number is raised by one, so that neither player has a side more often.
    """
    torch.set_num_threads(1)
    GlobalStreams.seed(seed := spawn_seed(seed, Stream.EVALUATION))
    envs, config = envs_for_tests(config, share := -(-games // 2), seed)
    matches, limit = [], config["trainer"]["test_max_steps"]
    with closing(envs):
        for pair in itertools.combinations(range(len(players)), 2):
            counts, played, doubts = [0, 0, 0], [], []
            # Each has its turn as the one that takes a single side, among the other's.
            for turn in range(2):
                own, other = (players[pair[turn - n]] for n in range(2))
                engine = Engine(torch.device("cpu"))
                tester = game_tester(config | {"test_opponent": other}, own, envs, engine, limit)
                tester.warns = False
                episodes = tester.test(share, spawn_seed(seed, Stream.EVALUATION, turn)).episodes
                for place, outcome in enumerate(OUTCOMES[:: -1 if turn else 1]):
                    counts[place] += sum(int((each.info or {})[outcome]) for each in episodes)
                played.append(tester.played)
                doubts += tester.doubts_about_setup
            distinct = len({game.digest for each in played for game in each})
            repeats = distinct if all(map(are_repeats, played)) else None
            wins, draws, losses = counts
            matches.append(Match(*pair, wins, draws, losses, repeats, doubts))
            tell(matches[-1])
    return matches
