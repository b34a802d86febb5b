"""Scoring a saved agent."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from runner.analysis.opening import open_run
from runner.collect.steps import Summary
from runner.config import changes
from runner.config.overrides import key_of
from runner.config.saved import SavedRun
from runner.config.schema import check_outline
from runner.errors import UsageError
from runner.settings import Count, check_value
from runner.streams import Stream, spawn_seed
from runner.training.tester import Tester

_CUT = "trainer.test_max_steps"


def with_env_settings(run: SavedRun, overrides: Sequence[str]) -> dict[str, Any]:
    """The run's config, with overrides that leave the agent as it is."""
    config = run.config()
    words = [f"env.id={word[4:]}" if word.startswith("env=") else word for word in overrides]
    for word in words:
        key = key_of(word)
        if not key.startswith(("env.", "wrapper.")) and key not in ("collector.num_envs", _CUT):
            raise UsageError(
                f"{word}: an evaluation takes only env=ID, env.KEY, wrapper.NAME.KEY, "
                f"collector.num_envs and {_CUT}."
            )
    changes.apply(config, words)
    check_outline(config)
    run.add_passwords(config, "env", "wrapper", "trainer")
    if not config["env"]["id"]:
        raise UsageError("This run was trained without an env. To evaluate it in one, add env=ID.")
    trainer = config["trainer"]
    trainer["test_max_steps"] = check_value(Count | None, trainer["test_max_steps"], _CUT)
    return config


def evaluate(run: SavedRun, config: dict[str, Any], episodes: int, seed: int) -> Summary:
    seed = evaluation_seed(seed)
    policy, envs, engine = open_run(run, config, episodes, seed)
    with closing(envs):
        limit = config["trainer"]["test_max_steps"]
        return Tester(policy, envs, engine, limit).test(episodes, seed)


def evaluation_seed(seed: int) -> int:
    """A stream of its own, so that no seed repeats the episodes that chose the best checkpoint."""
    return spawn_seed(seed, Stream.EVALUATION)
