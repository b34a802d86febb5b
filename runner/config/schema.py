"""The checks that need no heavy import, so that most mistakes are answered at once."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from runner.config import sources
from runner.config.games import OPPONENT_KEYS, Opponents, agent_settings
from runner.config.overrides import GROUPS
from runner.core.errors import UsageError, suggest
from runner.core.settings import Count, CountOrZero, Settings

Config: TypeAlias = dict[str, Any]
Section: TypeAlias = dict[str, Any]


class TopLevel(Settings):
    """The keys outside any section. A section with a `_target_` is checked against that class."""

    seed: CountOrZero
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    env: Section
    test_env: Section | None = None
    policy: Section | None = None
    collector: Section
    trainer: Section
    engine: Section
    dataset: str | None
    columns: Section | None = None
    init_from: str | None = None
    buffer: Section | None = None
    wrapper: dict[str, Section | None] | list[Section] | None = None
    reward: dict[str, Section | None] | list[Section] | None = None
    callbacks: dict[str, Section | None] | list[Section] | None = None
    tracker: dict[str, Section] | None = None
    opponent: Opponents | None = None
    test_opponent: Opponents | None = None
    agents: Section | None = None


class EngineSettings(Settings):
    """The section `engine`."""

    mode: Literal["auto", "eager", "compiled"]
    threads: Annotated[Count, Field(le=10_000)] | None
    dump: bool = False


class EnvSettings(Settings):
    """The section `env`."""

    id: str | None
    kwargs: Section | None
    max_episode_steps: Count | None
    restore: bool
    action_mask: Literal["auto", "method"] | bool
    max_sequence_length: Count
    curriculum: Section | None = None


class TestEnvSettings(Settings):
    """The section `test_env`. It holds only the keys in which the test envs differ from `env`."""

    id: str | None = None
    kwargs: Section | None = None
    max_episode_steps: Count | None = None


SECTIONS: dict[str, type[Settings]] = {"": TopLevel, "engine": EngineSettings, "env": EnvSettings}
ONLY_IF_GIVEN = {*GROUPS, "test_env", "curriculum", "agents", *OPPONENT_KEYS}


def check_outline(config: Config) -> Config:
    """Complete a new config in place, and return it: values typed, lists as dicts, keys filled."""
    for name, schema in SECTIONS.items():
        section = config[name] if name else config
        checked = schema.check(section, name)
        section |= {k: v for k, v in checked if k in section or k not in ONLY_IF_GIVEN}
    if given := config.get("test_env"):
        given |= {k: v for k, v in TestEnvSettings.check(given, "test_env") if k in given}
    if "agents" in config:
        config["agents"] = dict(agent_settings(config))
    config["env"]["kwargs"] = config["env"]["kwargs"] or {}
    for group in ("wrapper", "reward", "callbacks", "tracker"):
        entries = config.get(group) or {}
        named = entries.items() if isinstance(entries, dict) else enumerate(entries)
        config[group] = {str(name): entry for name, entry in named if entry is not None}
    if not config["reward"]:  # so that a run without any is saved as it was before they existed
        del config["reward"]
    if not config["env"]["id"] and not config["dataset"]:
        raise UsageError("Choose an env, such as env=CartPole-v1. Any Gymnasium id will do.")
    if config["columns"] and not (config["dataset"] or (config.get("buffer") or {}).get("load")):
        raise UsageError("columns describes a file of data. Add dataset=FILE or buffer.load=FILE.")
    if "_target_" not in (config.get("policy") or {}):
        raise UsageError(
            f"Choose a policy with policy=NAME. {suggest('', sources.options('policy'))}"
        )
    return config
