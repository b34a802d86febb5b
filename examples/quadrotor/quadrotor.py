"""A planar quadrotor that must fly to a goal and stop there, in gusts. It is written in torch."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from runner.envs import TensorEnv

GRAVITY, DRAG, TORQUE, DT = 9.8, 0.3, 20.0, 0.04
ROOM = 3.0  # metres from the centre to each wall


class Quadrotor(TensorEnv):
    """Two rotors, each from no thrust (-1) to the craft's whole weight (1).

    `gusts` is the deviation of the wind's push, in m/s². `reach` is the goal's radius.
    """

    render_fps = 1 / DT

    def __init__(self, gusts=0.5, reach=0.25):
        super().__init__()
        self.gusts, self.reach = gusts, reach
        self.observation_space = spaces.Box(-np.inf, np.inf, (9,))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, count, noise):
        return {
            "place": 3 * noise.uniform(count, 2) - 1.5,
            "goal": 3 * noise.uniform(count, 2) - 1.5,
            "velocity": torch.zeros(count, 2),
            "tilt": 0.6 * noise.uniform(count) - 0.3,
            "spin": torch.zeros(count),
        }

    def step(self, state, action, noise):
        left, right = ((action + 1) / 2).unbind(1)
        spin = state["spin"] + DT * (TORQUE * (left - right) - 2 * state["spin"])
        tilt = state["tilt"] + DT * spin
        lift = GRAVITY * (left + right)
        push = torch.stack([lift * tilt.sin(), lift * tilt.cos() - GRAVITY], 1)
        wind = self.gusts * noise.normal(*push.shape)
        velocity = state["velocity"] + DT * (push + wind - DRAG * state["velocity"])
        place = state["place"] + DT * velocity

        # Each sum and maximum names its axis, so that it stays inside one env.
        distance = length(state["goal"] - place)
        arrived = (distance < self.reach) & (length(velocity) < 0.5)
        crashed = (place.abs().amax(1) > ROOM) | (tilt.abs() > 1.5)
        progress = length(state["goal"] - state["place"]) - distance
        reward = progress + 5 * arrived.float() - 5 * crashed.float()
        state = state | {"place": place, "velocity": velocity, "tilt": tilt, "spin": spin}
        info = {"is_success": arrived, "crashed": crashed, "distance": distance}
        return state, reward, arrived | crashed, False, info

    def observe(self, state):
        attitude = torch.stack([state["tilt"].sin(), state["tilt"].cos(), state["spin"]], 1)
        offset = state["goal"] - state["place"]
        return torch.cat([offset, state["place"], state["velocity"], attitude], 1)

    def render(self, state):
        side = torch.linspace(-ROOM, ROOM, 240)
        points = torch.stack(torch.meshgrid(side, -side, indexing="xy"), -1)
        arm = 0.2 * torch.stack([state["tilt"].cos(), -state["tilt"].sin()])
        image = torch.full((240, 240, 3), 255, dtype=torch.uint8)
        image[length(points - state["goal"]) < self.reach] = image.new_tensor([150, 220, 150])
        for along, radius in ((-1, 0.07), (0, 0.12), (1, 0.07)):
            image[length(points - state["place"] - along * arm) < radius] = 40
        return image


def length(vectors):
    return vectors.square().sum(-1).sqrt()


gym.register("Quadrotor-v0", Quadrotor, max_episode_steps=150)
