"""A pool on a TensorEnv, whose step is one function over fixed tensors."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.errors import TrainingError, UsageError
from runner.core.noise import Noise
from runner.core.settings import Count
from runner.core.spaces import Array
from runner.core.spaces.records import action_type, fill_records, record_type, row_type
from runner.core.streams import Stream, spawn_seed
from runner.engine.mirror import Mirror
from runner.envs import limits
from runner.envs.commands import Command
from runner.envs.episode import Episode, episode_of
from runner.envs.pools.base import BlockingPool, Ended
from runner.envs.tensor.base import TensorEnv
from runner.envs.tensor.calls import CheckedEnv, Leaves, by_row, flat, label, nested
from runner.envs.tensor.forms import tensor_form
from runner.envs.tensor.trial import Trial
from runner.envs.tensor.values import ValueCheck
from runner.envs.wrappers.layers import Env


class TensorPool(BlockingPool):
    """Steps a batch of envs with one call of a TensorEnv.

    `make_env` returns a TensorEnv, or a Gymnasium env that has a tensor form.
    """

    def __init__(
        self,
        make_env: Callable[[], Env | TensorEnv],
        seed: int = 0,
        restore: bool = True,
        *,
        num_envs: Count,
    ) -> None:
        limits.check_num_envs(num_envs, limits.MOST_BATCHED_ENVS)
        self._form = tensor_form(make_env())
        self.env, self.time_limits, self.num_envs = self._form.env, self._form.time_limits, num_envs
        self._calls = CheckedEnv(self.env)
        spaces = self.env.observation_space, self.env.action_space
        self.observation_space, self.action_space = spaces
        limits.check_rows(*spaces, num_envs)
        twin = CheckedEnv(tensor_form(make_env()).env)
        info = Trial(self._calls).run(num_envs, twin)
        self._info_fields = {path: label("info", path) for path in info}
        self._info_types = _types(info)
        numbers = [(name, info[path].numpy().dtype) for path, name in self._info_fields.items()]
        outcome = np.dtype([("total", np.float64), ("length", np.int64), *numbers], align=True)

        # Graphs hold the addresses of all these, so they only ever change in place.
        self.actions = np.zeros(num_envs, action_type(self.action_space, for_env=True))
        self.active = np.ones(num_envs, bool)
        self.rows = np.zeros(num_envs, row_type(*spaces))
        self.waiting = np.zeros(num_envs, record_type(self.observation_space))  # to be acted on
        self.outcomes = np.zeros(num_envs, outcome)  # as of the last step, before any reset
        self._actions, self._active = flat(_tensors(self.actions)), _tensors(self.active)
        self._rows, self._outcomes = _tensors(self.rows), _tensors(self.outcomes)
        self._next_obs, self._waiting = flat(self._rows["next_obs"]), flat(_tensors(self.waiting))
        self._totals = torch.zeros(num_envs, dtype=torch.float64)
        self._lengths = torch.zeros(num_envs, dtype=torch.int64)

        # The step of an inactive env is computed and dropped, so it too needs a valid action.
        sampled = copy.deepcopy(self.action_space)
        sampled.seed(0)
        fill_records(self.action_space, self.actions, sampled.sample())
        self._noise = Noise(spawn_seed(seed, Stream.ENVS))
        with torch.no_grad():
            first = self._calls.reset(num_envs, self._noise)
            self._state = {path: part.new_empty(part.shape) for path, part in first.items()}
            self._values = ValueCheck(self._calls.name, *spaces, self._calls.observe(first))
            self._begin(self._active, first)
        self._all = np.arange(num_envs)
        self._values(self.waiting[None], self._all)
        self.infos = [{} for _ in range(num_envs)]
        self.run_step: Callable[[], None] = self.step_all  # or its compiled graph

    @torch.no_grad()
    def step_all(self) -> None:
        """Step the `active` envs with `actions`, and reset those whose episode ends.

        It writes `rows`, but for obs and action, and `outcomes` and `waiting`. It can be traced.
        """
        active, rows, outcomes = self._active, self._rows, self._outcomes
        outcome = self._calls.step(self._state, self._actions, self._noise)
        state, reward, terminated, truncated, info = outcome
        if odd := _types(info) ^ self._info_types:
            raise TrainingError(
                f"{self._calls.name}'s {min(odd)[0]} comes and goes, or changes its type. "
                "Every step must give the same entries."
            )
        reward = reward.double()
        for shaper in self._form.shapers:
            reward = shaper(reward)
        totals, lengths = self._totals + reward, self._lengths + 1
        for shaper in self._form.train_shapers:
            reward = shaper(reward)
        if self.time_limits:
            truncated = truncated | (lengths >= min(self.time_limits))
        obs = self._calls.observe(state)
        self._values.note_casts(obs, active)

        _put(active, rows["reward"], reward)
        _put(active, rows["terminated"], terminated)
        _put(active, rows["truncated"], truncated)
        for total in (self._totals, outcomes["total"]):
            _put(active, total, totals)
        for length in (self._lengths, outcomes["length"]):
            _put(active, length, lengths)
        for path, name in self._info_fields.items():
            _put(active, outcomes[name], info[path])
        for targets, values in ((self._next_obs, obs), (self._waiting, obs), (self._state, state)):
            _put_all(active, targets, values)
        self._reset(active & (terminated | truncated))

    @torch.no_grad()
    def _reset(self, chosen: Tensor) -> None:
        """Draw first states for the whole batch, and give the `chosen` envs theirs."""
        first = self._calls.reset(self.num_envs, self._noise)
        self._calls.check_alike("another reset", first, self._state)
        self._begin(chosen, first)

    def _begin(self, chosen: Tensor, first: Leaves) -> None:
        obs = self._calls.observe(first)
        self._values.note_casts(obs, chosen)
        _put_all(chosen, self._state, first)
        _put_all(chosen, self._waiting, obs)
        self._totals.masked_fill_(chosen, 0)
        self._lengths.masked_fill_(chosen, 0)

    def reset(self, env_ids: Sequence[int]) -> list[int]:
        ids, lengths = np.array(env_ids, int), self._lengths.numpy()
        if lengths[ids].any():  # these are abandoned. The others have had their reset.
            self._reset(torch.from_numpy(np.isin(self._all, ids) & (lengths > 0)))
        self.rows["next_obs"][ids] = first = self.waiting[ids]
        if self._values.is_needed:
            self._values(first[None], ids)
        for env_id in env_ids if self._info_fields else ():
            self.infos[env_id] = {}
        return []

    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
        chosen: Any = slice(None) if len(env_ids) == self.num_envs else np.array(env_ids, int)
        self.actions[chosen] = actions[chosen]
        self.active[:] = False
        self.active[chosen] = True
        try:
            self.run_step()
        finally:
            self.active[:] = True
        ids, rows, outcomes = self._all[chosen], self.rows[chosen], self.outcomes[chosen]
        over = _is_over(rows)
        if self._values.is_needed:
            self._values(rows["next_obs"][None], ids, over[None])
        if self._info_fields:
            for env_id, (_, _, *numbers) in zip(ids.tolist(), outcomes.tolist(), strict=True):
                self.infos[env_id] = nested(dict(zip(self._info_fields, numbers, strict=True)))
        if not over.any():
            return {}
        return dict(zip(ids[over].tolist(), self.episodes_in(rows, outcomes), strict=True))

    def episodes_in(self, rows: Array, outcomes: Array) -> list[Episode]:
        """Return the episodes that end in these arrays, [rounds, num_envs], by round, then env."""
        ends = outcomes[_is_over(rows)].tolist()
        if not self._info_fields:
            return [Episode(total, length) for total, length in ends]
        keys = [name.removeprefix("info/") for name in self._info_fields.values()]
        return [
            episode_of(total, length, dict(zip(keys, numbers, strict=True)))
            for total, length, *numbers in ends
        ]

    def check(self, rows: Array) -> None:
        """Raise a TrainingError for an observation that misfits its space, or allows no action.

        It reads obs, next_obs and the flags of `rows`, which is [rounds, num_envs].
        """
        if self._values.is_needed:
            self._values(rows["next_obs"], self._all, _is_over(rows))
            self._values(rows["obs"], self._all)  # for each episode's first

    def first_info(self) -> dict[str, Any]:
        return {}

    def local_layers(self) -> dict[str, Any]:
        return {self._calls.name: self.env}

    def send(self, command: Command) -> list[Any]:
        raise UsageError(
            "collector=tensor has no single envs to call or set, and takes a TensorEnv's "
            "attributes for constants. Use collector=sync or subprocess, or keep what changes in "
            "the env's state."
        )

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        raise UsageError("A TensorPool plays no tests. Use a SyncPool.")

    def _kept(self) -> dict[str, Tensor]:
        kept = {label("state", path): part for path, part in self._state.items()}
        kept |= {label("waiting", path): part for path, part in self._waiting.items()}
        kept |= {f"env/{name}": part for name, part in self.env.state_dict().items()}
        return kept | {"totals": self._totals, "lengths": self._lengths}

    def state_dict(self) -> dict[str, Any]:
        tensors = {name: part.clone() for name, part in self._kept().items()}
        return {"tensors": tensors, "noise": self._noise.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """If the env's code now has states of another form, all the envs start anew."""
        self._noise.load_state_dict(state["noise"])
        kept, saved = self._kept(), state["tensors"]
        ours, theirs = ({k: (v.shape, v.dtype) for k, v in x.items()} for x in (kept, saved))
        if ours != theirs:
            self._reset(self._active)
            return self._all.tolist()
        for name, part in kept.items():
            if not part.equal(saved[name]):  # a constant may be an expanded view, and read-only
                part.copy_(saved[name])
        return []

    def close(self) -> None:
        pass


def _tensors(array: Array) -> Any:
    return Mirror(array, torch.device("cpu")).tensors


def _types(info: Leaves) -> set[tuple[str, str]]:
    return {(label("info", path), str(part.dtype)) for path, part in info.items()}


def _put(chosen: Tensor, target: Tensor, values: Tensor) -> None:
    target.copy_(values.to(target.dtype).where(by_row(chosen, target), target))


def _put_all(chosen: Tensor, targets: Leaves, values: Leaves) -> None:
    for path, target in targets.items():
        _put(chosen, target, values[path])


def _is_over(rows: Array) -> Array:
    over: Array = rows["terminated"] | rows["truncated"]
    return over
