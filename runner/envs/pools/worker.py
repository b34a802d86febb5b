"""The program of a worker process: it holds some of a pool's envs, and steps them on request."""

import contextlib
import importlib
import mmap
import os
import pickle
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import numpy as np

from runner.attributes.modules import UserModules, is_own
from runner.core import signals, streams
from runner.core.errors import TrainingError, UsageError
from runner.core.ownership import users_classes
from runner.core.spaces import Array, Space
from runner.core.spaces.records import action_type, row_type
from runner.core.streams import Stream, spawn_seed
from runner.core.workers import Parent
from runner.envs.pools.base import Ended, LocalPool

_GRACE = 3.0  # seconds to close the envs, once the run is gone


def _shared_type(observation_space: Space, action_space: Space, count: int) -> np.dtype[Any]:
    actions = action_type(action_space, for_env=True)
    rows = row_type(observation_space, action_space)
    return np.dtype([("rows", rows, (count,)), ("actions", actions, (count,))], align=True)


def share(
    path: str, observation_space: Space, action_space: Space, count: int
) -> tuple[Array, Array]:
    """Return the rows and the actions of `count` envs, in a file that each process maps."""
    layout = _shared_type(observation_space, action_space, count)
    with open(path, "r+b") as file:
        if not os.path.getsize(path):
            file.write(bytes(layout.itemsize))  # a sparse file would fail later, and with SIGBUS
            file.flush()
        whole = np.frombuffer(mmap.mmap(file.fileno(), layout.itemsize), layout)
    return whole["rows"][0], whole["actions"][0]


def _seed_globals(seed: int) -> None:
    streams.seed_python_and_numpy(seed)
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _SeedsTorch)]
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    else:
        sys.meta_path.insert(0, _SeedsTorch(seed))


class _SeedsTorch:
    """Seeds torch as it is imported, which an env may put off until its first step."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda torch: (execute(torch), torch.manual_seed(self._seed))
        return spec  # type: ignore[no-any-return]


class EnvServer:
    """The calls that a run can make to a worker. Envs go by their number in the worker."""

    def make(self, pickled: bytes, seed: int, restore: bool, env_ids: range, total: int) -> Any:
        """Make the envs, and return their spaces, and what else a pool knows of its envs."""
        self._env_ids, self._total = env_ids, total
        _seed_globals(spawn_seed(seed, Stream.GLOBAL, 1 + env_ids.start))
        pool = self.pool = LocalPool(pickle.loads(pickled), seed, restore, env_ids, total)
        _seed_globals(spawn_seed(seed, Stream.GLOBAL, 1 + env_ids.start))  # torch may be new
        layers = pool.local_layers()
        roots = {kind.__module__ for layer in layers.values() for kind in users_classes(layer)}
        self._modules = UserModules(roots | set(filter(is_own, list(sys.modules))), layers)
        about = pool.time_limits, pool.sharded, pool.statistics, pool.observation_wrappers
        return pool.observation_space, pool.action_space, *about

    def attach(self, path: str) -> None:
        """Map the file through which the run and its workers share rows and actions."""
        pool, own = self.pool, slice(self._env_ids.start, self._env_ids.stop)
        rows, actions = share(path, pool.observation_space, pool.action_space, self._total)
        pool.report_in(rows[own])
        self._actions = actions[own]

    def first_info(self) -> tuple[None, list[dict[str, Any]]]:
        return None, [self.pool.first_info()]

    def send(self, pickled: bytes) -> list[Any]:
        return self.pool.send(pickle.loads(pickled))

    def reset(
        self, env_ids: list[int], planned: dict[str, float]
    ) -> tuple[list[int], list[dict[str, Any]]]:
        if planned:
            self.pool.plan_resets(planned)
        return self.pool.reset(env_ids), [self.pool.infos[i] for i in env_ids]

    def step(
        self, env_ids: list[int], planned: dict[str, float]
    ) -> tuple[Ended, list[dict[str, Any]]]:
        if planned:  # a step may reset, where a wrapper ends an episode
            self.pool.plan_resets(planned)
        return self.pool.step(env_ids, self._actions), [self.pool.infos[i] for i in env_ids]

    def restart(self, seeds: list[int], max_steps: int | None) -> None:
        _seed_globals(spawn_seed(seeds[0], Stream.TEST_GLOBAL))
        self.pool.restart(seeds, max_steps)

    def state_dict(self) -> tuple[list[Any], Any, dict[str, Any]]:
        torch = sys.modules.get("torch")
        own = {"torch": torch and torch.get_rng_state().numpy(), "code": self._modules.state_dict()}
        return self.pool.state_dict()["envs"], streams.python_and_numpy_states(), own

    def load_state_dict(
        self, envs: list[Any], states: Any, own: dict[str, Any] | None
    ) -> tuple[list[int], list[str]]:
        lost = self.pool.load_state_dict({"envs": envs})
        reasons = list(self.pool.inexact_reasons)
        if own is not None:
            reasons += self._modules.load_state_dict(own["code"])
            if own["torch"] is not None:
                torch = importlib.import_module("torch")
                torch.set_rng_state(torch.tensor(own["torch"]))
        if states is not None:
            streams.restore_python_and_numpy(*states)
        return lost, reasons


def _answer(server: EnvServer, name: str, arguments: tuple[Any, ...]) -> bytes:
    try:
        result = getattr(server, name)(*arguments)
        try:
            return pickle.dumps((None, result))
        except Exception:
            if name not in ("first_info", "reset", "step"):
                raise
            infos = [{k: v for k, v in info.items() if _travels(v)} for info in result[1]]
            return pickle.dumps((None, (result[0], infos)))
    except (UsageError, TrainingError) as error:
        return pickle.dumps((type(error), str(error)))
    except Exception:
        return pickle.dumps((TrainingError, traceback.format_exc().rstrip()))


def _travels(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(pickle.dumps(value))
    return False


def serve_envs(run: Parent) -> None:
    """Answer the run's requests until it ends, and then close the envs."""
    signals.leave_to_parent()
    run.exit_without_it(_GRACE)  # an env that hangs must not outlive the run
    server = EnvServer()
    with contextlib.suppress(ConnectionError):  # the run was killed
        for name, arguments in run.messages():
            run.connection.send_bytes(_answer(server, name, arguments))
    if hasattr(server, "pool"):
        server.pool.close()
