"""Learned rewards, which train beside a policy and change what it is paid."""

from runner.rewards.base import Reward, Transitions
from runner.rewards.gail import GAIL
from runner.rewards.rnd import RND

__all__ = ["GAIL", "RND", "Reward", "Transitions"]
