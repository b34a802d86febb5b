"""Scoring a saved agent."""

import logging
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from logging.handlers import BufferingHandler
from typing import Any

from runner.collect.games.pairings import OUTCOMES
from runner.collect.steps import Summary
from runner.config import changes
from runner.config.games import OF_TEST_GAMES, listed
from runner.config.overrides import key_of
from runner.config.schema import Config, check_outline
from runner.config.tested_env import as_tested
from runner.core.errors import UsageError
from runner.core.passwords import redact
from runner.core.settings import Count, check_value
from runner.core.streams import Stream, spawn_seed
from runner.core.trees import keys_of, with_values, without_keys
from runner.deploy.opening import open_run, tester_for
from runner.launch.game_tests import with_test_opponent
from runner.launch.groups import is_of_game
from runner.launch.opponents import steps_of_runs
from runner.launch.saved import SavedRun
from runner.runs.archive import load_tree
from runner.runs.evaluations import Evaluation, sha256_of
from runner.training.tester import metrics_of

_CUT = "trainer.test_max_steps"


def check_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the overrides with env=ID spelled out. Refuse any that an evaluation cannot take."""
    words: dict[str, str] = {}
    for typed in overrides:
        word = f"env.id={typed[4:]}" if typed.startswith("env=") else typed
        word = f"test_{word}" if word.startswith("opponent=") else word
        key = key_of(word)
        of_env = key.startswith(("env.", "test_env.", "wrapper."))
        if not of_env and key not in ("collector.num_envs", _CUT, *OF_TEST_GAMES):
            raise UsageError(
                f"{word}: an evaluation takes only env=ID, env.KEY, test_env.KEY, "
                f"wrapper.NAME.KEY, collector.num_envs and {_CUT}; and in a game, opponent, "
                "agents.sides and agents.test_opening."
            )
        key = key.removeprefix("test_")
        if key.split(".")[:2] == ["env", "curriculum"]:
            raise UsageError(f"{word}: a curriculum is for training. Set +env.kwargs.KEY instead.")
        words.pop(key, None)  # the last one wins, under either name
        words[key] = word
    return list(words.values())


def with_env_settings(run: SavedRun, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the run's config, with the test envs' settings and then the overrides as its `env`."""
    of_tests, others, words = list[str](), list[str](), check_overrides(overrides)
    # To delete an argument is not to pass None. Without its test_env key, that of env holds.
    deleted = [word[1:] for word in words if re.fullmatch(r"~(test_env|env\.kwargs)\.[^=]+", word)]
    config = run.config()
    for word in (
        word for word in words if key_of(word) in OF_TEST_GAMES and not is_of_game(config)
    ):
        raise UsageError(f"{word.removeprefix('test_')} is for games, and this run has one agent.")
    if unknown := set(deleted) - keys_of(config) - keys_of(as_tested(config)):
        raise UsageError(f"~{min(unknown)}: the run has no such setting.")
    for word in (word for word in words if word[1:] not in deleted):
        if word.startswith(("test_env.", "env.kwargs.")):
            word = f"+{word}"  # the jobs of one sweep may differ in which of these keys they have
        (of_tests if word.lstrip("+").startswith("test_env.") else others).append(word)
    config = without_keys(as_tested(without_keys(config, deleted)), deleted)
    config = changes.apply(config, of_tests)[0]
    config = as_tested(check_outline(config) if config["env"]["id"] else config)
    config = check_outline(changes.apply(config, others)[0])
    config = run.with_passwords(config, "env", "wrapper", "trainer")
    if not config["env"]["id"]:
        raise UsageError("This run was trained without an env. To evaluate it in one, add env=ID.")
    limit = check_value(Count | None, config["trainer"]["test_max_steps"], _CUT)
    config = with_values(config, {_CUT: limit})
    return with_test_opponent(config) if is_of_game(config) else config


def evaluate(run: SavedRun, config: dict[str, Any], episodes: int, seed: int) -> Summary:
    """Play this many episodes with the run's best agent, and return their summary."""
    return _play(run, config, episodes, seed)[0]


def score(run: SavedRun, config: Config, episodes: int, seed: int) -> Evaluation:
    """Evaluate the run's best agent, and return the scores with what they were measured on."""
    file = run.file()
    # First, so that if training replaces the file meanwhile, the scores count as outdated.
    digest = sha256_of(file)
    try:
        step = load_tree(file, only=("step",))["step"]
    except UsageError as error:
        raise UsageError(f"{error}. {run.cure()}") from error
    summary, caveats = _play(run, config, episodes, seed)
    if cut := sum(episode.cut for episode in summary.episodes):
        caveats.append(
            f"Episodes that did not end were cut ({cut:,} of {len(summary.episodes):,})."
        )
    info = defaultdict(list)
    for episode in summary.episodes:
        for key, value in (episode.info or {}).items():
            info[key].append(value)
    caveats += [
        f"The mean of info/{key} is over the episodes that ended with a finite value of it."
        for key, values in info.items()
        if len(values) < len(summary.episodes) and not (is_of_game(config) and _is_of_pairing(key))
    ]
    return Evaluation(
        checkpoint=file.name,
        sha256=digest,
        step=int(step),
        settings=_of_episodes(config),
        episodes=episodes,
        seed=seed,
        metrics=metrics_of(summary),
        returns=summary.returns,
        lengths=summary.lengths,
        info=dict(info),
        caveats=caveats,
    )


def _is_of_pairing(key: str) -> bool:
    """Return whether an info's key is one that only the games of some sides or opponents have."""
    return key in OUTCOMES or key.startswith(("as_", "against_"))


def evaluation_seed(seed: int) -> int:
    """Return a seed from a stream of its own, so that no episode repeats one of the run's tests."""
    return spawn_seed(seed, Stream.EVALUATION)


def _play(run: SavedRun, config: Config, episodes: int, seed: int) -> tuple[Summary, list[str]]:
    """Return the episodes' summary, and any reason to doubt it."""
    seed = evaluation_seed(seed)
    # A warning about the agent or the env, such as of edited code, must stay with the scores.
    heard, logger = BufferingHandler(sys.maxsize), logging.getLogger("runner")
    heard.setLevel(logging.WARNING)
    logger.addHandler(heard)
    try:
        policy, envs, engine = open_run(run, config, episodes, seed)
    finally:
        logger.removeHandler(heard)
    caveats = [redact(record.getMessage()) for record in heard.buffer]
    with closing(envs):
        tester = tester_for(config, policy, envs, engine)
        return tester.test(episodes, seed), [*caveats, *tester.doubts]


def _of_episodes(config: Config) -> Config:
    """Return the parts of the config that decide what an episode is."""
    of_game = {}
    if is_of_game(config):
        agents = {key: config["agents"][key] for key in ("sides", "test_opening")}
        of_game = {"test_opponent": config["test_opponent"], "agents": agents}
        of_game["opponent_steps"] = steps_of_runs(listed(config["test_opponent"]))
    return of_game | {
        "env": {key: value for key, value in config["env"].items() if key != "curriculum"},
        "wrapper": config["wrapper"],
        "collector": {"num_envs": config["collector"].get("num_envs")},
        "trainer": {key: config["trainer"].get(key) for key in ("test_max_steps", "reward_metric")},
    }
