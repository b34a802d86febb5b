"""A saved agent as one file that runs without the runner: ONNX, or a torch.export program."""

import contextlib
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core import trees
from runner.core.errors import TrainingError, UsageError, import_extra
from runner.core.files import replacing, write_text
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.masks import MASK, UNMASKED
from runner.core.spaces.missions import WORDS
from runner.core.spaces.padding import ITEMS, PRESENT
from runner.deploy import export_check
from runner.deploy.export_check import (
    NEXT_STATE,
    REWARD,
    STATE,
    Arrays,
    action_paths,
    largest_difference,
)
from runner.launch import wrapper_state
from runner.launch.policies import load_for_agent
from runner.launch.saved import SavedRun
from runner.policies.acting import acting_space, carried_size, decide, takes_reward
from runner.policies.base import Policy


@dataclass
class Exported:
    """The observations that the file was checked on, and its answers."""

    inputs: Arrays
    outputs: Arrays
    error: float  # the largest difference from the agent
    outside: list[str]  # what must still be done between the env and the file
    takes_reward: bool


class _Acting(nn.Module):
    """The module that is exported: from raw observations to the env's actions."""

    def __init__(self, policy: Policy, paths: dict[str, tuple[str, ...]]) -> None:
        super().__init__()
        # Not a submodule, so that only what acting reads is saved: no critic, and no optimizer.
        self._policy, self._paths = (policy.requires_grad_(False),), paths
        types = {path: np.empty(0, leaf.dtype) for path, leaf in leaves(policy.action_space)}
        self._outputs = {
            name: (path, torch.from_numpy(types[path]).dtype)
            for name, path in action_paths(policy.action_space).items()
        }

    def forward(
        self,
        observation: Tensor | dict[str, Tensor],
        state: Tensor | None = None,
        reward: Tensor | None = None,
    ) -> Any:
        (policy,), obs = self._policy, observation
        if isinstance(observation, dict):
            obs = trees.nested({path: observation[name] for name, path in self._paths.items()}, {})
        rows = pick(obs, next(iter(self._paths.values()))).shape[0]
        given = torch.zeros(rows, carried_size(policy)) if state is None else state
        decision = decide(policy, obs, given, torch.zeros(rows) if reward is None else reward, None)
        parts = {
            name: pick(decision.env_action, path).to(dtype)
            for name, (path, dtype) in self._outputs.items()
        }
        action = parts.get("action", parts)
        return action if state is None else (action, decision.state)


def export(run: SavedRun, path: Path, agent: str | None = None) -> Exported:
    """Write the run's best agent, or in a game the one that `agent` names, as an .onnx or a .pt2.

    The extension picks the format. No file is left unless it answers as the agent does.
    """
    as_onnx = path.suffix.lower() == ".onnx"
    if as_onnx:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        for module in ("onnxscript", "onnxruntime"):
            import_extra(module, "onnx", "Exporting ONNX")
    policy = load_for_agent(run, "best", agent, "--agent NAME")
    records = export_check.observations_for(policy, run.file())
    expected = export_check.answers_of(policy, records)
    further: Arrays = {}
    if NEXT_STATE in expected:  # the agent has met the observations one after another
        carried = expected[NEXT_STATE]
        further[STATE] = np.concatenate([np.zeros_like(carried[:1]), carried[:-1]])
    if takes_reward(policy):
        further[REWARD] = export_check.rewards_for(records)
    paths = _input_paths(acting_space(policy), {"action", *expected, *further})
    inputs = {name: np.ascontiguousarray(pick(records, path)) for name, path in paths.items()}
    inputs |= further
    signature = _Signature(list(paths), all(paths.values()), list(further), list(expected))
    try:
        with _quiet():
            content, load = (_to_onnx if as_onnx else _to_program)(
                _Acting(policy, paths).eval(), signature, inputs
            )
            act = load(content)
            singly = [act({name: rows[[n]] for name, rows in inputs.items()}) for n in range(3)]
            outputs = dict(zip(expected, act(inputs), strict=True))
    except Exception as error:  # torch and ONNX Runtime raise dozens of kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TrainingError(
            f"{type(policy).__name__} cannot be exported: {cause}\nIts networks must take any "
            "batch size (use x.shape[0], not len(x)), and must not branch on a tensor's value."
        ) from error
    difference = max(
        max(
            largest_difference(outputs[name], right),
            largest_difference(np.concatenate(each), right[:3]),
        )
        for (name, right), each in zip(expected.items(), zip(*singly, strict=True), strict=True)
    )
    statistics = wrapper_state.load(run).of_observations()
    beside = path.with_name(f"{path.name}.statistics.json")
    try:
        with replacing(path) as partial:
            partial.write_bytes(content)
            if statistics:
                write_text(beside, json.dumps(statistics))
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error}") from error
    wrapper_state.warn_of_scaled_inputs(run)
    outside = _outside(run.config(), list(paths.values()))
    if statistics:
        outside.append(f"with the wrappers' statistics fixed at those in {beside.name}")
    return Exported(inputs, outputs, difference, outside, REWARD in further)


