"""The program of a worker process: it holds a group of envs, and serves one order at a time."""

import contextlib
import importlib
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from multiprocessing.connection import Listener
from typing import Any

import numpy as np

from runner.attributes.modules import UserModules, is_own
from runner.envs.pool import Ended, Group
from runner.errors import TrainingError, UsageError
from runner.ownership import users_classes
from runner.spaces import Array, Space
from runner.spaces.records import row_type
from runner.streams import (
    Stream,
    python_and_numpy_states,
    restore_python_and_numpy,
    seed_python_and_numpy,
    spawn_seed,
)

_GRACE = 3.0  # seconds to close the envs, once the run is gone


def _shared_type(observation_space: Space, action_space: Space, count: int) -> np.dtype[Any]:
    actions = np.dtype((action_space.dtype or np.int64, action_space.shape or ()))
    rows = row_type(observation_space, action_space)
    return np.dtype([("rows", rows, (count,)), ("actions", actions, (count,))], align=True)


def share(
    path: str, observation_space: Space, action_space: Space, count: int
) -> tuple[Array, Array]:
    """The rows and the actions of `count` envs, in a file that each process maps."""
    layout = _shared_type(observation_space, action_space, count)
    with open(path, "r+b") as file:
        if not os.path.getsize(path):
            file.write(bytes(layout.itemsize))  # a sparse file would fail later, and with SIGBUS
            file.flush()
        whole = np.frombuffer(mmap.mmap(file.fileno(), layout.itemsize), layout)
    return whole["rows"][0], whole["actions"][0]


def _seed_globals(seed: int) -> None:
    seed_python_and_numpy(seed)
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


class Server:
    """Each method is an order. Envs go by their number in the group."""

    def make(self, pickled: bytes, seed: int, restore: bool, env_ids: range, total: int) -> Any:
        self._env_ids, self._total = env_ids, total
        _seed_globals(spawn_seed(seed, Stream.GLOBAL, 1 + env_ids.start))
        group = self.group = Group(pickle.loads(pickled), seed, restore, env_ids, total)
        _seed_globals(spawn_seed(seed, Stream.GLOBAL, 1 + env_ids.start))  # torch may be new
        layers = group.local_layers()
        roots = {kind.__module__ for layer in layers.values() for kind in users_classes(layer)}
        self._modules = UserModules(roots | set(filter(is_own, list(sys.modules))), layers)
        return group.observation_space, group.action_space, group.time_limits, group.sharded

    def attach(self, path: str) -> None:
        group, own = self.group, slice(self._env_ids.start, self._env_ids.stop)
        rows, actions = share(path, group.observation_space, group.action_space, self._total)
        group.report_in(rows[own])
        self._actions = actions[own]

    def first_info(self) -> tuple[None, list[dict[str, Any]]]:
        return None, [self.group.first_info()]

    def reset(self, env_ids: list[int]) -> tuple[list[int], list[dict[str, Any]]]:
        return self.group.reset(env_ids), [self.group.infos[i] for i in env_ids]

    def step(self, env_ids: list[int]) -> tuple[Ended, list[dict[str, Any]]]:
        return self.group.step(env_ids, self._actions), [self.group.infos[i] for i in env_ids]

    def restart(self, seeds: list[int], max_steps: int | None) -> None:
        _seed_globals(spawn_seed(seeds[0], Stream.TEST_GLOBAL))
        self.group.restart(seeds, max_steps)

    def state_dict(self) -> tuple[list[Any], Any, dict[str, Any]]:
        torch = sys.modules.get("torch")
        own = {"torch": torch and torch.get_rng_state().numpy(), "code": self._modules.state_dict()}
        return self.group.state_dict()["envs"], python_and_numpy_states(), own

    def load_state_dict(
        self, envs: list[Any], streams: Any, own: dict[str, Any] | None
    ) -> tuple[list[int], list[str]]:
        lost = self.group.load_state_dict({"envs": envs})
        reasons = list(self.group.inexact_reasons)
        if own is not None:
            reasons += self._modules.load_state_dict(own["code"])
            if own["torch"] is not None:
                torch = importlib.import_module("torch")
                torch.set_rng_state(torch.tensor(own["torch"]))
        if streams is not None:
            restore_python_and_numpy(*streams)
        return lost, reasons


def _answer(server: Server, name: str, arguments: tuple[Any, ...]) -> bytes:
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


def _follow_the_run(lifeline: int) -> None:
    """The pipe closes however the run ends. An env that hangs must not outlive it."""
    os.read(lifeline, 1)
    time.sleep(_GRACE)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)  # this worker's own group, with its envs' children
    os._exit(1)


def main(key: bytes) -> None:
    # A scheduler signals every process of a job, and the run needs its envs to save itself.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    lifeline, announcement = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an env prints
    threading.Thread(target=_follow_the_run, args=(lifeline,), daemon=True).start()
    server = Server()
    with contextlib.suppress(EOFError, ConnectionError):  # the run has ended, or was killed
        with Listener(authkey=key) as listener:
            os.write(announcement, b"\n" + os.fsencode(str(listener.address)))
            os.close(announcement)
            connection = listener.accept()
        while True:
            connection.send_bytes(_answer(server, *pickle.loads(connection.recv_bytes())))
    if hasattr(server, "group"):
        server.group.close()
