"""Hydra's errors, put in the user's terms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from runner.config import sources
from runner.config.expansion import circle_of_defaults
from runner.config.overrides import GROUPS, first_choice
from runner.config.sources import own_hydra
from runner.core import trees
from runner.core.errors import UsageError, describe_error, install_hint, suggest
from runner.core.peer_names import peer_hint
from runner.core.settings import defaults_of

_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm", "ray")
# The sections to which users add their own keys.
_OPEN = (
    *("callbacks.", "columns.", "policy.encoder.", "test_env.", "env.curriculum."),
    *("agents.groups.", "opponent.", "test_opponent."),
)
_WRAPPER_FLAGS = ("train_only", "test_only")
_BUFFER_KINDS = {"alpha": "prioritized", "beta": "prioritized"} | dict.fromkeys(
    ("goals", "strategy"), "hindsight"
)


@contextmanager
def plain_errors(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's errors about these overrides into UsageErrors that name the cure."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(_explain(error, overrides)) from error
    except (ValueError, TypeError, AssertionError, OSError) as error:
        # For some mistakes, Hydra has no error of its own.
        raise UsageError(f"The config cannot be composed: {describe_error(error)}") from error
    except RecursionError:
        if circle := circle_of_defaults():
            raise UsageError(
                f"The defaults lists in conf/ go round in a circle: {' includes '.join(circle)}."
            ) from None
        raise UsageError("The config, or its chain of ${KEY}s, is nested too deeply.") from None


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).partition("/")
        if name.startswith("launcher/") and group == "hydra":
            return _explain_launcher(name.removeprefix("launcher/"))
        if group != "hydra":
            known = suggest(name, sources.options(group))
            return f"There is no {group} {name}. {known} Your own goes in conf/{group}/{name}.yaml."
    if isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
        for key in (word.partition("=")[0] for word in overrides):
            if f"{key}.".startswith(f"{cause.full_key}."):
                return _explain_unknown_key(key, overrides)
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override} is not an override. Write KEY=VALUE, and put quotes around a value "
            "with special characters. `python -m runner --help` has examples."
        )
    if isinstance(error.__cause__, OmegaConfBaseException):
        text += f": {error.__cause__}"
    return re.split(r"\n\s*(?:Config search path|full_key:)", text)[0].strip()


def _explain_launcher(name: str) -> str:
    if name in _LAUNCHERS:
        return f"hydra/launcher={name} is not installed. {install_hint(name.partition('_')[0])}"
    return f"There is no hydra/launcher {name}. {suggest(name, ['basic', *_LAUNCHERS])}"


def _explain_unknown_key(key: str, overrides: Sequence[str]) -> str:
    # In a sweep, the first of each group's choices stands for the others.
    groups = {*GROUPS, "hydra/launcher", "hydra/sweeper"} - {key}
    chosen = [first_choice(word) for word in overrides if word.partition("=")[0] in groups]
    known = {*GROUPS, "preset", "resume"}
    try:
        with own_hydra():
            config = hydra.compose(sources.PRIMARY, chosen, key.startswith("hydra."))
            known |= trees.keys_of(OmegaConf.to_container(config))
    except HydraException:
        pass  # that fault gets its message once this one is mended
    return unknown_key(key, known)


def _every_reward_takes(name: str) -> bool:
    """A reward's file may leave out the keys that its base class has defaults for."""
    from runner.rewards import Reward  # it loads torch

    return name in defaults_of(Reward)


def unknown_key(key: str, known: set[str]) -> str:
    """Return the message for a key that is not among the `known` ones."""
    section, _, name = key.rpartition(".")
    if key == "test_env":
        return "test_env is a section. Write +test_env.id=ID, or +test_env.kwargs.NAME=VALUE."
    is_flag = key.startswith("wrapper.") and section in known and name in _WRAPPER_FLAGS
    is_of_reward = key.startswith("reward.") and section in known and _every_reward_takes(name)
    if is_flag or is_of_reward or section.endswith("kwargs") or key.startswith(_OPEN):
        return f"{key} is not in the config yet. To add it, write +{key}=VALUE."
    if section == "buffer" and section in known and name in _BUFFER_KINDS:
        return f"There is no key {key} without buffer={_BUFFER_KINDS[name]}."
    if hint := peer_hint(key, known):
        return f"There is no key {key}. {hint}"
    elsewhere = sorted(other for other in known - {key} if other.endswith(f".{name}"))
    if elsewhere:
        return f"There is no key {key}. Did you mean {elsewhere[0]}?"
    siblings = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == section]
    if not siblings:
        return f"There is no key {key}, since this config has no {section} settings."
    return f"There is no key {key}. {suggest(name, siblings, f'{section}.' if section else '')}"