def _outside(config: dict[str, Any], paths: list[tuple[str, ...]]) -> list[str]:
    keys, wrappers = {key for path in paths for key in path}, config["wrapper"].items()
    steps = [f"padding each Sequence into {ITEMS} and {PRESENT}"] if ITEMS in keys else []
    steps += [f"the wrapper {name}" for name, each in wrappers if not each.get("train_only")]
    if WORDS in keys:
        steps.append(f"numbering the mission's words into {WORDS}, as runner.load's agent does")
    if UNMASKED in keys:
        steps.append(f"giving the observation as {UNMASKED}, and the info's mask as {MASK}")
    return steps


def _input_paths(space: Space, taken: Collection[str]) -> dict[str, tuple[str, ...]]:
    """A Dict's entries go by their keys, and a Tuple's by their places."""
    paths = [path for path, _ in leaves(space)]
    prefix = () if isinstance(space, spaces.Dict) else ("observation",)
    names = [".".join(prefix + path) for path in paths]
    # ONNX has one set of names for inputs and outputs.
    names = [f"observation.{name}" if name in taken else name for name in names]
    if len(set(names)) < len(names):
        raise UsageError(f"Two parts of the observation would share a name: {names}.")
    return dict(zip(names, paths, strict=True))


Loader: TypeAlias = Callable[[bytes], Callable[[Arrays], list[Array]]]


class _Signature(NamedTuple):
    observations: list[str]
    nested: bool
    further: list[str]  # the inputs after the observation
    outputs: list[str]

    def arguments(self, inputs: dict[str, Any]) -> tuple[Any, ...]:
        """Return the module's arguments, from values by the names of the file's inputs."""
        parts = {name: inputs[name] for name in self.observations}
        return parts if self.nested else parts["observation"], *(inputs[n] for n in self.further)


def _tensors(inputs: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(rows) for name, rows in inputs.items()}


def _trace(module: nn.Module, signature: _Signature, inputs: Arrays) -> Any:
    example = signature.arguments(_tensors({name: rows[:5] for name, rows in inputs.items()}))
    shapes = signature.arguments(dict.fromkeys(inputs, {0: torch.export.Dim("batch")}))  # noqa: RUF024
    return torch.export.export(module, example, dynamic_shapes=shapes)


def _to_program(module: nn.Module, signature: _Signature, inputs: Arrays) -> tuple[bytes, Loader]:
    def load(content: bytes) -> Callable[[Arrays], list[Array]]:
        loaded = torch.export.load(io.BytesIO(content)).module()

        def act(rows: Arrays) -> list[Array]:
            answer = loaded(*signature.arguments(_tensors(rows)))
            return list(map(np.asarray, trees.find(Tensor, answer)))

        return act

    file = io.BytesIO()
    torch.export.save(_trace(module, signature, inputs), file)
    return file.getvalue(), load


def _to_onnx(module: nn.Module, signature: _Signature, inputs: Arrays) -> tuple[bytes, Loader]:
    import onnxruntime

    def load(content: bytes) -> Callable[[Arrays], list[Array]]:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        return lambda rows: list(session.run(signature.outputs, rows))

    traced = _trace(module, signature, inputs)
    program: Any = torch.onnx.export(
        traced, output_names=signature.outputs, verbose=False, dynamo=True
    )
    graph = program.model.graph
    # torch names its values after their operations, and a Dict's key may be `view` too.
    inner = [*graph.initializers.values(), *(out for node in graph for out in node.outputs)]
    for value in inner:
        if value.name in inputs:
            value.name = f"inner/{value.name}"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    rows = graph.inputs[0].shape[0]
    for value in [*graph.inputs, *inner]:
        if (shape := value.shape) is not None:
            value.shape = type(shape)(["batch" if size == rows else size for size in shape])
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
