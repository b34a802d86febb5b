"""A pool on an env's own vector implementation, which moves all of its envs at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from runner.core.errors import TrainingError
from runner.core.settings import Count
from runner.core.spaces import Array
from runner.core.spaces.conformance import Check, MisfitError, checker, choice_checker
from runner.core.spaces.records import action_type, as_value, fill_records, pack, row_type
from runner.core.streams import Stream, spawn_seed
from runner.envs import limits
from runner.envs.episode import episode_of
from runner.envs.pools.base import Arrivals, StaggeredPool
from runner.envs.pools.vectors import TrainOnly, Vector


class NativePool(StaggeredPool):
    """Steps an env's own vector implementation. `make_envs` is given the number of envs.

    An env that was stepped without an action is ignored until the next reset.
    """

    lockstep = True

    def __init__(
        self,
        make_envs: Callable[[int], Vector],
        seed: int = 0,
        restore: bool = True,
        *,
        num_envs: Count,
    ) -> None:
        limits.check_num_envs(num_envs, limits.MOST_BATCHED_ENVS)
        envs = self._envs = make_envs(num_envs)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.num_envs = num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        limits.check_rows(self.observation_space, self.action_space, num_envs)
        spec = envs.unwrapped.spec
        limit = spec and spec.kwargs.get("max_episode_steps")
        self.time_limits = [limit] if limit else []
        self.rows = np.zeros(num_envs, row_type(self.observation_space, self.action_space))
        self.infos = [{} for _ in range(num_envs)]
        self._obs = self.rows["obs"].copy()  # as the vector env last gave them
        self._info: Mapping[str, Any] = {}
        self._actions = np.zeros(num_envs, action_type(self.action_space, for_env=True))
        self._totals, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self._seed = spawn_seed(seed, Stream.ENVS)
        self._seeded = False
        self._max_steps: int | None = None
        self._live: set[int] = set()  # in an episode that counts
        self._over: set[int] = set()  # at the end of one, since the last step
        self._resetting: set[int] = set()
        self._waiting: set[int] = set()  # stepped without an action, and now asked to reset
        self._stepping: list[int] = []
        self._steps = 0
        self._check = checker(self.observation_space, self.action_space)
        self._check_batch = checker(batch_space(self.observation_space, num_envs))
        self._check_choice = choice_checker(self.observation_space, self.action_space)

    def first_info(self) -> dict[str, Any]:
        _, info = self._envs.reset(seed=self._seed)
        return _info_of(info, 0)

    def send_resets(self, env_ids: Sequence[int]) -> list[int]:
        self._waiting.update(env_id for env_id in env_ids if env_id not in self._over)
        over = [env_id for env_id in env_ids if env_id in self._over]
        self._over.difference_update(over)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting.update(over)
            over = []
        return self._begin(over) + self._reset_all_if_free()

    def _reset_all_if_free(self) -> list[int]:
        if not self._waiting or self._live or self._resetting:
            return []
        obs, self._info = self._envs.reset(seed=None if self._seeded else self._seed)
        self._take(obs)
        waiting, self._seeded = sorted(self._waiting), True
        self._waiting.clear()
        self._over.clear()
        return self._begin(waiting)

    def _begin(self, env_ids: list[int]) -> list[int]:
        for env_id in env_ids:
            self._hold(self._check_choice, self._obs[env_id], env_id)
            self.rows["next_obs"][env_id] = self._obs[env_id]
            self.infos[env_id] = _info_of(self._info, env_id)
            self._totals[env_id] = self._lengths[env_id] = 0
        self._live.update(env_ids)
        return env_ids

    def send_actions(self, env_ids: Sequence[int], actions: Array) -> None:
        self._stepping += env_ids
        self._actions[...] = actions  # the others' too: any valid action will do for them

    def receive(self) -> Arrivals:
        if started := self._reset_all_if_free():
            return Arrivals(started, [], [], {})
        stepped, self._stepping = self._stepping, []
        assert self._live == set(stepped), "an env in mid-episode was given no action"
        self._steps += 1
        actions = as_value(self.action_space, self._actions, lambda _, part: part.copy())
        obs, rewards, terminated, truncated, info = self._envs.step(actions)
        if np.shape(rewards) != (self.num_envs,):
            raise TrainingError(
                "collector=native cannot reduce vector rewards. Use collector=sync."
            )
        self._totals += rewards
        self._lengths += 1
        self._info, done, rows = info, terminated | truncated, self.rows
        self._take(obs)
        rows["next_obs"], rows["truncated"] = self._obs, truncated
        if isinstance(self._envs, TrainOnly):
            rewards, terminated = self._envs.for_learning(rewards, terminated)
        rows["reward"], rows["terminated"] = rewards, terminated
        if info:
            for env_id in stepped:
                self.infos[env_id] = _info_of(info, env_id)
        else:
            self.infos[:] = [{}] * self.num_envs
        arrivals = Arrivals(self._begin(sorted(self._resetting)), [], stepped, {})
        self._resetting.clear()
        self._over.clear()
        ending = done if self._max_steps is None else done | (self._lengths == self._max_steps)
        for env_id in sorted(set(np.flatnonzero(ending).tolist()).intersection(stepped)):
            self._end(env_id, arrivals, cut=not done[env_id])
        if self._mode is AutoresetMode.DISABLED and done.any():
            obs, self._info = self._envs.reset(options={"reset_mask": done.copy()})
            self._take(obs)
        for env_id in stepped if self._check_choice else ():
            if not ending[env_id]:
                self._hold(self._check_choice, self._obs[env_id], env_id)
        return arrivals

    def _take(self, batch: Any) -> None:
        self._hold(self._check_batch, batch)
        fill_records(self.observation_space, self._obs, batch)

    def _hold(self, check: Check | None, value: Any, env_id: int | None = None) -> None:
        try:
            if check:
                check(value)
        except MisfitError as error:
            spec = self._envs.unwrapped.spec
            name = spec.id if spec else "The vector env"
            which = "" if env_id is None else f" (env {env_id})"
            raise TrainingError(f"{name}{which}, at its step {self._steps:,}: {error}.") from error

    def _end(self, env_id: int, arrivals: Arrivals, *, cut: bool) -> None:
        self._live.remove(env_id)
        if cut:
            self.rows["truncated"][env_id] = True
        else:
            self._over.add(env_id)
        if self._mode is AutoresetMode.SAME_STEP and not cut:
            if "final_obs" not in self._info:
                raise TrainingError(
                    "The vector env resets in the same step, and gives no info['final_obs']."
                )
            self._hold(self._check, self._info["final_obs"][env_id], env_id)
            final = pack(self.observation_space, self._info["final_obs"][env_id])
            self.rows["next_obs"][env_id] = final[0]
            if "final_info" in self._info:
                self.infos[env_id] = _info_of(self._info["final_info"], env_id)
        total, length = float(self._totals[env_id]), int(self._lengths[env_id])
        arrivals.ended[env_id] = episode_of(total, length, self.infos[env_id], cut=cut)

    def abandon(self) -> None:
        for group in (self._live, self._over, self._resetting, self._waiting, self._stepping):
            group.clear()

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        self.abandon()
        self._seed, self._seeded, self._max_steps = seeds[0], False, max_steps

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "started": self._seeded}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Start all envs anew from a new seed, since no vector env offers its state."""
        self.restart(
            [spawn_seed(state["seed"], Stream.ENVS) if state["started"] else state["seed"]]
        )
        return list(range(self.num_envs)) if state["started"] else []

    def close(self) -> None:
        self._envs.close()


def _info_of(info: Mapping[str, Any], env_id: int) -> dict[str, Any]:
    """A vector env has an array for each key, and under `_key` says which entries hold."""
    return {
        key: _info_of(values, env_id) if isinstance(values, Mapping) else values[env_id]
        for key, values in info.items()
        if isinstance(values, Mapping) or np.ndim(values)
        if not str(key).startswith(("_", "final_"))
        if f"_{key}" not in info or info[f"_{key}"][env_id]
    }
