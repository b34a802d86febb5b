"""The algorithms, and the classes that a new one builds on."""

from runner.policies.actor_critic.base import ActorCritic
from runner.policies.actor_critic.crossq import CrossQ
from runner.policies.actor_critic.ddpg import DDPG
from runner.policies.actor_critic.redq import REDQ
from runner.policies.actor_critic.rlpd import RLPD
from runner.policies.actor_critic.sac import SAC
from runner.policies.actor_critic.td3 import TD3
from runner.policies.actor_critic.tqc import TQC
from runner.policies.agent import Agent
from runner.policies.base import Act, Batch, Losses, Noise, Policy
from runner.policies.neural import NeuralPolicy
from runner.policies.offline.bc import BC
from runner.policies.offline.bcq import BCQ
from runner.policies.offline.cql import CQL
from runner.policies.offline.crr import CRR
from runner.policies.offline.iql import IQL
from runner.policies.offline.rebrac import ReBRAC
from runner.policies.offline.td3_bc import TD3BC
from runner.policies.on_policy import Minibatch
from runner.policies.policy_gradient.a2c import A2C
from runner.policies.policy_gradient.base import PolicyGradient
from runner.policies.policy_gradient.npg import NPG
from runner.policies.policy_gradient.ppo import PPO
from runner.policies.policy_gradient.reinforce import REINFORCE
from runner.policies.policy_gradient.trpo import TRPO
from runner.policies.psrl import PSRL
from runner.policies.q_learning.base import QLearning
from runner.policies.q_learning.c51 import C51
from runner.policies.q_learning.dqn import DQN
from runner.policies.q_learning.fqf import FQF
from runner.policies.q_learning.iqn import IQN
from runner.policies.q_learning.pqn import PQN
from runner.policies.q_learning.qrdqn import QRDQN
from runner.policies.random import Random

# fmt: off
__all__ = [  # noqa: RUF022  (by family)
    "QLearning", "DQN", "C51", "QRDQN", "IQN", "FQF", "PQN",
    "ActorCritic", "DDPG", "TD3", "SAC", "TQC", "REDQ", "RLPD", "CrossQ",
    "PolicyGradient", "REINFORCE", "A2C", "PPO", "NPG", "TRPO",
    "BC", "BCQ", "CQL", "CRR", "IQL", "TD3BC", "ReBRAC", "PSRL", "Random",
    "Agent", "Policy", "NeuralPolicy", "Act", "Batch", "Minibatch", "Losses", "Noise",
]
# fmt: on
