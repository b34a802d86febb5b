"""Getting an id into Gymnasium's registry: from a module, a known package or an entry point."""

import contextlib
import importlib
import importlib.metadata
import logging
import warnings

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from runner.core.env_packages import Package, game_package_of, module_of, package_of
from runner.core.errors import UsageError, describe_error, import_extra
from runner.envs.games.making import registered_game

log = logging.getLogger(__name__)

_GROUPS = ("gymnasium.envs", "gymnasium.envs.__root__")  # highway-env uses the second
_loaded: set[str] = set()  # entry points


def register(env_id: str, known: EnvSpec | None = None) -> str:
    """Import whatever registers the id, and return it without its `module:`.

    `known` is how another process has it registered.
    """
    module, _, name = env_id.rpartition(":")
    package = package_of(name)
    if package and package.holds(module):
        _import_package(package, env_id)
    if module:
        _import_games(env_id)
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(
                f"env={env_id}: {module} cannot be imported ({error}). "
                "Run the command in the folder that holds it, or install it."
            ) from error
    # A script's own env may have an id that looks like one of the package's.
    is_own = package and known and not package.holds(module_of(known.entry_point))
    if package and not is_own and not _is_registered(name):
        _import_package(package, env_id)
    if known is not None:
        gym.registry.setdefault(name, known)
    if not (_is_registered(name) or registered_game(name)):
        _load_entry_points(name)
    if not _is_registered(name):  # last, since a Gymnasium env may have such a namespace too
        _import_games(env_id)
    return name


def _import_games(env_id: str) -> None:
    if package := game_package_of(env_id):
        import_extra(package, "pettingzoo", f"env={env_id}")


def _is_registered(name: str) -> bool:
    """An id without a version stands for the newest."""
    return name in gym.registry or any(each.rpartition("-v")[0] == name for each in gym.registry)


def _import_package(package: Package, env_id: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # dm_control looks for a screen
        for module in package.modules:
            import_extra(module, package.extra, f"env={env_id}")


def _load_entry_points(name: str) -> None:
    """Register the envs that packages announce, as Gymnasium did by itself before 1.0."""
    namespace = name.rpartition("/")[0]
    plugins = [each for group in _GROUPS for each in importlib.metadata.entry_points(group=group)]
    for plugin in sorted(plugins, key=lambda each: each.name != namespace):
        if plugin.value in _loaded or _is_registered(name):
            continue
        _loaded.add(plugin.value)
        is_named = plugin.name == namespace  # its ids may leave their namespace out
        try:
            with registration.namespace(namespace) if is_named else contextlib.nullcontext():
                if callable(register_envs := plugin.load()):
                    register_envs()
        except Exception as error:  # a package of any kind, which may not be the one that is sought
            _loaded.discard(plugin.value)
            log.warning(f"The envs of {plugin.module} cannot be loaded: {describe_error(error)}")
        finally:
            registration.current_namespace = None  # which an error would leave set
