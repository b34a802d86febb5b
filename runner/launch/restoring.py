"""Putting a checkpoint's state, or a new run's starting point, into a loop that was just built."""

import logging
from pathlib import Path
from typing import Any

import torch

from runner.config.schema import Config
from runner.core import passwords, ranks
from runner.core.errors import UsageError
from runner.core.noise import GlobalStreams
from runner.launch.datasets import preload
from runner.launch.policies import build_policy
from runner.launch.policy_checks import check_new_policy
from runner.launch.saved import SavedRun
from runner.launch.warm_start import init_from
from runner.policies import Policy
from runner.policies.groups import members_of
from runner.training.loop import Loop

log = logging.getLogger(__name__)


def prime(loop: Loop, config: Config) -> Config:
    """Give a run at step 0 its first weights and data, and return the config with their paths."""
    policy = loop.trainer.policy
    for member in members_of(policy).values():
        check_new_policy(member, config)
    if config["init_from"]:
        config = config | {"init_from": init_from(policy, config["init_from"])}
    return preload(config, loop.trainer.parts.buffer, policy)


def restore(
    loop: Loop, config: Config, run: SavedRun, changed: list[str], inexact_reasons: list[str]
) -> Config:
    """Load the run's checkpoint, or prime a run that has none. `changed` are the new keys."""
    state = _choose(loop, run.checkpoint, changed)
    if state is None:
        loop.progress.mark_inexact(inexact_reasons)
        return prime(loop, config)
    saved, fresh = state["agent"]["weights"], loop.trainer.policy.state_dict()
    if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in fresh.items()}:
        cause = ", ".join(key for key in changed if key.startswith("policy.")) or "The code"
        raise UsageError(f"{cause} changes the shapes of the weights, so the run cannot resume.")
    before = state["surroundings"]["settings"] if "surroundings" in state else run.config()
    _take_up_settings(loop.trainer.policy, config, before["policy"], saved)
    if changed:
        state["progress"]["stopped"] = False
    loop.load_state_dict(state, inexact_reasons)
    log.info(f"Continuing from step {loop.trainer.step:,}.")
    return config


def _take_up_settings(
    policy: Policy, config: Config, before: dict[str, Any], saved: dict[str, torch.Tensor]
) -> None:
    """Keep the `saved` weights from undoing a new setting, as C51's support would undo v_min."""
    keys = [f"policy.{key}" for key in before if before[key] != config["policy"].get(key)]
    if not keys:
        return
    old_config = config | {"policy": passwords.complete(before, passwords.secrets_in(config))}

    def first_weights(settings: dict[str, Any]) -> dict[str, torch.Tensor]:
        spaces = policy.observation_space, policy.action_space
        with GlobalStreams.forked(0):
            return build_policy(settings, *spaces, torch.device("cpu")).state_dict()

    old, new = first_weights(old_config), first_weights(config)
    for name in old.keys() & new.keys():
        if old[name].equal(new[name]) or not old[name].equal(first_weights(old_config)[name]):
            continue  # the settings do not decide it
        if not saved[name].equal(old[name]):
            raise UsageError(
                f"{', '.join(keys)} sets where {name} starts, and training has moved that since. "
                "Leave it out, or start a new run."
            )
        saved[name] = new[name]


def _choose(loop: Loop, named: Path | None, changed: list[str]) -> dict[str, Any] | None:
    checkpoints, instead = loop.checkpoints, f"Use resume={loop.folder.path}."
    if named is None or ranks.rank():
        state = checkpoints.load_newest()
    elif named not in checkpoints.files():
        raise UsageError(f"{named.name} holds no training state. {instead}")
    elif changed and named != checkpoints.files()[-1]:
        raise UsageError(
            f"Changing {changed[0]} at an older checkpoint would contradict what was logged "
            f"since. {instead}"
        )
    else:
        state = checkpoints.load(named)
    # Under torchrun, all ranks go back to the newest step that each of them has.
    while len(steps := set(ranks.gather(state["step"] if state else -1))) > 1:
        if min(steps) < 0:
            return None
        if state and state["step"] > min(steps):
            state = checkpoints.load_newest(up_to=min(steps))
    return state
