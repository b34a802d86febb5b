"""Refuses a new policy that would train and yet be wrong, and warns of a doubtful one."""

import copy
import logging

import numpy as np
import torch

from runner.config.schema import Config
from runner.core.errors import UsageError
from runner.core.ownership import users_classes
from runner.engine.inspection import dry_run
from runner.engine.mirror import Mirror
from runner.nets.encoders import blank_observations
from runner.nets.layers import Network
from runner.nets.sde import StateDependentHead
from runner.policies import SAC, ActorCritic, Policy, PolicyGradient
from runner.policies.acting import carried_size, decide, takes_reward
from runner.policies.policy_gradient.npg import NaturalGradient

log = logging.getLogger(__name__)

_MEMORY_KEYS = ("memory_size", "memory_inputs", "sequence_length", "burn_in")
_LIFE_LOSS = "runner.envs.LifeLoss"  # it ends episodes, and leaves the rewards alone
_MODAL_LAYERS = (torch.nn.Dropout.__module__, torch.nn.BatchNorm1d.__module__)
_TRIALS = 64


def check_new_policy(policy: Policy, config: Config) -> None:
    """Raise UsageError with the reason. A saved run is never checked, so that it always opens."""
    idle = [key for key in _MEMORY_KEYS if config["policy"].get(key) is not None]
    if idle and not policy._recurrence and not any(users_classes(policy)):
        log.warning(f"policy.{idle[0]} has no effect, since policy.memory is not gru or lstm.")
    if not any(users_classes(policy)) and StateDependentHead.of(policy) is None:
        _warn_of_sde_keys(policy, config)
    if policy._recurrence:
        _warn_of_lives(config)
    if isinstance(policy, PolicyGradient) and not isinstance(policy, NaturalGradient):
        _warn_of_training_mode(policy)
    if takes_reward(policy):
        _check_rewards_alike(config)
    if policy._critic_only:
        _check_acts_without_critics(policy)
    critics = getattr(policy, "critics", None)
    joins_action = isinstance(policy, ActorCritic) and policy.action_map.continuous
    if joins_action and isinstance(critics, Network) and _is_linear(critics, policy):
        raise UsageError(
            "The critics would be linear in the action, so the best action would always lie at a "
            "bound. The action joins after the encoder: give them a hidden layer there, with "
            "policy.critic_hidden_sizes, or an activation in your own body."
        )


def _warn_of_sde_keys(policy: Policy, config: Config) -> None:
    for key in ("sde_period", "log_std_init") if isinstance(policy, SAC) else ("sde_period",):
        if config["policy"].get(key) is not None:
            log.warning(f"policy.{key} has no effect, since policy.exploration is not sde.")


def _warn_of_lives(config: Config) -> None:
    for name, wrapper in config["wrapper"].items():
        if wrapper.get("train_only") and wrapper["_target_"] == _LIFE_LOSS:
            log.warning(
                f"Under the wrapper {name}, memory starts afresh with each life in training, but "
                f"only with each game in tests. '~wrapper.{name}' makes them alike."
            )


def _warn_of_training_mode(policy: PolicyGradient) -> None:
    """Warn of layers that work otherwise in an update than they did in acting."""
    policy.train()
    layers = (each for each in policy.actor.modules() if each.training)
    live = [type(each) for each in layers if vars(each).get("p") != 0]  # a dropout may be off
    policy.eval()
    if kind := next((each.__name__ for each in live if each.__module__ in _MODAL_LAYERS), None):
        log.warning(
            f"The actor has a {kind}, so an update sees another policy than the one that acted, "
            "and the policy gradient is biased. Keep that layer in eval mode, or use a layer norm."
        )


def _check_rewards_alike(config: Config) -> None:
    for name, wrapper in config["wrapper"].items():
        if wrapper.get("train_only") and wrapper["_target_"] != _LIFE_LOSS:
            raise UsageError(
                f"The policy has rewards as an input, and the train_only wrapper {name} may make "
                f"them differ between training and tests. Set wrapper.{name}.train_only=false, or "
                "leave reward out of policy.memory_inputs."
            )


def _check_acts_without_critics(policy: Policy) -> None:
    device = next(policy.parameters()).device
    obs = Mirror(blank_observations(policy.observation_space, 2), device).tensors
    state, reward = (
        torch.zeros(2, carried_size(policy), device=device),
        torch.zeros(2, device=device),
    )
    try:
        with dry_run(policy), torch.no_grad():
            decide(policy, obs, state, reward, None)
    except KeyError as error:
        raise UsageError(
            f"{type(policy).__name__} reads the entry {error} when it acts, as an algorithm does "
            "that acts with its critics. So policy.critic_only cannot keep it from the agent."
        ) from error


def _is_linear(critics: Network, policy: Policy) -> bool:
    """Return whether Q lies on a straight line between any two actions."""
    rng, device = np.random.default_rng(0), next(policy.parameters()).device

    def drawn(*shape: int) -> torch.Tensor:
        return torch.tensor(rng.normal(size=shape), dtype=torch.float32, device=device)

    if critics.inputs is None:  # the user's own Network, whose layers may take anything
        return False
    layers, size = copy.deepcopy(critics.layers), policy.action_map.size
    layers.eval()
    features, ends = drawn(_TRIALS, critics.inputs - size), drawn(2, _TRIALS, size)
    with torch.no_grad():
        for weights in layers.parameters():  # a layer that starts at zero hides what it will do
            weights.add_(0.01 * drawn(*weights.shape))
        first, second, middle = (
            layers(torch.cat([features, a], -1)) for a in (*ends, ends.mean(0))
        )
    bend = (first + second - 2 * middle).abs().max()
    return bool(bend <= 1e-5 * torch.stack([first, second]).abs().max())
