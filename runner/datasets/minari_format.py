"""Minari's datasets, read and written through Minari. Nothing is ever downloaded."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import registry
from gymnasium.envs.registration import EnvSpec

from runner.core.errors import UsageError, import_extra
from runner.core.files import PARTIAL_SUFFIX
from runner.core.memory import check_fits
from runner.core.spaces import Array, Space, leaves
from runner.core.spaces.records import as_value, row_type
from runner.datasets import columns, matching
from runner.datasets.array_files import Hdf5File
from runner.datasets.columns import Column, Field, check_shapes, common_length, fill
from runner.datasets.dataset import Dataset
from runner.datasets.limits import DataError, check_described, check_packing
from runner.datasets.matching import Spaces
from runner.datasets.opening import opened
from runner.datasets.own_format import check_storable, checked_env

_METADATA = "metadata.json"
_ENV_KEY = "runner_env"  # a config's own sections, which say more than an env spec can
_NAMES = {"obs": "observations", "action": "actions", "next_obs": "observations"}


def _minari(part: str = "") -> Any:
    return import_extra(f"minari{part}", "minari", "A Minari dataset")


def is_id(name: str) -> bool:
    """Return whether the name has the form of a Minari id."""
    return bool(re.fullmatch(r"([-\w]{2,}/)*[-\w]+-v\d+", name))


def _home(dataset_id: str) -> Path:
    return Path(_minari(".storage").get_dataset_path(dataset_id)).absolute()


def find(dataset_id: str) -> Path:
    """Return the folder of a local Minari dataset."""
    if not (home := _home(dataset_id)).exists():
        raise UsageError(
            f"There is no file {dataset_id}, and no Minari dataset at {home}. If it is one of "
            f"Minari's, run: minari download {dataset_id}"
        )
    return home


def folder_at(path: Path) -> Path | None:
    """Return the folder with Minari's metadata, given that, the one above it, or the file in it."""
    if not path.is_dir():
        inside = path.name == "main_data.hdf5" and (path.parent / _METADATA).is_file()
        return path.parent if inside else None
    for folder in (path / "data", path):
        if (folder / _METADATA).is_file():
            return folder
    raise DataError(f"it is a folder, and not a Minari dataset: it has no data/{_METADATA}.")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # the storage format's own extra
        raise DataError(str(error)) from error
    except (*columns.DAMAGE, LookupError, TypeError, AssertionError, AttributeError) as error:
        raise DataError(
            f"Minari cannot read {what}: {str(error)[:200] or 'it is damaged'}"
        ) from error


def _metadata(folder: Path) -> dict[str, Any]:
    with _reading(_METADATA):
        return dict(json.loads((folder / _METADATA).read_bytes()))


def env_of(folder: Path) -> dict[str, Any] | None:
    """Return the `env` and `wrapper` sections that make a dataset's env, if it names one."""
    about = _metadata(folder)
    text = about.get("eval_env_spec") or about.get("env_spec")
    if about.get(_ENV_KEY) or not text:
        return checked_env(about.get(_ENV_KEY))
    with _reading("the env spec"):
        spec = json.loads(text)
        module = (spec.get("entry_point") or "").partition(":")[0].partition(".")[0]
        known = spec["id"] in registry or spec["id"].startswith("ALE/") or not module
        kwargs = {k: v for k, v in (spec.get("kwargs") or {}).items() if k != "render_mode"}
        wrappers = {
            f"{number}_{wrapper['name']}": {
                "_target_": re.sub(
                    r"^(gymnasium\.wrappers)\.\w+:", r"\1:", wrapper["entry_point"]
                ).replace(":", "."),
                **(wrapper["kwargs"] or {}),
            }
            for number, wrapper in enumerate(spec.get("additional_wrappers") or ())
        }
        env = {
            "id": spec["id"] if known else f"{module}:{spec['id']}",
            "kwargs": kwargs,
            "max_episode_steps": spec.get("max_episode_steps"),
            "action_mask": False,  # one in the env's info is not among the observations
        }
    return {"env": env, "wrapper": wrappers}


