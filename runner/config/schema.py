"""The checks that need no heavy import, so that most mistakes are answered at once."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from runner.config import sources
from runner.config.overrides import GROUPS
from runner.errors import UsageError, suggest
from runner.settings import Count, CountOrZero, check_settings, defaults_of

Section = dict[str, Any]


def _top_level(
    *,
    seed: CountOrZero,
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")],
    env: Section,
    policy: Section | None = None,
    collector: Section,
    trainer: Section,
    engine: Section,
    dataset: str | None,
    init_from: str | None = None,
    buffer: Section | None = None,
    wrapper: dict[str, Section | None] | list[Section] | None = None,
    callbacks: dict[str, Section | None] | list[Section] | None = None,
    tracker: dict[str, Section] | None = None,
) -> None: ...


def _engine(
    *, mode: Literal["auto", "eager", "compiled"], threads: Count | None, dump: bool = False
) -> None: ...


def _env(
    *,
    id: str | None,
    kwargs: Section | None,
    max_episode_steps: Count | None,
    restore: bool,
    action_mask: Literal["auto", "method"] | bool,
    max_sequence_length: Count,
) -> None: ...


SECTIONS: dict[str, Callable[..., None]] = {"": _top_level, "engine": _engine, "env": _env}


def check_outline(config: dict[str, Any]) -> None:
    """Also brings the values to their types, the lists to one form, and fills absent keys."""
    for name, outline in SECTIONS.items():
        section = config[name] if name else config
        section |= check_settings(outline, section, name)
        for key, default in defaults_of(outline).items():
            if key not in GROUPS:
                section.setdefault(key, default)
    config["env"]["kwargs"] = config["env"]["kwargs"] or {}
    for group in ("wrapper", "callbacks", "tracker"):
        entries = config.get(group) or {}
        named = entries.items() if isinstance(entries, dict) else enumerate(entries)
        config[group] = {str(name): entry for name, entry in named if entry is not None}
    if not config["env"]["id"] and not config["dataset"]:
        raise UsageError("Choose an env, such as env=CartPole-v1. Any Gymnasium id will do.")
    if "_target_" not in (config.get("policy") or {}):
        raise UsageError(
            f"Choose a policy with policy=NAME. {suggest('', sources.options('policy'))}"
        )
