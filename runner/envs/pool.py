"""Several envs behind one array of transitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from runner.envs.episode import Episode
from runner.envs.factory import Env, time_limits
from runner.envs.slot import Slot
from runner.settings import Count
from runner.spaces import Array, Space, packer, row_type
from runner.streams import Stream, spawn_seed


class Pool(ABC):
    """Env `i` reports in `rows[i]` and `infos[i]`. No env is ever reset unasked."""

    num_envs: int
    observation_space: Space
    action_space: Space
    time_limits: list[int]  # from the outermost in
    rows: Array
    infos: list[dict[str, Any]]

    @abstractmethod
    def reset(self, env_ids: Sequence[int]) -> None:
        """Leave each first observation in `next_obs`."""

    @abstractmethod
    def step(self, env_ids: Sequence[int], actions: Array) -> dict[int, Episode | None]:
        """Give env `i` `actions[i]`, and fill in its reward, flags and `next_obs`.

        Returns the envs that now need a reset, each with its episode, or None if that goes on.
        """

    @abstractmethod
    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        """Seed each env's next reset. Episodes are cut after `max_steps`."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Returns the envs that could not be restored, which will start anew."""

    @abstractmethod
    def close(self) -> None: ...


class SyncPool(Pool):
    """Steps its envs one after another, in this process."""

    def __init__(
        self, make_env: Callable[[], Env], seed: int = 0, restore: bool = True, *, num_envs: Count
    ) -> None:
        self._slots = [
            Slot(make_env(), spawn_seed(seed, Stream.ENVS, env_id), restore=restore)
            for env_id in range(num_envs)
        ]
        env = self._slots[0].env
        self.num_envs = num_envs
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limits = time_limits(env)
        self.rows = np.zeros(num_envs, row_type(self.observation_space, self.action_space))
        self.infos = [{} for _ in range(num_envs)]
        self._fields = [self.rows[f] for f in ("next_obs", "reward", "terminated", "truncated")]
        self._pack = packer(self.observation_space)
        self._discrete = isinstance(self.action_space, gym.spaces.Discrete)

    def reset(self, env_ids: Sequence[int]) -> None:
        for env_id in env_ids:
            obs, self.infos[env_id] = self._slots[env_id].reset()
            self._fields[0][env_id] = self._pack(obs) if self._pack else obs

    def step(self, env_ids: Sequence[int], actions: Array) -> dict[int, Episode | None]:
        next_obs, rewards, terminated, truncated = self._fields
        # An env may keep its action, so it never gets memory that the next step overwrites.
        own = actions.tolist() if self._discrete else actions.copy()
        pack, infos, ended = self._pack, self.infos, {}
        for i in env_ids:
            slot = self._slots[i]
            obs, rewards[i], stopped, cut, infos[i] = slot.step(own[i])
            next_obs[i] = pack(obs) if pack else obs
            terminated[i], truncated[i] = stopped, cut
            if stopped or cut:
                ended[i] = slot.episode
        return ended

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        for slot, seed in zip(self._slots, seeds, strict=True):
            slot.restart(seed)
            slot.max_steps = max_steps

    def state_dict(self) -> dict[str, Any]:
        return {"envs": [slot.state_dict() for slot in self._slots]}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        parts = enumerate(zip(self._slots, state["envs"], strict=True))
        return [env_id for env_id, (slot, saved) in parts if not slot.load_state_dict(saved)]

    def close(self) -> None:
        for slot in self._slots:
            slot.env.close()
