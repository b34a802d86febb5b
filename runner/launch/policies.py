"""Building a config's policy: new, or with the weights that a run has saved."""

import functools
import logging
from typing import Any

import torch

from runner.config.catalogue import check_spaces
from runner.config.later_keys import left_to_python
from runner.config.schema import Config
from runner.config.targets import construct, locate, prepare
from runner.core.errors import UsageError, suggest
from runner.core.noise import GlobalStreams
from runner.core.spaces import Space, children
from runner.core.spaces.description import rebuild
from runner.launch.groups import inputs_of, is_of_game
from runner.launch.saved import SavedRun
from runner.nets.encoders import Unmasked
from runner.policies.base import Policy
from runner.policies.groups import GroupPolicies, members_of
from runner.policies.seated import Seated
from runner.runs.archive import DamagedError, load_tree
from runner.training.policy_state import PolicyState

log = logging.getLogger(__name__)


def prepare_policy(config: Config) -> "functools.partial[Any]":
    """Return the policy's class with its checked settings. It still takes the two spaces."""
    section = config["policy"]
    unset = left_to_python(locate(section, "policy"), section)
    return prepare(section, "policy", supplied=2, skip=unset)


def build_policy(
    config: Config, observation_space: Space, action_space: Space, device: torch.device
) -> Policy:
    """Return a new policy in eval mode. Its weights are drawn from torch's global generator.

    For a game with several groups it is a GroupPolicies, and the spaces are Dicts of the groups'.
    """
    if not is_of_game(config) or len(groups := config["agents"]["groups"]) == 1:
        return _build_one(config, observation_space, action_space, device)
    seen, actions = children(observation_space) or {}, children(action_space) or {}
    members = {name: _build_one(config, seen[name], actions[name], device) for name in groups}
    return GroupPolicies(members).eval()


def _build_one(
    config: Config, observation_space: Space, action_space: Space, device: torch.device
) -> Policy:
    make = prepare_policy(config)
    kind: Any = make.func
    check_spaces(kind, observation_space, action_space)
    if (
        callable(make.keywords.get("encoder"))
        and config.get("env", {}).get("action_mask") == "method"
    ):
        make.keywords["encoder"] = functools.partial(Unmasked, make.keywords["encoder"])
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)  # whatever the program that loads an agent has chosen
    try:
        with device:
            policy: Policy = construct(make, "policy", observation_space, action_space)
        construct(policy._check_built, "policy")
    finally:
        torch.set_default_dtype(usual)
    policy.eval()  # a module's own train() need not return anything
    return policy


def load_policy(run: SavedRun, which: str = "best") -> Policy:
    """Return a run's `best` or `last` policy, on the CPU."""
    config, file = run.with_passwords(run.config(), "policy"), run.file(which)
    try:
        agent = load_tree(file, only=("agent",))["agent"]
    except DamagedError as error:
        raise UsageError(f"{error}. {run.cure()}") from error
    spaces = rebuild(agent["observation_space"]), rebuild(agent["action_space"])
    with GlobalStreams.forked(0):  # the caller's generators are not for our initial weights
        policy = build_policy(config, *spaces, torch.device("cpu"))
    try:
        policy.load_state_dict(agent["weights"])
    except RuntimeError as error:
        raise UsageError(f"{file} does not fit the policy in config.yaml: {error}") from error
    if "state" in agent:  # so that it acts as it did in its test
        for reason in PolicyState(policy).load_state_dict(agent["state"], ()):
            log.warning(f"This agent may not act as it did in training: {reason}.")
    return policy


def load_for_agent(run: SavedRun, which: str, agent: object, cure: str) -> Policy:
    """Return a run's policy, which in a game takes the own observations of `agent`.

    `cure` is how the user names one. None will do where every agent acts alike.
    """
    policy, config = load_policy(run, which), run.config()
    if not is_of_game(config):
        if agent is not None:
            raise UsageError(f"This run's env has one agent, so leave {cure} out.")
        return policy
    groups, members = list(config["agents"]["groups"].values()), members_of(policy).values()
    names = [name for group in groups for name in group]
    if agent is None and (len(groups) > 1 or (config["agents"]["identity"] and len(names) > 1)):
        raise UsageError(
            f"This run's agents act differently. Choose one with {cure}. {suggest('', names)}"
        )
    if (name := names[0] if agent is None else str(agent)) not in names:
        raise UsageError(f"This run has no policy for {name}. {suggest(name, names)}")
    group, member = next(pair for pair in zip(groups, members, strict=True) if name in pair[0])
    kinds = load_tree(run.file(which), only=("agent",))["agent"]["kinds"]
    own = next(rebuild(kind["observation_space"]) for kind in kinds if name in kind["agents"])
    return Seated(member, inputs_of(config, own, len(group)), name, group)
