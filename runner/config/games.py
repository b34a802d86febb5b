"""The settings that only a game has: `agents`, `opponent` and `test_opponent`."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from runner.core.settings import Count, CountOrZero, Settings, defaults_of

OPPONENT_KEYS = ("opponent", "test_opponent")
OF_TEST_GAMES = ("test_opponent", "agents.sides", "agents.test_opening")  # they decide the scores
# A word, a run or MODULE:FUNCTION; or a function with arguments, as a section with a `_target_`.
Opponent: TypeAlias = str | dict[str, Any]
Opponents: TypeAlias = Opponent | Annotated[list[Opponent], Field(min_length=1, max_length=1000)]
AgentNames: TypeAlias = str | int | Annotated[list[str | int], Field(min_length=1)]


class AgentSettings(Settings):
    """The section `agents`."""

    groups: Literal["each"] | dict[str, AgentNames] | None = None
    identity: bool = False
    sides: Annotated[list[AgentNames], Field(min_length=1)] | None = None
    pool_size: Annotated[Count, Field(le=10_000)] = 10
    pool_period: Count | None = None
    test_opening: CountOrZero = 0


def game_defaults() -> dict[str, Any]:
    """Return these settings as they are if nobody gives them."""
    return dict.fromkeys(OPPONENT_KEYS) | {"agents": defaults_of(AgentSettings)}


def without_unused(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config without those that nobody has given, so that other runs never show them."""
    defaults = game_defaults()
    return {k: v for k, v in config.items() if k not in defaults or v != defaults[k]}


def agent_settings(config: dict[str, Any]) -> AgentSettings:
    """Return the config's section `agents`, checked."""
    return AgentSettings.check(config.get("agents") or {}, "agents")


def fixed_opponents(config: dict[str, Any]) -> list[Opponent]:
    """Return the opponents of training that do not change as the learner does."""
    return [each for each in listed(config.get("opponent")) if each not in ("self", "pool")]


def terms_of_tests(config: dict[str, Any]) -> tuple[Any, ...]:
    """Return whom a game's tests play, and how, as far as that is known before the env is made."""
    opponents = listed(config.get("test_opponent")) or fixed_opponents(config) or ["random"]
    agents = config.get("agents") or {}
    return opponents, agents.get("sides"), agents.get("test_opening") or 0


def listed(value: Any) -> list[Any]:
    """Return a setting that is one item, a list or null, as a list."""
    return [] if value is None else list(value) if isinstance(value, list) else [value]
