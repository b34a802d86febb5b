"""Prints Stable-Baselines3's env steps per second on Pong or MinAtar, in the peers' own venv.

With `tuned` after the workload's name, it has three options of torch that make it faster: fused
Adam, weights with their channels last, and denormals taken as zero.
"""

import sys

import ale_py
import gymnasium as gym
import minatar.gym
import stable_baselines3 as sb3
import torch
from races import RACES, OnPolicyRace, Race
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from stopwatch import print_speed

STEPS_PER_CALL = 200


class GridFeatures(BaseFeaturesExtractor):
    """The convolution of our `policy.encoder=minatar`."""

    def __init__(self, space: gym.spaces.Box) -> None:
        height, width, channels = space.shape
        super().__init__(space, 16 * (height - 2) * (width - 2))
        self.convolution = torch.nn.Conv2d(channels, 16, 3)

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        return self.convolution(grids.movedim(-1, 1)).relu().flatten(1)


def make_env(env_id: str) -> gym.Env:
    """Return the env with the wrappers of ours, except `life_loss`: Pong has no lives."""
    if not env_id.startswith("ALE/"):
        return gym.make(env_id, disable_env_checker=True)
    env = gym.make(env_id, frameskip=1, disable_env_checker=True)
    env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
    return gym.wrappers.ClipReward(env, -1, 1)


def model_for(race: Race, *, is_tuned: bool):
    """Return the algorithm with these sizes."""
    if race.env.startswith("ALE/"):  # its CNN ends in the hidden layer
        (width,) = race.hidden_sizes
        network = {"features_extractor_kwargs": {"features_dim": width}, "net_arch": []}
    else:
        network = {"features_extractor_class": GridFeatures, "net_arch": list(race.hidden_sizes)}
    network["optimizer_kwargs"] = {"fused": True} if is_tuned else {}
    settings = {"batch_size": race.batch, "learning_rate": race.lr, "gamma": race.gamma}
    settings |= {"policy_kwargs": network, "device": "cpu", "seed": 0}
    if isinstance(race, OnPolicyRace):
        return sb3.PPO(
            "CnnPolicy",
            DummyVecEnv([lambda: make_env(race.env)] * race.num_envs),
            n_steps=race.rollout // race.num_envs,
            n_epochs=race.passes,
            clip_range=race.clip,
            ent_coef=race.entropy_coef,
            **settings,
        )
    return sb3.DQN(
        "CnnPolicy",
        DummyVecEnv([lambda: make_env(race.env)]),
        buffer_size=race.buffer,
        learning_starts=race.warmup,
        train_freq=race.steps_per_update,
        target_update_interval=race.target_update * race.steps_per_update,
        exploration_initial_eps=race.epsilon,
        exploration_final_eps=race.epsilon,
        **settings,
    )


def main(name: str, variant: str = "") -> None:
    is_tuned = variant == "tuned"
    torch.set_num_threads(1)
    torch.set_flush_denormal(is_tuned)
    gym.register_envs(ale_py)
    minatar.gym.register_envs()
    race = RACES[name]
    model, is_ppo = model_for(race, is_tuned=is_tuned), isinstance(race, OnPolicyRace)
    if is_tuned:
        model.policy.to(memory_format=torch.channels_last)
    model.set_logger(Logger(None, []))  # or each call would make a folder for its logs
    steps = race.rollout if is_ppo else STEPS_PER_CALL
    model.learn(steps if is_ppo else race.warmup + steps)
    print_speed(lambda: model.learn(steps, reset_num_timesteps=False), steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
