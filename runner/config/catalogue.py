"""The policies that conf/ offers, and which of them fit an env."""

import posixpath
from typing import Any, NamedTuple

import yaml

from runner.config import sources
from runner.config.compose import compose
from runner.config.targets import locate
from runner.config.yaml_files import read_text
from runner.core.errors import UsageError
from runner.core.spaces import Space
from runner.policies.base import Policy


class Entry(NamedTuple):
    """A policy's class, and the trainer that its file chooses."""

    policy: type[Policy]
    trainer: str  # the one that its file chooses


def catalogue() -> dict[str, Entry]:
    """Return each policy that has a file in conf/policy/, by that file's name."""
    found = {}
    for name in sources.options("policy"):
        try:
            entry = _entry(name)
        except Exception:
            continue  # a broken file or module gets its own message when it is chosen
        if isinstance(entry.policy, type) and issubclass(entry.policy, Policy):
            found[name] = entry
    return found


def check_spaces(policy: type[Policy], observation_space: Space, action_space: Space) -> None:
    """Refuse a policy that cannot handle these spaces, and name those that can."""
    reason = policy.refusal(observation_space, action_space)
    if reason is None:
        return
    able = {
        name: entry.trainer
        for name, entry in catalogue().items()
        if entry.policy.refusal(observation_space, action_space) is None
    }
    cures = [
        f"{words}: policy={', '.join(names)}."
        for words, offline in (("These can", False), ("With a dataset", True))
        if (names := [name for name in able if (able[name] == "offline") == offline])
    ]
    cure = " ".join(cures) or "Add a wrapper that flattens it."
    raise UsageError(f"The policy {policy.__name__} {reason}. {cure}")


def _entry(name: str) -> Entry:
    """Hydra takes a quarter of a second for each file, so it gets only the unusual ones."""
    try:
        choices = _skim(sources.PRIMARY) | _skim(f"policy/{name}")
        policy, trainer = {"_target_": choices["_target_"]}, choices["trainer"]
        if trainer in ("onpolicy", "offpolicy", "offline"):
            return Entry(locate(policy, "policy"), trainer)
    except (LookupError, UsageError, RecursionError):
        pass
    config = compose([f"policy={name}"]).config
    return Entry(locate(config["policy"], "policy"), locate(config["trainer"], "trainer").kind)


def _skim(path: str) -> dict[str, Any]:
    """The policy's `_target_` and the trainer, as far as this file and its defaults set them."""
    group, _, name = path.partition("/")
    file = sources.files(group)[name] if name else sources.BUILT_IN / f"{path}.yaml"
    content = yaml.safe_load(read_text(file))
    defaults = content.get("defaults", [])
    found: dict[str, Any] = {}
    for item in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        if item == "_self_":
            section = content.get("policy", content)
            found |= {"_target_": section["_target_"]} if "_target_" in section else {}
        elif isinstance(item, str):
            found |= _skim(posixpath.join(posixpath.dirname(path), item).lstrip("/"))
        elif trainers := [item[key] for key in item if key.endswith("trainer")]:
            found["trainer"] = trainers[0]
    return found
