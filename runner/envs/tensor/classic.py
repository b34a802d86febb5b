"""Gymnasium's classic-control envs as TensorEnvs, in float32, with its spaces and arguments."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from runner.core.noise import Noise
from runner.envs.tensor.base import TensorEnv

_Step: TypeAlias = tuple[Tensor, Tensor | float, Tensor | bool, bool, dict[str, Any]]


def _box(*high: float) -> spaces.Box:
    bound = np.array(high, np.float32)
    return spaces.Box(-bound, bound)


def _between(low: float, high: float, uniform: Tensor) -> Tensor:
    return low + (high - low) * uniform


def _wrapped(angle: Tensor) -> Tensor:
    """Return the angle in [-pi, pi]. Unlike a remainder, this keeps every digit of a small one."""
    return angle - math.tau * (angle / math.tau + 0.5).floor()


class CartPole(TensorEnv):
    """A pole on a cart (Barto et al., 1983). The state is x, its rate, the angle and its rate."""

    GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
    POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
    MAX_X, MAX_ANGLE = 2.4, math.radians(12)

    def __init__(self, sutton_barto_reward: bool = False) -> None:
        super().__init__()
        self.sutton_barto_reward = sutton_barto_reward
        self.observation_space = _box(2 * self.MAX_X, math.inf, 2 * self.MAX_ANGLE, math.inf)
        self.action_space = spaces.Discrete(2)

    def reset(self, count: int, noise: Noise) -> Tensor:
        return _between(-0.05, 0.05, noise.uniform(count, 4))

    def step(self, state: Tensor, action: Tensor, noise: Noise) -> _Step:
        _, speed, angle, spin = state.unbind(1)
        force = (2 * action.float() - 1) * self.FORCE
        sin, cos, moment = angle.sin(), angle.cos(), self.POLE_MASS * self.HALF_LENGTH
        push = (force + moment * spin * spin * sin) / self.TOTAL_MASS
        inertia = self.HALF_LENGTH * (4 / 3 - self.POLE_MASS / self.TOTAL_MASS * cos * cos)
        spin_rate = (self.GRAVITY * sin - cos * push) / inertia
        speed_rate = push - moment / self.TOTAL_MASS * spin_rate * cos
        state = state + self.DT * torch.stack([speed, speed_rate, spin, spin_rate], 1)
        fell = (state[:, 0].abs() > self.MAX_X) | (state[:, 2].abs() > self.MAX_ANGLE)
        return state, 0 - fell.float() if self.sutton_barto_reward else 1.0, fell, False, {}


class Pendulum(TensorEnv):
    """A rod of unit mass and length to swing up. The state is its angle from the top, and spin."""

    MAX_SPIN, MAX_TORQUE, DT = 8.0, 2.0, 0.05

    def __init__(self, g: float = 10.0) -> None:
        super().__init__()
        self.g = g
        self.observation_space = _box(1, 1, self.MAX_SPIN)
        self.action_space = _box(self.MAX_TORQUE)

    def reset(self, count: int, noise: Noise) -> Tensor:
        angle, spin = _between(-1, 1, noise.uniform(count, 2)).unbind(1)
        return torch.stack([math.pi * angle, spin], 1)

    def step(self, state: Tensor, action: Tensor, noise: Noise) -> _Step:
        # Gymnasium lets the angle grow, which in float32 would cost digits.
        angle, spin = _wrapped(state[:, 0]), state[:, 1]
        torque = action[:, 0].clamp(-self.MAX_TORQUE, self.MAX_TORQUE)
        cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque
        spin = spin + self.DT * (1.5 * self.g * angle.sin() + 3 * torque)
        spin = spin.clamp(-self.MAX_SPIN, self.MAX_SPIN)
        return torch.stack([angle + self.DT * spin, spin], 1), -cost, False, False, {}

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)


class Acrobot(TensorEnv):
    """Two links with a motor between them (Sutton and Barto, 1998, section 11.3).

    The state is both angles, and then both spins. Each link has unit mass, length and moment of
    inertia, and its centre of mass halfway along.
    """

    GRAVITY, DT = 9.8, 0.2
    MAX_SPINS = 4 * math.pi, 9 * math.pi

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = _box(1, 1, 1, 1, *self.MAX_SPINS)
        self.action_space = spaces.Discrete(3)

    def reset(self, count: int, noise: Noise) -> Tensor:
        return _between(-0.1, 0.1, noise.uniform(count, 4))

    def step(self, state: Tensor, action: Tensor, noise: Noise) -> _Step:
        torque = action.float() - 1
        state = _runge_kutta(lambda at: self._rates(at, torque), state, self.DT)
        upper, lower = _wrapped(state[:, 0]), _wrapped(state[:, 1])
        spins = [state[:, 2 + i].clamp(-most, most) for i, most in enumerate(self.MAX_SPINS)]
        is_up = -upper.cos() - (upper + lower).cos() > 1
        return torch.stack([upper, lower, *spins], 1), is_up.float() - 1, is_up, False, {}

    def _rates(self, state: Tensor, torque: Tensor) -> Tensor:
        upper, lower, upper_spin, lower_spin = state.unbind(1)
        sin, cos = lower.sin(), lower.cos()
        d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
        phi2 = 0.5 * self.GRAVITY * (upper + lower).sin()
        phi1 = 1.5 * self.GRAVITY * upper.sin() + phi2
        phi1 = phi1 - sin * lower_spin * (0.5 * lower_spin + upper_spin)
        lower_rate = torque + d2 / d1 * phi1 - 0.5 * upper_spin * upper_spin * sin - phi2
        lower_rate = lower_rate / (1.25 - d2 * d2 / d1)
        upper_rate = -(d2 * lower_rate + phi1) / d1
        return torch.stack([upper_spin, lower_spin, upper_rate, lower_rate], 1)

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, *spins = state.unbind(1)
        return torch.stack([upper.cos(), upper.sin(), lower.cos(), lower.sin(), *spins], 1)


def _runge_kutta(rates: Callable[[Tensor], Tensor], state: Tensor, dt: float) -> Tensor:
    k1 = rates(state)
    k2 = rates(state + dt / 2 * k1)
    k3 = rates(state + dt / 2 * k2)
    k4 = rates(state + dt * k3)
    return state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)


class _Valley(TensorEnv):
    """A car too weak to drive straight up (Moore, 1990). The state is its place and its speed."""

    LEFT, RIGHT, MAX_SPEED, GRAVITY = -1.2, 0.6, 0.07, 0.0025

    def __init__(self, goal_velocity: float = 0) -> None:
        super().__init__()
        self.goal_velocity = goal_velocity
        low, high = np.array([[self.LEFT, -self.MAX_SPEED], [self.RIGHT, self.MAX_SPEED]], "f4")
        self.observation_space = spaces.Box(low, high)

    def reset(self, count: int, noise: Noise) -> Tensor:
        place = _between(-0.6, -0.4, noise.uniform(count))
        return torch.stack([place, torch.zeros_like(place)], 1)

    def _drive(self, state: Tensor, push: Tensor, goal: float) -> tuple[Tensor, Tensor]:
        """Return the next state, and whether it is at the goal."""
        place, speed = state.unbind(1)
        speed = speed + (push - self.GRAVITY * (3 * place).cos())
        speed = speed.clamp(-self.MAX_SPEED, self.MAX_SPEED)
        place = (place + speed).clamp(self.LEFT, self.RIGHT)
        speed = torch.where(place <= self.LEFT, speed.clamp(min=0), speed)
        return torch.stack([place, speed], 1), (place >= goal) & (speed >= self.goal_velocity)


class MountainCar(_Valley):
    """The car with three actions: left, none and right. Each step costs 1."""

    def __init__(self, goal_velocity: float = 0) -> None:
        super().__init__(goal_velocity)
        self.action_space = spaces.Discrete(3)

    def step(self, state: Tensor, action: Tensor, noise: Noise) -> _Step:
        state, arrived = self._drive(state, 0.001 * (action.float() - 1), goal=0.5)
        return state, -1.0, arrived, False, {}


class MountainCarContinuous(_Valley):
    """The car with a throttle, whose square is a cost. The goal pays 100."""

    def __init__(self, goal_velocity: float = 0) -> None:
        super().__init__(goal_velocity)
        self.action_space = _box(1)

    def step(self, state: Tensor, action: Tensor, noise: Noise) -> _Step:
        throttle = action[:, 0]
        state, arrived = self._drive(state, 0.0015 * throttle.clamp(-1, 1), goal=0.45)
        return state, 100 * arrived.float() - 0.1 * throttle * throttle, arrived, False, {}


_PACKAGE = "gymnasium.envs.classic_control"
BY_ENTRY_POINT: dict[Any, Callable[..., TensorEnv]] = {
    f"{_PACKAGE}.cartpole:CartPoleEnv": CartPole,
    f"{_PACKAGE}.pendulum:PendulumEnv": Pendulum,
    f"{_PACKAGE}.acrobot:AcrobotEnv": Acrobot,
    f"{_PACKAGE}.mountain_car:MountainCarEnv": MountainCar,
    f"{_PACKAGE}.continuous_mountain_car:Continuous_MountainCarEnv": MountainCarContinuous,
}
