"""A few steps on scratch data, which refuse an env that a batch or a trace would get wrong."""

import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_digest

from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.spaces import leaves
from runner.core.spaces.records import entry_at
from runner.engine.python_state import PythonState
from runner.envs.tensor.calls import CheckedEnv, Leaves, by_row, label

_ROWS = 37  # unlikely to be the size of any other axis
_STEPS = 4
_FAR = 100  # the factor on other envs' states, to make their rare conditions true

_Results = dict[str, Tensor]


class _Redrawn(Noise):
    """Draws what a Noise of the seed would for the `kept` envs, and other numbers for the rest."""

    def __init__(self, seed: int, kept: Tensor) -> None:
        super().__init__(seed)
        self._kept, self._other = kept, Noise(seed + _STEPS)

    def normal(self, *shape: int) -> Tensor:
        return self._mixed(super().normal(*shape), self._other.normal(*shape))

    def uniform(self, *shape: int) -> Tensor:
        return self._mixed(super().uniform(*shape), self._other.uniform(*shape))

    def _mixed(self, ours: Tensor, other: Tensor) -> Tensor:
        if ours.shape.count(_ROWS) != 1:
            return ours  # the batch's axis is not known
        return ours.where(self._kept.view([n if n == _ROWS else 1 for n in ours.shape]), other)


class Trial:
    """Steps an env with random actions and noise of its own, and leaves no trace in it."""

    def __init__(self, env: CheckedEnv) -> None:
        self._env, self._space = env, copy.deepcopy(env.env.action_space)
        self._space.seed(0)
        self._python = PythonState({"": env.env}, draws=True)
        self._contents = {name: _digest(each) for name, each in self._python.tensors.items()}
        self._generator = torch.get_rng_state()

    @torch.no_grad()
    def run(self, count: int) -> Leaves:
        """Raise a UsageError for a fault, and otherwise return the info of a step of `count`."""
        env = self._env
        state = env.reset(_ROWS, Noise(0))
        self._refuse_side_effects("reset")
        for seed in range(_STEPS):
            state = self._compare_rows(state, seed)
        for size in (1, count):  # tests step a batch of 1, which a bare squeeze() gets wrong
            actions = {path: part[[0] * size] for path, part in self._actions().items()}
            outcome = env.step(env.reset(size, Noise(0)), actions, Noise(0))
            env.observe(outcome.state)
        return outcome.info

    def _compare_rows(self, state: Leaves, seed: int) -> Leaves:
        """Change half of the batch, require the same results for the rest, and take the step."""
        env, action = self._env, self._actions()
        kept = torch.arange(_ROWS) % 2 == seed % 2

        def reset(noise: Noise) -> _Results:
            return _named("state", env.reset(_ROWS, noise))

        def observe(state: Leaves) -> _Results:
            return _named("observation", env.observe(state))

        def step(state: Leaves, action: Leaves, noise: Noise) -> _Results:
            after, reward, terminated, truncated, info = env.step(state, action, noise)
            columns = {"reward": reward, "terminated": terminated, "truncated": truncated}
            return _named("state", after) | columns | _named("info", info)

        first = self._repeatable("reset", lambda: reset(Noise(seed)))
        seen = self._repeatable("observe", lambda: observe(state))
        stepped = self._repeatable("step", lambda: step(state, action, Noise(seed)))
        self._refuse_mixing("reset", first, reset(_Redrawn(seed, kept)), kept)
        fresh = env.reset(_ROWS, Noise(seed + 2 * _STEPS))
        env.check_alike("another reset", fresh, state)
        other_action = _chosen(kept, action, self._actions())
        for scale in (None, _FAR, -_FAR):
            other = _chosen(kept, state, fresh if scale is None else _far_off(fresh, scale))
            results = []
            # An env may fail on a state that it could never reach.
            with nullcontext() if scale is None else suppress(Exception):
                results.append(("observe", seen, observe(other)))
                results.append(("step", stepped, step(other, other_action, _Redrawn(seed, kept))))
            for method, before, after in results:
                self._refuse_mixing(method, before, after, kept)
        outcome = env.step(state, action, Noise(seed))
        return _chosen(outcome.terminated | outcome.truncated, fresh, outcome.state)

    def _actions(self) -> Leaves:
        space = self._space
        samples = [space.sample() for _ in range(_ROWS)]
        return {
            path: torch.tensor(np.array([entry_at(space, x, path) for x in samples], leaf.dtype))
            for path, leaf in leaves(space)
        }

    def _repeatable(self, method: str, call: Callable[[], _Results]) -> _Results:
        first, second = call(), call()
        self._refuse_side_effects(method)
        if name := _differing(first, second, slice(None)):
            raise UsageError(
                f"{self._env.name}'s {method} gives another {name} for the same arguments. Draw "
                "all randomness from `noise`, and keep all that changes in the state."
            )
        return first

    def _refuse_side_effects(self, method: str) -> None:
        python, who = self._python, f"{self._env.name}'s {method}"
        drew = not torch.get_rng_state().equal(self._generator)
        for source in python.drawn_from() + ["torch's global generator"] * drew:
            raise UsageError(
                f"{who} draws from {source}. Use noise.uniform or noise.normal, in reset or step, "
                "so that a seed repeats a run and a resume is exact."
            )
        written = [name for name, x in python.tensors.items() if _digest(x) != self._contents[name]]
        for name in python.assignments() + written:
            raise UsageError(
                f"{who} changes {name}, which all the envs of a batch share. Keep what changes in "
                "the state, and make constants in __init__."
            )

    def _refuse_mixing(self, method: str, before: _Results, after: _Results, kept: Tensor) -> None:
        if name := _differing(before, after, kept):
            raise UsageError(
                f"In {self._env.name}'s {method}, one env's {name} depends on the other envs of "
                "the batch. Look for a sum, mean, norm, max or any without its dim, or an index "
                "into the first axis."
            )


def _named(root: str, parts: Leaves) -> _Results:
    return {label(root, path): part.clone() for path, part in parts.items()}


def _chosen(flags: Tensor, these: Leaves, others: Leaves) -> Leaves:
    return {path: part.where(by_row(flags, part), others[path]) for path, part in these.items()}


def _far_off(state: Leaves, scale: int) -> Leaves:
    return {
        path: (part.abs() + 1) * scale if part.is_floating_point() else part
        for path, part in state.items()
    }


def _differing(first: _Results, second: _Results, rows: Any) -> str | None:
    for name in first | second:
        if name not in first or name not in second:
            return name
        a, b = first[name][rows], second[name][rows]
        if not ((a == b) | (a.isnan() & b.isnan())).all():
            return name
    return None


def _digest(tensor: Tensor) -> bytes:
    content = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
    return xxh3_128_digest(content.numpy().data)
