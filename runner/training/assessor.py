"""Passes a whole rollout through an on-policy algorithm's `assess`, in chunks of a fixed size."""

import functools
from typing import Any

import numpy as np
import torch

from runner.core.spaces import Array
from runner.core.spaces.records import EXTRAS, as_bytes, columns_of
from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.policies.on_policy import OnPolicy
from runner.policies.policy_gradient.base import PolicyGradient
from runner.policies.q_learning.pqn import PQN
from runner.policies.recurrence import STORED_STATE

_FIELDS = ("log_prob", "value", "next_value")
_CHUNK_ROWS = 256
_BY_OBSERVATION = (PolicyGradient.assess, PQN.assess)  # their values depend on nothing else


def _results(count: int, fields: tuple[str, ...]) -> Array:
    return np.zeros(count, [(name, np.float32) for name in fields])


class _Chunk:
    """Room for some rows, and for the first `fields` of what `assess` says of them."""

    def __init__(
        self, policy: OnPolicy, rows: Array, fields: tuple[str, ...], engine: Engine
    ) -> None:
        self._policy, self._fields = policy, fields
        self._rows = Mirror(rows, engine.device)
        self._results = Mirror(_results(len(rows), fields), engine.device)
        self._graph = engine.graph("assess", self._assess)

    def _assess(self) -> None:
        policy, rows = self._policy, self._rows.tensors
        with torch.no_grad():
            obs, next_obs = policy.observe(rows["obs"]), policy.observe(rows["next_obs"])
            action = policy.action_map.flat(rows["action"])
            if recurrence := policy._recurrence:
                obs = recurrence.moment(obs, rows[EXTRAS][STORED_STATE])
                next_obs = recurrence.successor(obs, action, rows["reward"], next_obs)
            results = dict(zip(_FIELDS, policy.assess(obs, action, next_obs), strict=True))
            for name, out in self._results.tensors.items():
                out.copy_(results[name])

    def __call__(self, rows: Array) -> Array:
        chunk, results = as_bytes(self._rows.array), _results(len(rows), self._fields)
        given = as_bytes(rows)
        for start in range(0, len(rows), len(chunk)):
            part = given[start : start + len(chunk)]
            chunk[: len(part)] = part
            self._rows.upload()
            self._graph.run()
            self._results.download()
            results[start : start + len(part)] = self._results.array[: len(part)]
        return results


class Assessor:
    """Gives the log_prob, value and next_value of each row.

    Where a value depends on the observation alone, a row's next value is mostly the next row's
    value. A run in generated code takes it from there. An eager one works it out, since that may
    round otherwise, and stored runs must resume exactly.
    """

    def __init__(
        self, policy: OnPolicy, engine: Engine, row_type: np.dtype[Any], usual_rows: int | None
    ) -> None:
        def chunk(most: int, fields: tuple[str, ...], engine: Engine) -> _Chunk:
            return _Chunk(policy, np.zeros(min(usual_rows or most, most), row_type), fields, engine)

        self._engine, self._values = engine, None
        is_plain = type(policy).assess in _BY_OBSERVATION and not policy._recurrence
        if is_plain and engine.device.type == "cpu":
            # The rows that end episodes take a chunk of their own, so it should be small.
            size = min(max((usual_rows or 0) // 16, 32), _CHUNK_ROWS)
            self._values = chunk(size, _FIELDS[:2], engine)
            engine = Engine(engine.device)  # which is never compiled
        self._all = chunk(_CHUNK_ROWS, _FIELDS, engine)

    def __call__(self, rows: Array) -> Array:
        if self._values is None or not self._engine.compiled:
            return self._all(rows)
        results, own = _results(len(rows), _FIELDS), self._values(rows)
        results[list(own.dtype.names or ())] = own
        results["next_value"][:-1] = own["value"][1:]
        ends = np.append(np.flatnonzero(_differ(rows["next_obs"][:-1], rows["obs"][1:])), -1)
        beyond = rows[ends]
        beyond["obs"] = beyond["next_obs"]
        results["next_value"][ends] = self._values(beyond)["value"]
        return results


def _differ(first: Array, second: Array) -> Array:
    """Flag the observations that are not equal."""
    pairs = zip(columns_of(first).values(), columns_of(second).values(), strict=True)
    flags = ((a != b).any(tuple(range(1, a.ndim))) for a, b in pairs)
    differ: Array = functools.reduce(np.logical_or, flags)
    return differ