def read(folder: Path, wanted: Spaces | None) -> Dataset:
    """Read a Minari dataset, and check it against the `wanted` spaces if there are any."""
    minari, about = _minari(), _metadata(folder)
    for key in ("observation_space", "action_space"):
        if key not in about:  # Minari would find it by running the code that the env spec names
            raise DataError(f"{_METADATA} has no field {key}.")
        with _reading(key):
            check_described(key, json.loads(about[key]))
    with _reading("it"):
        _check_sizes(folder, about)
        source = minari.MinariDataset(folder)
    spaces = source.observation_space, source.action_space
    check_storable(spaces)
    record = row_type(*spaces)
    if wanted:
        matching.check_declared(spaces, wanted)
        spaces = wanted
    what = f"{folder.parent}, with {source.total_steps:,} rows of observations,"
    check_fits(source.total_steps * record.itemsize, what, "Use a smaller dataset.")
    rows, done = np.zeros(source.total_steps, record), 0
    # Minari's iterator has no close(), and an error's traceback would keep its file open.
    with closing(episode for episode in source.iterate_episodes()) as episodes:
        for number in range(source.total_episodes):
            with _reading(f"episode_{number}"):
                fields = _fields(next(episodes), spaces, f"episode_{number}")
            length = common_length(fields)
            check_shapes(fields, record)
            part, done = rows[done : done + length], done + length
            if len(part) == length:
                fill(part, fields, [slice(0, length)])
                part["truncated"][-1:] |= ~part["terminated"][-1:]
    if done != len(rows):
        raise DataError(f"its episodes have {done:,} steps, and total_steps says {len(rows):,}.")
    if not done:
        raise DataError("it has no transitions.")
    matching.check_choices(rows, spaces, _NAMES, "")
    if wanted:
        matching.fit_actions(rows, spaces[1], "actions", str(folder.parent), trusted=True)
    else:
        matching.note_stray_actions(rows, spaces[1], "actions", str(folder.parent), np.inf)
    return Dataset(*spaces, rows, name=str(folder.parent), env=env_of(folder))


def _check_sizes(folder: Path, about: dict[str, Any]) -> None:
    """Minari reads each array whole, and follows links to other files."""
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    for key in ("total_episodes", "total_steps"):
        if not isinstance(about[key], int) or about[key] < 0:
            raise DataError(f"{key} in {_METADATA} is not a count.")
        check_packing(8 * about[key], size, f"its {key}")
    if about["data_format"] == "hdf5":
        with opened(folder / "main_data.hdf5") as source:
            if not isinstance(source, Hdf5File):
                raise DataError("main_data.hdf5 is not an HDF5 file.")
            nbytes = sum(source.array(name).nbytes for name in source.names)
        check_packing(nbytes, size, "its episodes")


def _fields(episode: Any, spaces: Spaces, where: str) -> dict[str, Field]:
    def field(name: str, space: Space, rows: slice = slice(None)) -> Field:
        found = {}
        for path, _ in leaves(space):
            values = getattr(episode, name)
            for key in path:
                values = values[int(key) if isinstance(values, tuple) else key]
            found["/".join(path)] = Column.of("/".join((where, name, *path)), values[rows])
        return found

    plain = {"reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
    fields = {k: {"": Column.of(f"{where}/{n}", getattr(episode, n))} for k, n in plain.items()}
    seen = common_length({"obs": field("observations", spaces[0])})
    if seen != (steps := len(episode.rewards)) + 1:
        raise DataError(f"{where}/observations has {seen} rows, for {steps} steps and a reset.")
    return fields | {
        "obs": field("observations", spaces[0], slice(-1)),
        "action": field("actions", spaces[1]),
        "next_obs": field("observations", spaces[0], slice(1, None)),
    }


def check_new(dataset_id: str) -> Path:
    """Return where a new dataset would be written. Refuse an id that is taken or malformed."""
    if not is_id(dataset_id):
        raise UsageError(f"{dataset_id} is not a Minari id, such as pendulum/expert-v0.")
    if (home := _home(dataset_id)).exists():
        raise UsageError(f"{home} exists. Remove it, or choose another id.")
    return home


def write(data: Dataset, dataset_id: str, spec: EnvSpec | None, algorithm: str) -> Path:
    """Write a Minari dataset, and return its folder."""
    minari, home = _minari(), check_new(dataset_id)
    namespaces, namespace = _minari(".namespace"), dataset_id.rpartition("/")[0]
    if namespace and namespace not in namespaces.list_local_namespaces():
        namespaces.create_namespace(namespace)
    partial = home.with_name(f".{home.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.mkdir(parents=True)
        # Minari's default for images is JPEG, which would change the observations.
        storage = _minari(".dataset.minari_storage").MinariStorage.new(
            partial / "data", data.observation_space, data.action_space, spec, jpeg_encoding=False
        )
        about = {"dataset_id": dataset_id, "algorithm_name": algorithm, _ENV_KEY: data.env}
        storage.update_metadata(about | {"minari_version": minari.__version__})
        episodes = np.split(data.rows, np.flatnonzero(data.ends())[:-1] + 1)
        storage.update_episodes(_episode(rows, data) for rows in episodes)
        partial.rename(home)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return home


def _whole_column(leaf: Space, records: Array) -> Array:
    return records.astype(leaf.dtype)


def _episode(rows: Array, data: Dataset) -> Any:
    observations = np.concatenate([rows["obs"][:1], rows["next_obs"]])
    return _minari(".data_collector").EpisodeBuffer(
        observations=as_value(data.observation_space, observations, _whole_column),
        actions=as_value(data.action_space, rows["action"], _whole_column),
        rewards=rows["reward"].astype(np.float64),
        terminations=rows["terminated"],
        truncations=rows["truncated"],
        infos={},
    )
