"""Several envs behind one array of transitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np

from runner.core.errors import UsageError
from runner.core.settings import Count
from runner.core.spaces import Array, Space
from runner.core.spaces.records import packer, row_type
from runner.core.streams import Stream, spawn_seed
from runner.envs import limits
from runner.envs.commands import Command
from runner.envs.episode import Episode
from runner.envs.pools.env_runner import EnvRunner, ExhaustedError
from runner.envs.statistics import observation_wrappers, statistics_of
from runner.envs.wrappers.layers import Env, time_limits

# The envs that now need a reset, each with its episode, or None if that goes on.
Ended: TypeAlias = dict[int, Episode | None]


class Pool(ABC):
    """Several envs with the same spaces. Env `i` reports in `rows[i]` and `infos[i]`."""

    num_envs: int
    observation_space: Space
    action_space: Space
    time_limits: list[int]  # from the outermost in
    rows: Array
    infos: list[dict[str, Any]]
    usual_test_limit: int | None = None  # steps, for an env that is known to have no limit
    statistics: Mapping[
        str, Mapping[str, Any]
    ] = {}  # of the first env's wrappers, as they were made
    observation_wrappers: Sequence[str] = ()  # those of the project's that hold none
    sharded = False  # whether each env has been told its share of a finite set of episodes
    repeatable = True  # whether one seed gives one order of steps
    inexact_reasons: Sequence[str] = ()  # state that the last load could not restore
    _planned: Mapping[str, float] = {}

    def local_layers(self) -> dict[str, Env]:
        """Return the envs and wrappers that live in this process, by their names."""
        return {}

    def send(self, command: Command) -> list[Any]:
        """Give each env the command, and return their answers. No step may be under way."""
        raise UsageError(
            "This collector has no single envs to call or set. Use collector=sync or subprocess."
        )

    def plan_resets(self, values: Mapping[str, float]) -> None:
        """Have these attributes of an env set before each of its resets, from now on."""
        self._planned = values

    @abstractmethod
    def first_info(self) -> dict[str, Any]:
        """Reset env 0 now, in place of later, and return that reset's info."""

    @abstractmethod
    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        """Prepare for a test: seed each env's next reset, and cut episodes after `max_steps`.

        From now on, an env that runs out of episodes does not start over.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Restore the envs, and return those that could not be restored. They will start anew."""

    @abstractmethod
    def close(self) -> None: ...


class BlockingPool(Pool):
    """A pool whose calls return when the envs are done. No env is ever reset unasked."""

    @abstractmethod
    def reset(self, env_ids: Sequence[int]) -> list[int]:
        """Leave each first observation in `next_obs`. Returns the envs that have run out."""

    @abstractmethod
    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
        """Give env `i` `actions[i]`, and fill in its reward, flags and `next_obs`."""


class Arrivals(NamedTuple):
    """The envs whose reset or step has completed, and those that have run out of episodes."""

    started: list[int]
    exhausted: list[int]
    stepped: list[int]
    ended: Ended


class StaggeredPool(Pool):
    """A pool that is sent resets and actions, and reports whichever have completed."""

    lockstep: ClassVar[bool] = False  # an env that is given no action moves all the same

    @abstractmethod
    def send_resets(self, env_ids: Sequence[int]) -> list[int]:
        """Start resets. Return the envs whose first observation is there already."""

    @abstractmethod
    def send_actions(self, env_ids: Sequence[int], actions: Array) -> None:
        """Start a step in each of these envs. Env `i` takes `actions[i]`."""

    @abstractmethod
    def receive(self) -> Arrivals:
        """Wait until some of the resets and steps have completed."""

    def abandon(self) -> None:
        """Forget the open episodes. Every env will be sent a reset next."""


def check_alike(spaces: Sequence[tuple[Space, Space]]) -> None:
    """Refuse envs whose spaces differ."""
    for other in spaces:
        if other != spaces[0]:
            raise UsageError(
                f"One env has the spaces {spaces[0]}, and another {other}. They must be the same: "
                "declare a part whose size varies as a Sequence."
            )


class LocalPool(BlockingPool):
    """The envs `env_ids` of a pool of `total`, which live in this process and count from 0 here."""

    def __init__(
        self, make_env: Callable[[], Env], seed: int, restore: bool, env_ids: range, total: int
    ) -> None:
        limits.check_num_envs(total)
        runners = (
            EnvRunner(
                make_env, spawn_seed(seed, Stream.ENVS, env_id), (env_id, total), restore=restore
            )
            for env_id in env_ids
        )
        self._runners = [next(runners)]
        env = self._runners[0].env
        limits.check_rows(env.observation_space, env.action_space, total)
        self._runners += runners
        check_alike([(s.env.observation_space, s.env.action_space) for s in self._runners])
        self.num_envs = len(env_ids)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limits, self.sharded = time_limits(env), self._runners[0].sharded
        self.statistics, self.observation_wrappers = statistics_of(env), observation_wrappers(env)
        self.infos = [{} for _ in env_ids]
        self._pack = packer(self.observation_space)
        self._discrete = isinstance(self.action_space, gym.spaces.Discrete)
        self.report_in(np.zeros(self.num_envs, row_type(self.observation_space, self.action_space)))

    def report_in(self, rows: Array) -> None:
        """Write each step into these rows from now on."""
        self.rows = rows
        self._fields = [rows[f] for f in ("next_obs", "reward", "terminated", "truncated")]

    def first_info(self) -> dict[str, Any]:
        return self._runners[0].peek()

    def send(self, command: Command) -> list[Any]:
        return [each.send(command) for each in self._runners]

    def plan_resets(self, values: Mapping[str, float]) -> None:
        for each in self._runners:
            each.planned = values

    def reset(self, env_ids: Sequence[int]) -> list[int]:
        exhausted = []
        for env_id in env_ids:
            try:
                obs, self.infos[env_id] = self._runners[env_id].reset()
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
            each = self._runners[i]
            obs, rewards[i], stopped, cut, infos[i] = each.step(own[i])
            next_obs[i] = pack(obs) if pack else obs
            terminated[i], truncated[i] = stopped, cut
            if stopped or cut:
                ended[i] = each.episode
        return ended

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        for each, seed in zip(self._runners, seeds, strict=True):
            each.restart(seed)
            each.max_steps, each.one_pass = max_steps, True

    def state_dict(self) -> dict[str, Any]:
        return {"envs": [each.state_dict() for each in self._runners], "count": self.num_envs}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        parts = enumerate(zip(self._runners, state["envs"], strict=True))
        lost = [env_id for env_id, (each, saved) in parts if not each.load_state_dict(saved)]
        self.inexact_reasons = [reason for each in self._runners for reason in each.inexact_reasons]
        return lost

    def local_layers(self) -> dict[str, Env]:
        return {
            f"{env_id} {name}": layer
            for env_id, each in enumerate(self._runners)
            for name, layer in each.snapshots.layers.items()
        }

    def close(self) -> None:
        for each in self._runners:
            each.env.close()


class SyncPool(LocalPool):
    """Steps its envs one after another, in this process."""

    def __init__(
        self, make_env: Callable[[], Env], seed: int = 0, restore: bool = True, *, num_envs: Count
    ) -> None:
        super().__init__(make_env, seed, restore, range(num_envs), num_envs)
