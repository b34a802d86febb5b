"""The algorithms, and the classes that a new one builds on."""

from runner.noise import Noise
from runner.policies.agent import Agent
from runner.policies.base import Act, Batch, Losses, Policy
from runner.policies.bc import BC
from runner.policies.dqn import DQN
from runner.policies.neural import NeuralPolicy
from runner.policies.ppo import PPO
from runner.policies.random import Random
from runner.policies.sac import SAC

__all__ = [
    "BC",
    "DQN",
    "PPO",
    "SAC",
    "Act",
    "Agent",
    "Batch",
    "Losses",
    "NeuralPolicy",
    "Noise",
    "Policy",
    "Random",
]
