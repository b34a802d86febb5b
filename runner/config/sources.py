"""Where Hydra finds configs: the user's ./conf, the package's, and any Gymnasium id."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

from runner.config.families import family_of, family_of_any, late_family
from runner.config.yaml_files import SUFFIXES, read_text
from runner.core.env_packages import game_package_of
from runner.core.errors import UsageError

HYDRA_VERSION = "1.3"
PRIMARY = "config"
UNSET = "none"  # the option of `env` and `policy` until the user gives one
LITERAL = "literal"  # the resolver for a Python value that an override cannot spell
_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package, and a checkout beside it.
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_WHOLE_CONFIG_GROUPS = ("experiment", "preset")
_LIST_GROUPS = ("wrapper", "reward", "tracker", "callbacks")


def folders() -> list[Path]:
    """Return the config folders. The user's is first, so that their files replace ours."""
    own = Path.cwd() / "conf"
    return [own, BUILT_IN] if own.is_dir() and not own.samefile(BUILT_IN) else [BUILT_IN]


def without_suffix(name: str) -> str:
    """Return a config's name without .yaml or .yml."""
    return next((name.removesuffix(each) for each in SUFFIXES if name.endswith(each)), name)


def files(group: str = "") -> dict[str, Path]:
    """Return the file that Hydra reads for each name in a group."""
    return {
        without_suffix(file.relative_to(root).as_posix()): file
        for root in reversed([folder / group for folder in folders()])
        for suffix in reversed(SUFFIXES)
        for file in root.rglob(f"*{suffix}")
    }


def options(group: str) -> list[str]:
    """Return the names of a group's config files."""
    return sorted(name for name in files(group) if not name.startswith("family/"))


def preset_for(choice: str) -> str | None:
    """Return the preset that serves POLICY/ENV: its own, or else that of the env's family."""
    policy, _, env_id = choice.partition("/")
    names = [choice, f"{policy}/{family_of_any(env_id)}"]
    if game_package_of(env_id):  # PettingZoo takes both NAME-v3 and NAME_v3
        names.insert(1, f"{policy}/{re.sub(r'_v(?=[0-9]+$)', '-v', env_id.rpartition(':')[2])}")
    known = options("preset")
    return next((name for name in names if name in known), None)


