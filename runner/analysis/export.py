"""A saved agent as one file that runs without the runner: ONNX, or a torch.export program."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.config.saved import SavedRun
from runner.errors import TrainingError, UsageError, import_extra
from runner.files import replacing
from runner.noise import GlobalStreams
from runner.policies.agent import Agent
from runner.policies.base import Policy
from runner.spaces import Array, Space, leaves, pick
from runner.spaces.masks import MASK, UNMASKED
from runner.spaces.padding import ITEMS, PRESENT
from runner.spaces.records import as_value, pack

TOLERANCE = 1e-4
_CHECKED = 64  # observations

Arrays: TypeAlias = dict[str, Array]


@dataclass
class Exported:
    """The observations that the file was checked on, and its answers."""

    inputs: Arrays
    actions: Array
    error: float  # the largest difference from the agent
    outside: list[str]  # what must still be done between the env and the file


class _Acting(nn.Module):
    """From raw observations to the env's actions."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        # Not a submodule, so that only what acting reads is saved: no critic, and no optimizer.
        self._policy = (policy.requires_grad_(False),)
        self._paths = _input_paths(policy.observation_space)
        self._dtype = torch.from_numpy(np.empty(0, policy.action_space.dtype)).dtype

    def forward(self, observation: Tensor | dict[str, Tensor]) -> Tensor:
        (policy,), obs = self._policy, observation
        if isinstance(observation, dict):
            obs = {}
            for name, (*parents, key) in self._paths.items():
                section: Any = obs
                for parent in parents:
                    section = section.setdefault(parent, {})
                section[key] = observation[name]
        action: Tensor = policy.action_map(policy.act(policy.observe(obs), None).action)
        return action.to(self._dtype)


def export(run: SavedRun, path: Path) -> Exported:
    """The extension picks the format. No file is left unless it answers as the agent does."""
    as_onnx = path.suffix.lower() == ".onnx"
    if as_onnx:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        for module in ("onnxscript", "onnxruntime"):
            import_extra(module, "onnx", "Exporting ONNX")
    policy = run.policy()
    records = _observations(policy)
    expected = _actions(policy, records)
    paths = _input_paths(policy.observation_space)
    inputs = {name: np.ascontiguousarray(pick(records, path)) for name, path in paths.items()}
    nested = all(paths.values())
    try:
        with _quiet():
            content, load = (_to_onnx if as_onnx else _to_program)(
                _Acting(policy).eval(), inputs, nested
            )
            act = load(content)
            singly = [act({name: rows[[n]] for name, rows in inputs.items()}) for n in range(3)]
            actions = act(inputs)
    except Exception as error:  # torch and ONNX Runtime raise dozens of kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TrainingError(
            f"{type(policy).__name__} cannot be exported: {cause}\nIts networks must take any "
            "batch size (use x.shape[0], not len(x)), and must not branch on a tensor's value."
        ) from error
    difference = max(
        _difference(actions, expected), _difference(np.concatenate(singly), expected[:3])
    )
    try:
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error}") from error
    return Exported(inputs, actions, difference, _outside(run.config(), list(paths.values())))


def _outside(config: dict[str, Any], paths: list[tuple[str, ...]]) -> list[str]:
    keys, wrappers = {key for path in paths for key in path}, config["wrapper"].items()
    steps = [f"padding each Sequence into {ITEMS} and {PRESENT}"] if ITEMS in keys else []
    steps += [f"the wrapper {name}" for name, each in wrappers if not each.get("train_only")]
    if UNMASKED in keys:
        steps.append(f"giving the observation as {UNMASKED}, and the info's mask as {MASK}")
    return steps


def _input_paths(space: Space) -> dict[str, tuple[str, ...]]:
    """A Dict's entries go by their keys, and a Tuple's by their places."""
    paths = [path for path, _ in leaves(space)]
    prefix = () if isinstance(space, spaces.Dict) else ("observation",)
    # ONNX has one set of names for inputs and outputs.
    names = [".".join(("observation", *p) if p == ("action",) else prefix + p) for p in paths]
    if len(set(names)) < len(names):
        raise UsageError(f"Two parts of the observation would share a name: {names}.")
    return dict(zip(names, paths, strict=True))


def _observations(policy: Policy) -> Array:
    """Drawn from the space, since an env may be slow, or may move a real machine."""
    space, rng = policy.observation_space, np.random.default_rng(0)
    space.seed(0)
    return np.concatenate([pack(space, _sample(space, rng)) for _ in range(_CHECKED)])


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


def _actions(policy: Policy, records: Array) -> Array:
    agent, space = Agent(policy), policy.observation_space
    answers = []
    for seed in (0, 1):
        with GlobalStreams.forked(seed):
            answers.append([agent.act(as_value(space, records[[n]])) for n in range(len(records))])
    first, again = np.array(answers)
    if not np.array_equal(first, again):
        raise UsageError(
            f"{type(policy).__name__} acts at random even in tests, so no file could be checked "
            "against it. Only an agent that is deterministic in tests can be exported."
        )
    actions: Array = first
    return actions


def _difference(actions: Array, expected: Array) -> float:
    """Beyond 1, actions are compared in proportion to their size, as float32 rounds them."""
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


Loader: TypeAlias = Callable[[bytes], Callable[[Arrays], Array]]


def _argument(inputs: Arrays, nested: bool) -> Any:
    tensors = {name: torch.from_numpy(rows) for name, rows in inputs.items()}
    return tensors if nested else tensors["observation"]


def _trace(module: nn.Module, inputs: Arrays, nested: bool) -> Any:
    example = _argument({name: rows[:5].copy() for name, rows in inputs.items()}, nested)
    batch = {0: torch.export.Dim("batch")}
    shapes = dict.fromkeys(inputs, batch) if nested else batch
    return torch.export.export(module, (example,), dynamic_shapes=(shapes,))


def _to_program(module: nn.Module, inputs: Arrays, nested: bool) -> tuple[bytes, Loader]:
    def load(content: bytes) -> Callable[[Arrays], Array]:
        loaded = torch.export.load(io.BytesIO(content)).module()
        return lambda rows: np.asarray(loaded(_argument(rows, nested)))

    file = io.BytesIO()
    torch.export.save(_trace(module, inputs, nested), file)
    return file.getvalue(), load


def _to_onnx(module: nn.Module, inputs: Arrays, nested: bool) -> tuple[bytes, Loader]:
    import onnxruntime

    def load(content: bytes) -> Callable[[Arrays], Array]:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        return lambda rows: np.asarray(session.run(["action"], rows)[0])

    traced = _trace(module, inputs, nested)
    program: Any = torch.onnx.export(traced, output_names=["action"], verbose=False)
    graph = program.model.graph
    # torch names its values after their operations, and a Dict's key may be `view` too.
    for value in [*graph.initializers.values(), *(out for node in graph for out in node.outputs)]:
        if value.name in inputs:
            value.name = f"inner/{value.name}"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    program.rename_axes({graph.inputs[0].shape[0]: "batch"})
    return program.model_proto.SerializeToString(), load


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters remark on their own insides. Whether the file is right, the check tells."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
