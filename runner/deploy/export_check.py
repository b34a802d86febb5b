"""The observations that an export is checked on, and the agent's own answers to them."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from torch import Tensor

from runner.core.errors import TrainingError, UsageError
from runner.core.noise import GlobalStreams
from runner.core.spaces import Array, Space, leaves
from runner.core.spaces.masks import MASK
from runner.core.spaces.records import as_value, entry_at, pack
from runner.policies.acting import acting_space
from runner.policies.agent import Agent
from runner.policies.base import Policy
from runner.policies.seated import Seated
from runner.runs.archive import load_tree

TOLERANCE = 1e-4
_CHECKED = 64  # observations from the space, beside those that the checkpoint has from the env
STATE, NEXT_STATE, REWARD = "state", "next_state", "reward"

Arrays: TypeAlias = dict[str, Array]


def observations_for(policy: Policy, file: Path) -> Array:
    """Return observations from the checkpoint, and more that are drawn from the space.

    No env is made, since it may be slow, or may move a real machine.
    """
    space, rng = policy.observation_space, np.random.default_rng(0)
    space.seed(0)
    drawn = [pack(space, _sample(space, rng)) for _ in range(_CHECKED)]
    # The space allows much that the env never gives, and that a network need not cope with.
    usable = [record for record in drawn if _copes_with(policy, record)]
    saved = load_tree(file, only=("agent",))["agent"]
    seen = saved.get("observations", drawn[0][:0])
    if isinstance(policy, Seated):
        seen = next(
            kind["observations"] for kind in saved["kinds"] if policy.name in kind["agents"]
        )
    records = np.concatenate([seen.astype(drawn[0].dtype), *usable], dtype=drawn[0].dtype)
    if not len(records):
        raise UsageError(f"{type(policy).__name__} gives no finite action for any observation.")
    return records[np.arange(max(len(records), 5)) % len(records)]


def _copes_with(policy: Policy, record: Array) -> bool:
    """Return whether no network gives a NaN for it, which a choice of action might hide."""
    outputs: list[Any] = []
    networks = (policy.policy if isinstance(policy, Seated) else policy).children()
    hooks = [each.register_forward_hook(lambda *call: outputs.append(call[2])) for each in networks]
    try:
        action = Agent(policy).act(as_value(policy.observation_space, record))
    except (IndexError, RuntimeError, ValueError):
        return False
    finally:
        for hook in hooks:
            hook.remove()
    has_nan = any(each.isnan().any() for each in outputs if isinstance(each, Tensor))
    parts = _named_parts(policy.action_space, [action]).values()
    return all(np.isfinite(part).all() for part in parts) and not has_nan


def _sample(space: Space, rng: np.random.Generator, name: str = "") -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _sample(part, rng, key) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_sample(part, rng) for part in space)
    if name == MASK:
        mask = rng.integers(2, size=space.shape)
        mask.flat[rng.integers(mask.size)] = 1
        return mask
    if isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
        # Some envs write a huge number where they mean no bound.
        centre = np.clip(0, space.low, space.high)
        low, high = (
            np.where(np.abs(bound) < 1e4, bound, centre + side)
            for bound, side in ((space.low, -3), (space.high, 3))
        )
        return rng.uniform(low, high, space.shape)
    return space.sample()


def action_paths(space: Space) -> dict[str, tuple[str, ...]]:
    """Return each part of an action by the name of its output: action, or such as action.move."""
    named = {".".join(("action", *path)): path for path, _ in leaves(space)}
    if len(named) < len(list(leaves(space))):
        raise UsageError(f"Two parts of the action would share a name, in {space}.")
    return named


def _named_parts(space: Space, actions: list[Any]) -> Arrays:
    return {
        name: np.array([entry_at(space, action, path) for action in actions])
        for name, path in action_paths(space).items()
    }


def rewards_for(records: Array) -> Array:
    """Return a reward to come with each observation of an episode, whose first has none."""
    return np.append(0, np.random.default_rng(0).normal(size=len(records) - 1)).astype(np.float32)


def answers_of(policy: Policy, records: Array) -> Arrays:
    """Return the agent's actions, as if in one episode, and its states if it carries any."""
    space, turns = acting_space(policy), []
    for seed in (0, 1):
        agent, actions, states = Agent(policy), [], []
        start = agent._state
        with GlobalStreams.forked(seed):
            for n, reward in enumerate(rewards_for(records)):
                actions.append(agent.act(as_value(space, records[[n]]), reward=reward))
                states.append(agent._state[0].numpy().copy())
        turns.append(_named_parts(policy.action_space, actions))
    if not all(np.array_equal(turns[0][k], turns[1][k], equal_nan=True) for k in turns[0]):
        raise UsageError(
            f"{type(policy).__name__} acts at random even in tests, so no file could be checked "
            "against it. Only an agent that is deterministic in tests can be exported."
        )
    carried = {} if agent._state is start else {NEXT_STATE: np.array(states)}
    return turns[0] | carried


def largest_difference(actions: Array, expected: Array) -> float:
    """Return how far the export's actions are from the agent's, and refuse too much.

    Beyond 1, actions are compared in proportion to their size, as float32 rounds them.
    """
    if actions.shape != expected.shape:
        raise TrainingError(f"The export answers with {actions.shape}, not {expected.shape}.")
    difference = float(np.abs(actions.astype(float) - expected).max())
    scale = max(1, np.abs(expected).max()) if expected.dtype.kind == "f" else 1
    if not difference <= TOLERANCE * scale:
        raise TrainingError(
            f"The export's actions differ from the agent's by up to {difference:.3g}, so no file "
            "was written."
        )
    return difference
