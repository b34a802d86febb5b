"""Prints one peer's env steps per second on one workload. It runs in the peers' own venv."""

import importlib
import sys
from collections.abc import Callable

import gymnasium as gym
import torch
from stopwatch import print_speed
from workloads import (
    BUFFER,
    PASSES,
    RECURRENT,
    ROLLOUT,
    WARMUP_STEPS,
    WORKLOADS,
    Recurrent,
    Workload,
)

Train = Callable[[int], object]  # takes that many more env steps


def baselines(package: str, work: Workload) -> Train:
    """Stable-Baselines3 and SBX have the same interface."""
    from stable_baselines3.common.env_util import make_vec_env

    settings = {"batch_size": work.batch, "policy_kwargs": {"net_arch": [work.width] * 2}}
    if work.algorithm == "ppo":
        settings |= {"n_steps": ROLLOUT // work.num_envs, "n_epochs": PASSES}
    else:
        settings |= {"learning_starts": WARMUP_STEPS, "train_freq": 1, "buffer_size": BUFFER}
    algorithm = getattr(importlib.import_module(package), work.algorithm.upper())
    model = algorithm("MlpPolicy", make_vec_env(work.env, work.num_envs), seed=0, **settings)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def recurrent_ppo(work: Recurrent) -> Train:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    settings = {"n_steps": work.length, "batch_size": work.batch, "n_epochs": PASSES, "seed": 0}
    sizes = {"lstm_hidden_size": work.memory_size, "net_arch": [64, 64]}
    envs = make_vec_env("CartPole-v1", 8)
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=sizes, **settings)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def tianshou_algorithm(work: Workload, env: gym.Env):
    from tianshou import algorithm
    from tianshou.algorithm.modelfree import dqn, reinforce, sac
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.utils.net import continuous, discrete
    from tianshou.utils.net.common import Net

    space, adam = env.action_space, AdamOptimizerFactory(lr=3e-4)

    def net(**settings):
        shape, sizes = env.observation_space.shape, [work.width] * 2
        return Net(state_shape=shape, hidden_sizes=sizes, **settings)

    def gaussian(trunk, **settings):
        return continuous.ContinuousActorProbabilistic(
            preprocess_net=trunk, action_shape=space.shape, unbounded=True, **settings
        )

    if work.algorithm == "dqn":
        model = net(action_shape=space.n)
        policy = dqn.DiscreteQLearningPolicy(model=model, action_space=space, eps_training=0.05)
        return algorithm.DQN(policy=policy, optim=adam, target_update_freq=250, is_double=False)
    if work.algorithm == "sac":
        trunks = [net(action_shape=space.shape, concat=True) for _ in range(2)]
        first, second = (continuous.ContinuousCritic(preprocess_net=trunk) for trunk in trunks)
        policy = sac.SACPolicy(actor=gaussian(net(), conditioned_sigma=True), action_space=space)
        optimizers = {"policy_optim": adam, "critic_optim": adam, "critic2_optim": adam}
        alpha = sac.AutoAlpha(-space.shape[0], 0.0, adam)
        return algorithm.SAC(policy=policy, critic=first, critic2=second, alpha=alpha, **optimizers)
    trunk, critic_trunk = net(activation=torch.nn.Tanh), net(activation=torch.nn.Tanh)
    is_box, distributions = isinstance(space, gym.spaces.Box), torch.distributions
    policy = reinforce.ProbabilisticActorPolicy(
        actor=gaussian(trunk)
        if is_box
        else discrete.DiscreteActor(preprocess_net=trunk, action_shape=space.n),
        dist_fn=(lambda pair: distributions.Independent(distributions.Normal(*pair), 1))
        if is_box
        else distributions.Categorical,
        action_space=space,
        action_scaling=is_box,
    )
    critic = discrete.DiscreteCritic(preprocess_net=critic_trunk)
    return algorithm.PPO(policy=policy, critic=critic, optim=adam, max_grad_norm=0.5)


def tianshou(work: Workload) -> Train:
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.torch_utils import policy_within_training_step

    on_policy = work.algorithm == "ppo"
    learner = tianshou_algorithm(work, gym.make(work.env))
    buffer = VectorReplayBuffer(ROLLOUT if on_policy else BUFFER, work.num_envs)
    envs = DummyVectorEnv([lambda: gym.make(work.env)] * work.num_envs)
    collector = Collector(learner, envs, buffer, exploration_noise=True)
    collector.reset()

    def train(steps: int) -> None:
        with policy_within_training_step(learner.policy):
            for _ in range(steps // ROLLOUT if on_policy else steps):
                collector.collect(n_step=ROLLOUT if on_policy else 1)
                if on_policy:
                    learner.update(buffer, work.batch, PASSES)
                    collector.reset_buffer(keep_statistics=True)
                elif len(buffer) > WARMUP_STEPS:
                    learner.update(buffer, work.batch)

    return train


def main(peer: str, name: str) -> None:
    torch.set_num_threads(1)
    if name in RECURRENT:
        train, chunk = recurrent_ppo(RECURRENT[name]), 8 * RECURRENT[name].length
        train(5000)  # it pads each episode, so the short first ones would make it look slow
    else:
        work = WORKLOADS[name]
        train = tianshou(work) if peer == "tianshou" else baselines(peer, work)
        chunk = ROLLOUT if work.algorithm == "ppo" else 100
        train(chunk if work.algorithm == "ppo" else WARMUP_STEPS + chunk)  # SBX compiles here
    train(chunk)
    print_speed(lambda: train(chunk), chunk)


if __name__ == "__main__":
    main(*sys.argv[1:])
