"""The algorithms, and the classes that a new one builds on."""

from runner.noise import Noise
from runner.policies.a2c import A2C
from runner.policies.actor_critic import ActorCritic
from runner.policies.agent import Agent
from runner.policies.base import Act, Batch, Losses, Policy
from runner.policies.bc import BC
from runner.policies.bcq import BCQ
from runner.policies.c51 import C51
from runner.policies.cql import CQL
from runner.policies.crr import CRR
from runner.policies.ddpg import DDPG
from runner.policies.dqn import DQN
from runner.policies.fqf import FQF
from runner.policies.iql import IQL
from runner.policies.iqn import IQN
from runner.policies.neural import NeuralPolicy
from runner.policies.npg import NPG
from runner.policies.on_policy import Minibatch
from runner.policies.policy_gradient import PolicyGradient
from runner.policies.ppo import PPO
from runner.policies.psrl import PSRL
from runner.policies.qlearning import QLearning
from runner.policies.qrdqn import QRDQN
from runner.policies.random import Random
from runner.policies.redq import REDQ
from runner.policies.reinforce import REINFORCE
from runner.policies.sac import SAC
from runner.policies.td3 import TD3
from runner.policies.td3_bc import TD3BC
from runner.policies.tqc import TQC
from runner.policies.trpo import TRPO

__all__ = [
    "A2C",
    "BC",
    "BCQ",
    "C51",
    "CQL",
    "CRR",
    "DDPG",
    "DQN",
    "FQF",
    "IQL",
    "IQN",
    "NPG",
    "PPO",
    "PSRL",
    "QRDQN",
    "REDQ",
    "REINFORCE",
    "SAC",
    "TD3",
    "TD3BC",
    "TQC",
    "TRPO",
    "Act",
    "ActorCritic",
    "Agent",
    "Batch",
    "Losses",
    "Minibatch",
    "NeuralPolicy",
    "Noise",
    "Policy",
    "PolicyGradient",
    "QLearning",
    "Random",
]
