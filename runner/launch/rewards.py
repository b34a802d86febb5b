"""Building the learned rewards of `reward=`."""

import torch

from runner.config.schema import Config
from runner.config.targets import construct, locate, prepare
from runner.core import ranks
from runner.core.errors import UsageError
from runner.core.noise import GlobalStreams
from runner.core.streams import Stream, spawn_seed
from runner.policies import Policy, Random
from runner.policies.acting import takes_reward
from runner.policies.on_policy import OnPolicy
from runner.rewards import Reward


def check_rewards(config: Config, kind: str) -> None:
    """Refuse faulty settings, and a trainer of a `kind` that would ignore the rewards."""
    for name, section in config.get("reward", {}).items():
        if kind == "offline":
            raise UsageError(
                f"reward={name} learns from what the policy does in an env, so the offline trainer "
                "would ignore it. Use an online policy, such as ppo or sac."
            )
        reward = locate(section, key := f"reward.{name}")
        if not (isinstance(reward, type) and issubclass(reward, Reward)):
            raise UsageError(f"{key}._target_ must name a subclass of runner.rewards.Reward.")
        if reward.forward is Reward.forward:
            raise UsageError(f"{key}: {reward.__name__} needs a method forward(batch).")
        prepare(section, key, supplied=2)


def needing_dataset(config: Config) -> list[str]:
    """Return the names of the rewards that learn from `dataset=`."""
    sections = config.get("reward", {}).items()
    return [name for name, each in sections if locate(each, f"reward.{name}").needs_dataset]


def build_rewards(config: Config, policy: Policy, device: torch.device) -> dict[str, Reward]:
    """Return the rewards by name, in eval mode. Their first weights are alike on every rank."""
    rewards = {}
    for place, (name, section) in enumerate(config.get("reward", {}).items()):
        _check_learns_from_rewards(policy)
        make = prepare(section, key := f"reward.{name}", supplied=2)
        with GlobalStreams.forked(spawn_seed(config["seed"], Stream.REWARD_WEIGHTS, place)), device:
            reward: Reward = construct(make, key, policy.observation_space, policy.action_space)
        if reward.batch_size % ranks.size():
            raise UsageError(
                f"{key}.batch_size={reward.batch_size} must be a multiple of the "
                f"{ranks.size()} ranks."
            )
        reward.eval()
        rewards[name] = reward
    return rewards


def _check_learns_from_rewards(policy: Policy) -> None:
    if isinstance(policy, Random):
        raise UsageError("The random policy learns nothing, so it would ignore reward=.")
    if isinstance(policy, OnPolicy) and takes_reward(policy):
        raise UsageError(
            "The policy's memory would be fed the env's rewards when it acts, and those of reward= "
            "when it learns from a rollout. Leave reward out of policy.memory_inputs."
        )
