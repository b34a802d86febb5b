"""Several envs behind one array of transitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np

from runner.envs.episode import Episode
from runner.envs.layers import Env, time_limits
from runner.envs.slot import ExhaustedError, Slot
from runner.errors import UsageError
from runner.settings import Count
from runner.spaces import Array, Space
from runner.spaces.records import packer, row_type
from runner.streams import Stream, spawn_seed

# The envs that now need a reset, each with its episode, or None if that goes on.
Ended: TypeAlias = dict[int, Episode | None]


class Pool(ABC):
    """Env `i` reports in `rows[i]` and `infos[i]`."""

    num_envs: int
    observation_space: Space
    action_space: Space
    time_limits: list[int]  # from the outermost in
    rows: Array
    infos: list[dict[str, Any]]
    sharded = False  # whether each env has been told its share of a finite set of episodes
    repeatable = True  # whether one seed gives one order of steps
    inexact_reasons: Sequence[str] = ()  # state that the last load could not restore

    def local_layers(self) -> dict[str, Env]:
        """Return the envs and wrappers that live in this process, by their names."""
        return {}

    @abstractmethod
    def first_info(self) -> dict[str, Any]:
        """The info of env 0's first reset, which is done now in place of later."""

    @abstractmethod
    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        """For a test: seed each env's next reset, and cut episodes after `max_steps`.

        From now on, an env that runs out of episodes does not start over.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Returns the envs that could not be restored, which will start anew."""

    @abstractmethod
    def close(self) -> None: ...


class BlockingPool(Pool):
    """Does what it is asked before it returns. No env is ever reset unasked."""

    @abstractmethod
    def reset(self, env_ids: Sequence[int]) -> list[int]:
        """Leave each first observation in `next_obs`. Returns the envs that have run out."""

    @abstractmethod
    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
        """Give env `i` `actions[i]`, and fill in its reward, flags and `next_obs`."""


class Arrivals(NamedTuple):
    started: list[int]
    exhausted: list[int]
    stepped: list[int]
    ended: Ended


class StaggeredPool(Pool):
    """Takes orders, and reports whichever of them are done."""

    lockstep: ClassVar[bool] = False  # an env that is given no action moves all the same

    @abstractmethod
    def order_resets(self, env_ids: Sequence[int]) -> list[int]:
        """Returns the envs whose first observation is there already. The others arrive later."""

    @abstractmethod
    def order_steps(self, env_ids: Sequence[int], actions: Array) -> None: ...

    @abstractmethod
    def receive(self) -> Arrivals:
        """Wait for some of the orders."""

    def abandon(self) -> None:
        """Every env's next order will be a reset."""


def check_alike(spaces: Sequence[tuple[Space, Space]]) -> None:
    for other in spaces:
        if other != spaces[0]:
            raise UsageError(
                f"One env has the spaces {spaces[0]}, and another {other}. They must be the same: "
                "declare a part whose size varies as a Sequence."
            )


class Group(BlockingPool):
    """Those of a pool's envs that live in this process, numbered from 0."""

    def __init__(
        self, make_env: Callable[[], Env], seed: int, restore: bool, env_ids: range, total: int
    ) -> None:
        self._slots = [
            Slot(make_env, spawn_seed(seed, Stream.ENVS, env_id), (env_id, total), restore=restore)
            for env_id in env_ids
        ]
        check_alike([(s.env.observation_space, s.env.action_space) for s in self._slots])
        env = self._slots[0].env
        self.num_envs = len(env_ids)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limits, self.sharded = time_limits(env), self._slots[0].sharded
        self.infos = [{} for _ in env_ids]
        self._pack = packer(self.observation_space)
        self._discrete = isinstance(self.action_space, gym.spaces.Discrete)
        self.report_in(np.zeros(self.num_envs, row_type(self.observation_space, self.action_space)))

    def report_in(self, rows: Array) -> None:
        self.rows = rows
        self._fields = [rows[f] for f in ("next_obs", "reward", "terminated", "truncated")]

    def first_info(self) -> dict[str, Any]:
        return self._slots[0].peek()

    def reset(self, env_ids: Sequence[int]) -> list[int]:
        exhausted = []
        for env_id in env_ids:
            try:
                obs, self.infos[env_id] = self._slots[env_id].reset()
            except ExhaustedError:
                exhausted.append(env_id)
            else:
                self._fields[0][env_id] = self._pack(obs) if self._pack else obs
        return exhausted

    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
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
            slot.max_steps, slot.one_pass = max_steps, True

    def state_dict(self) -> dict[str, Any]:
        return {"envs": [slot.state_dict() for slot in self._slots], "count": self.num_envs}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        parts = enumerate(zip(self._slots, state["envs"], strict=True))
        lost = [env_id for env_id, (slot, saved) in parts if not slot.load_state_dict(saved)]
        self.inexact_reasons = [reason for slot in self._slots for reason in slot.inexact_reasons]
        return lost

    def local_layers(self) -> dict[str, Env]:
        return {
            f"{env_id} {name}": layer
            for env_id, slot in enumerate(self._slots)
            for name, layer in slot.snapshots.layers.items()
        }

    def close(self) -> None:
        for slot in self._slots:
            slot.env.close()


class SyncPool(Group):
    """Steps its envs one after another, in this process."""

    def __init__(
        self, make_env: Callable[[], Env], seed: int = 0, restore: bool = True, *, num_envs: Count
    ) -> None:
        super().__init__(make_env, seed, restore, range(num_envs), num_envs)
