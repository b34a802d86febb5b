"""Records what Stable-Baselines3 computes with `use_sde`, for tests/policies/test_sde.py.

    .venv-peers/bin/python benchmarks/peer_sde.py > tests/policies/sde_from_sb3.json

The losses come from its own `train`, with a learning rate of 0.
"""

import copy
import json

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from sb3_contrib import TQC
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutBufferSamples

ROWS, OBS, ACTIONS, HIDDEN = 6, 3, 2, 4
ALPHA, GAMMA, ENTROPY_COEF = 0.2, 0.9, 0.1
REPEATS = 200_000  # of the batch, for the mean of a gradient over the noise


class Spaces(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (OBS,))
    action_space = gym.spaces.Box(-1, 1, (ACTIONS,))


def built(algorithm, layout: dict, **settings):
    layout = {"net_arch": [HIDDEN], **layout}
    settings |= {"use_sde": True, "learning_rate": 0.0, "seed": 0, "device": "cpu"}
    model = algorithm("MlpPolicy", Spaces(), policy_kwargs=layout, **settings)
    model.set_logger(Logger(None, []))
    return model


def linear_layers(*modules) -> list:
    layers = (each for module in modules for each in module.modules())
    return [[each.weight, each.bias] for each in layers if isinstance(each, torch.nn.Linear)]


def off_policy(algorithm, **layout) -> dict:
    model = built(algorithm, layout, ent_coef=ALPHA, gamma=GAMMA, buffer_size=1)
    actor, critic = model.actor, model.critic
    with torch.no_grad():
        actor.log_std.uniform_(-2, -0.5)
        # The variance has a floor of 1e-6, which its samples lack. That must not count here.
        actor.latent_pi[0].bias.add_(0.7)
        actor.mu[0].bias[0] = 1.9  # so that some means are clipped
    obs, next_obs = torch.randn(2, ROWS, OBS)
    action, reward = torch.rand(ROWS, ACTIONS) * 2 - 1, torch.randn(ROWS, 1)
    done = (torch.arange(ROWS)[:, None] == 0).float()
    batch = ReplayBufferSamples(obs, action, next_obs, done, reward)
    model.replay_buffer.sample = lambda *_, **__: batch
    model.train(gradient_steps=1, batch_size=ROWS)
    found = {
        "actor": linear_layers(actor),
        "log_std": actor.log_std,
        "critics": [linear_layers(each) for each in critic.q_networks],
        "batch": [obs, action, reward[:, 0], next_obs, GAMMA * (1 - done[:, 0])],
        "losses": {k: model.logger.name_to_value[f"train/{k}_loss"] for k in ("critic", "actor")},
    }
    for name, rows in (("obs", obs), ("next_obs", next_obs)):  # still with the update's matrix
        sample, log_prob = actor.action_log_prob(rows)
        noise = actor.action_dist.get_noise(actor.latent_pi(rows))
        normal = actor.action_dist.distribution
        found[name] = {"mean": normal.mean, "std": normal.stddev, "z": noise / normal.stddev}
        found[name] |= {"sample": sample, "log_prob": log_prob}
    actor.reset_noise(ROWS)
    found["matrices"], found["acted"] = actor.action_dist.exploration_matrices, actor(obs)
    if algorithm is SAC:
        many = obs.repeat(REPEATS, 1)
        actor.reset_noise(len(many))
        sample, log_prob = actor.action_log_prob(many)
        loss = (ALPHA * log_prob - torch.cat(critic(many, sample), 1).amin(1)).mean()
        found["mean_gradients"] = torch.autograd.grad(loss, [actor.log_std, found["actor"][0][0]])
    return found


def on_policy() -> dict:
    settings = {"n_steps": ROWS, "batch_size": ROWS, "n_epochs": 1, "max_grad_norm": 1e9}
    model = built(PPO, {"ortho_init": False}, ent_coef=ENTROPY_COEF, **settings)
    policy, networks = model.policy, model.policy.mlp_extractor
    obs = torch.randn(ROWS, OBS)
    with torch.no_grad():
        policy.log_std.uniform_(-2, -0.5)
        policy.reset_noise(ROWS)
        matrices = policy.action_dist.exploration_matrices
        action, _, log_prob = policy(obs)
    old_log_prob = log_prob + 0.3 * torch.randn(ROWS)  # so that some ratios are clipped
    value, advantage, target = torch.randn(3, ROWS)
    batch = RolloutBufferSamples(obs, action, value, old_log_prob, advantage, target)
    model.rollout_buffer.get = lambda _: [batch]
    model.train()
    names = {"policy": "policy_gradient_loss", "value": "value_loss", "kl": "approx_kl"}
    losses = {ours: model.logger.name_to_value[f"train/{name}"] for ours, name in names.items()}
    actor = linear_layers(networks.policy_net, policy.action_net)
    found = {
        "actor": [[each.detach().clone() for each in layer] for layer in actor],
        "log_std": policy.log_std,
        "critic": linear_layers(networks.value_net, policy.value_net),
        "batch": [obs, action, old_log_prob, value, advantage, target],
        "matrices": matrices,
        "log_prob": log_prob,
        "losses": losses | {"entropy": -model.logger.name_to_value["train/entropy_loss"]},
        "gradients": [policy.log_std.grad, actor[0][0].grad],
    }
    with torch.no_grad():
        before = copy.copy(policy.get_distribution(obs))
        actor[0][0].add_(0.1)
        found["kl_after_step"] = kl_divergence(before, policy.get_distribution(obs))
    return found


def main() -> None:
    found = {"version": stable_baselines3.__version__, "sac": off_policy(SAC)}
    found |= {"tqc": off_policy(TQC, n_quantiles=5), "ppo": on_policy()}
    text = json.dumps(found, default=lambda tensor: tensor.tolist())
    print(json.dumps(json.loads(text, parse_float=lambda each: float(f"{float(each):.8g}"))))


if __name__ == "__main__":
    main()