class FolderSource(ConfigSource):
    """Reads configs from a folder, and places their keys by the group that they are in.

    Hydra's own file source misses a `# @package` line behind a BOM, and then misplaces keys.
    """

    @staticmethod
    def scheme() -> str:
        return "runner"

    def _file(self, config_path: str) -> Path:
        group, _, name = without_suffix(config_path).partition("/")
        env_id = name.partition("/")[2]
        if group == "preset" and (family_of_any(env_id) or game_package_of(env_id)):
            name = preset_for(name) or name
        files = [Path(self.path, f"{group}/{name}".rstrip("/") + suffix) for suffix in SUFFIXES]
        return next(filter(os.path.isfile, files), files[0])

    def load_config(self, config_path: str) -> ConfigResult:
        text = read_text(file := self._file(config_path))
        try:
            config = OmegaConf.create(text)
            header = self._get_header_dict(text)
        except Exception as error:  # PyYAML's constructors raise whatever Python's own do
            raise UsageError(f"{file} cannot be read: {error}") from error
        if not isinstance(config, DictConfig):
            raise UsageError(f"{file} must hold keys with values, and not a list.")
        _check_defaults(config, file, text)
        group, _, name = without_suffix(config_path).partition("/")
        if group in _WHOLE_CONFIG_GROUPS or (group == "policy" and "policy" in config):
            header["package"] = header["package"] or "_global_"
            _refuse_choices_as_values(config, file)
        elif group in _LIST_GROUPS and "_target_" in config:
            header["package"] = header["package"] or f"{group}.{name.replace('/', '_')}"
        return ConfigResult(self.provider, self.full_path(), config, header)

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return os.path.isdir(Path(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        # The user's conf/config.yaml may belong to another Hydra program.
        foreign = self._file(config_path) == self._file(PRIMARY) and Path(self.path) != BUILT_IN
        return not foreign and os.path.isfile(self._file(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: Any = []
        for entry in Path(self.path, config_path).iterdir():
            path = f"{config_path}/{entry.name}".lstrip("/")
            self._list_add_result(names, path, entry.name, results_filter)
        return sorted(set(names))


def _check_defaults(config: DictConfig, file: Path, text: str) -> None:
    content: Any = OmegaConf.to_container(config)
    entries = content.get("defaults", [])
    if not isinstance(entries, list) or not all(map(_is_default, entries)):
        line = len(re.split(r"^ *defaults\b", text, maxsplit=1, flags=re.MULTILINE)[0].split("\n"))
        raise UsageError(
            f"{file}, line {line}: `defaults` must be a list, with one choice on each line:\n"
            "  defaults:\n    - override /policy: dqn"
        )


def _is_default(entry: Any) -> bool:
    if not isinstance(entry, dict) or len(entry) != 1:
        return isinstance(entry, str)
    [(group, choice)] = entry.items()
    names = choice if isinstance(choice, list) else [] if choice is None else [choice]
    is_group = re.fullmatch(r"((override|optional) )*\S+", str(group))
    return bool(is_group) and all(isinstance(name, str) for name in (group, *names))


def _refuse_choices_as_values(config: DictConfig, file: Path) -> None:
    content: Any = OmegaConf.to_container(config)
    for group in (
        "env",
        "policy",
        "collector",
        "buffer",
        "trainer",
        "wrapper",
        "reward",
        "tracker",
    ):
        value = content.get(group)
        names = isinstance(value, list) and (group == "tracker" or str in map(type, value))
        if isinstance(value, str) or names:
            raise UsageError(
                f"{file}: `{group}: {value}` chooses a config, so it goes in the defaults list:\n"
                f"  defaults:\n    - override /{group}: {value}"
            )


class EnvIdSource(ConfigSource):
    """Makes up `env/ID` for any id that has no file."""

    @staticmethod
    def scheme() -> str:
        return "gymnasium"

    def load_config(self, config_path: str) -> ConfigResult:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        config = OmegaConf.create({"id": name} if group == "env" and name != UNSET else {})
        if (family := family_of(name)) and not late_family(name):
            config.defaults = [f"/env/family/{family}", "_self_"]
        return ConfigResult(self.provider, self.full_path(), config, {"package": None})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("env", "experiment")

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("env/") or config_path == f"policy/{UNSET}"

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []


class SearchPath(SearchPathPlugin):
    """Adds our sources to Hydra's search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in folders():
            search_path.append("runner", f"{FolderSource.scheme()}://{folder}")
        search_path.append("runner", f"{EnvIdSource.scheme()}://ids")


def _as_folder_name(text: Any) -> str:
    return re.sub(r"[^\w.-]|^\.", "-", "data" if text is None else str(text))[:100]


def read_literal(encoded: str) -> Any:
    """Return the value of ${literal:ENCODED}: the one item of a percent-encoded YAML list."""
    return yaml.safe_load(unquote(encoded))[0]


def register() -> None:
    """Give Hydra our sources, and OmegaConf our resolvers."""
    for plugin in (FolderSource, EnvIdSource, SearchPath):
        Plugins.instance().register(plugin)
    OmegaConf.register_new_resolver("folder_name", _as_folder_name, replace=True)
    OmegaConf.register_new_resolver(LITERAL, read_literal, replace=True)
    OmegaConf.register_new_resolver(
        "unique", lambda: secrets.token_hex(3), replace=True, use_cache=True
    )


def make_importable(project: Path, *, first: bool = False) -> None:
    """Let the user's modules be found in their project's folder, if `first` before any other."""
    entry = str(project.absolute())
    if project.is_dir() and first:
        sys.path[:] = [entry, *(other for other in sys.path if other != entry)]
    elif project.is_dir() and entry not in sys.path:
        sys.path.append(entry)


@contextmanager
def hydra_set_aside() -> Iterator[None]:
    """Clear Hydra's state for the block. The caller may be a Hydra program, so it is put back."""
    theirs = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    version, job_name = VersionBase.instance().version_base, JobRuntime().get("name")
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = theirs
        VersionBase.instance().version_base = version
        JobRuntime().set("name", job_name)


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set Hydra up for the block, and leave the caller's as it was."""
    register()
    with hydra_set_aside(), hydra.initialize(None, "runner", version_base=HYDRA_VERSION):
        yield
