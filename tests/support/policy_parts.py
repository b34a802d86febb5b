"""Policies with outputs that a test has set, and batches of one row."""

import copy
import functools

import numpy as np
import torch
from gymnasium import spaces
from omegaconf import OmegaConf

from runner.config.compose import compose
from runner.launch.policies import build_policy
from runner.policies import Batch

VECTOR = spaces.Box(-np.inf, np.inf, (1,))
ONE = torch.ones(1)


@functools.cache
def config_of(name):
    return compose([f"policy={name}"]).config


def make(name, action_space, overrides="", observation_space=VECTOR):
    """Composing is slow, so the overrides go on top of the policy's defaults."""
    changes = OmegaConf.to_container(OmegaConf.from_dotlist(overrides.split()))
    config = copy.deepcopy(config_of(name))
    config["policy"] |= changes.get("policy", {})
    torch.manual_seed(0)
    return build_policy(config, observation_space, action_space, torch.device("cpu"))


def set_output(layer, values, weight=0.0):
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(weight))
        layer.bias.copy_(torch.tensor(values).reshape(layer.bias.shape))


def batch_of(action, reward, discount, obs=None):
    obs = torch.zeros(1, 1) if obs is None else obs
    return Batch(obs, torch.tensor([action]), reward * ONE, obs, discount * ONE, ONE)


def numbers(losses):
    return {name: loss.item() for name, loss in losses.items()}


def plain_quantile_loss(quantiles, fractions, samples, smooth=True):
    """Equation 10 of Dabney et al., 2018, in loops."""
    total = 0
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        for sample in samples:
            u = sample - quantile
            size = (u * u / 2 if abs(u) <= 1 else abs(u) - 0.5) if smooth else abs(u)
            total += abs(fraction - (u < 0)) * size / len(samples)
    return total
