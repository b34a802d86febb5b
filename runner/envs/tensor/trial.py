"""A few steps on scratch data, which refuse an env that a batch or a trace would get wrong."""

import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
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
from runner.envs.tensor.calls import CheckedEnv, Leaves, TensorStep, by_row, label

_ROWS = 37  # unlikely to be the size of any other axis
_STEPS = 4
_LATER_STEPS = 64  # through which the other envs go on, to bring their counters to a threshold
_FAR = 100  # the factor on other envs' states, to make their rare conditions true

_Results = dict[str, Tensor]


class _Redrawn(Noise):
    """Draws what a Noise of the seed would for the `kept` envs, and other numbers for the rest."""

    def __init__(self, seed: int, kept: Tensor) -> None:
        super().__init__(seed)
        self._kept, self._other = kept, Noise(seed + _STEPS)
        self.shared: list[list[int]] = []  # the shapes of draws that are not for each env

    def normal(self, *shape: int) -> Tensor:
        return self._mixed(super().normal(*shape), self._other.normal(*shape))

    def uniform(self, *shape: int) -> Tensor:
        return self._mixed(super().uniform(*shape), self._other.uniform(*shape))

    def _mixed(self, ours: Tensor, other: Tensor) -> Tensor:
        if ours.numel() % _ROWS:
            self.shared.append(list(ours.shape))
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
    def run(self, count: int, twin: CheckedEnv) -> Leaves:
        """Raise a UsageError for a fault, and otherwise return the info of a step of `count`.

        `twin` is the same env, made a second time, as it is for the tests.
        """
        env = self._env
        state = env.reset(_ROWS, Noise(0))
        self._refuse_side_effects("reset")
        for seed in range(_STEPS):
            state = self._compare_rows(state, seed)
        self._compare_with_later(state)
        self._compare_with_twin(twin)
        for size in (1, count):  # tests step a batch of 1, which a bare squeeze() gets wrong
            actions = {path: part[[0] * size] for path, part in self._actions().items()}
            outcome = env.step(env.reset(size, Noise(0)), actions, Noise(0))
            env.observe(outcome.state)
        return outcome.info

    def _compare_rows(self, state: Leaves, seed: int) -> Leaves:
        """Change half of the batch, require the same results for the rest, and take the step."""
        env, action = self._env, self._actions()
        kept = torch.arange(_ROWS) % 2 == seed % 2

        reset, observe, step = (partial(call, env) for call in (_reset, _observe, _step))
        first = self._repeatable("reset", lambda: reset(Noise(seed)))
        seen = self._repeatable("observe", lambda: observe(state))
        stepped = self._repeatable("step", lambda: step(state, action, Noise(seed)))
        drawing = ("reset", first, reset), ("step", stepped, partial(step, state, action))
        for method, before, call in drawing:
            after = call(noise := _Redrawn(seed, kept))
            for shape in noise.shared:
                raise UsageError(
                    f"{env.name}'s {method} draws noise of the shape {shape} in a batch of "
                    f"{_ROWS}, so its envs would share those numbers. Draw for the whole batch."
                )
            self._refuse_mixing(method, before, after, kept)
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

    def _compare_with_later(self, later: Leaves) -> None:
        """Hold half of the batch at its first step, and require the same as the rest plays on."""
        env, kept = self._env, torch.arange(_ROWS) % 2 == 0
        first, action = env.reset(_ROWS, Noise(0)), self._actions()
        seen, stepped = _observe(env, first), _step(env, first, action, Noise(0))
        for turn in range(_LATER_STEPS):
            state = _chosen(kept, first, later)
            turned = _chosen(kept, action, {path: x.roll(turn, 0) for path, x in action.items()})
            try:
                obs, outcome = _observe(env, state), env.step(state, turned, _Redrawn(0, kept))
            except Exception:
                # It may be past its time limit. If not, training will show the error.
                return
            self._refuse_mixing("observe", seen, obs, kept)
            results = _results_of(outcome)
            if results.keys() == stepped.keys():  # the run reports an info that comes and goes
                self._refuse_mixing("step", stepped, results, kept)
            later = _chosen(outcome.terminated | outcome.truncated, first, outcome.state)

    def _compare_with_twin(self, twin: CheckedEnv) -> None:
        state, action = self._env.reset(_ROWS, Noise(0)), self._actions()

        def results(env: CheckedEnv) -> list[_Results]:
            noise = Noise(0)
            return [_reset(env, noise), _observe(env, state), _step(env, state, action, noise)]

        for ours, theirs in zip(results(self._env), results(twin), strict=True):
            if name := _differing(ours, theirs, slice(None)):
                raise UsageError(
                    f"{twin.name} gives another {name} each time that it is made, so the tests "
                    "would play another task than training does. In __init__, draw from a "
                    "generator with a fixed seed, or load the weights from a file."
                )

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


def _reset(env: CheckedEnv, noise: Noise) -> _Results:
    return _named("state", env.reset(_ROWS, noise))


def _observe(env: CheckedEnv, state: Leaves) -> _Results:
    return _named("observation", env.observe(state))


def _step(env: CheckedEnv, state: Leaves, action: Leaves, noise: Noise) -> _Results:
    return _results_of(env.step(state, action, noise))


def _results_of(outcome: TensorStep) -> _Results:
    after, reward, terminated, truncated, info = outcome
    columns = {"reward": reward, "terminated": terminated, "truncated": truncated}
    return _named("state", after) | columns | _named("info", info)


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
