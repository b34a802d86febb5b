"""Finding an id in PettingZoo's registries, and making a Game of it."""

import contextlib
import re
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from runner.attributes import has_own_state
from runner.core.env_packages import game_package_of
from runner.core.errors import UsageError, suggest
from runner.envs.games.base import Game, SavesItself
from runner.envs.games.parallel import ParallelGame
from runner.envs.games.turn_based import TurnBasedGame
from runner.envs.wrappers.layers import Env, Wrapping

_FORMS = ("parallel", "aec")  # an env that has both is played in the first


class SavedTurnBasedGame(SavesItself, TurnBasedGame):
    """A turn-based game that is restored from its own state, and not by a replay."""


class SavedParallelGame(SavesItself, ParallelGame):
    """A parallel game that is restored from its own state, and not by a replay."""


class FoundGameError(Exception):
    """Carries a PettingZoo env out of `gymnasium.make`, which would refuse it."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env = env


def is_pettingzoo_env(env: Any) -> bool:
    """Return whether it is an env of either of PettingZoo's kinds."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


def registered_game(name: str) -> Any:
    """Return PettingZoo's EnvSpec for an id that Gymnasium lacks, or None."""
    return None if name in gym.registry else _spec_of(name)


def is_in_both_registries(name: str) -> bool:
    """Return whether a Gymnasium env hides a game that has the same id."""
    return name in gym.registry and _spec_of(name) is not None


def _spec_of(name: str) -> Any:
    zoo: Any = sys.modules.get("pettingzoo")
    for form in _FORMS if hasattr(zoo, "spec") else ():
        with contextlib.suppress(zoo.env_registry.exceptions.PettingZooRegistryError):
            return zoo.spec(form, name)
    return None


def refuse_unknown_game(env_id: str) -> None:
    """Refuse an id that was meant for PettingZoo's registries, and offer the nearest there."""
    zoo: Any = sys.modules.get("pettingzoo")
    module, _, name = env_id.rpartition(":")
    specs = [
        *getattr(zoo, "aec_registry", {}).values(),
        *getattr(zoo, "parallel_registry", {}).values(),
    ]
    nearest = suggest(name, [each.id for each in specs])
    if game_package_of(env_id) or (module and nearest.startswith("Did")):
        raise UsageError(f"env={env_id}: PettingZoo's registry has no {name}. {nearest}")
    if not module and re.search(r"_v\d+$", name):
        raise UsageError(
            f"env={env_id} is not registered. A game's id has its package and its family, as in "
            "pettingzoo:classic/tictactoe-v3 or mpe2:mpe/simple_spread-v4."
        )


def make_registered(spec: Any, env_id: str, kwargs: dict[str, Any]) -> Any:
    """Return the PettingZoo env of one of its specs."""
    try:
        env = spec.make(**kwargs)
    except ImportError as error:
        cure = f" Run: pip install 'pettingzoo[{spec.namespace}]'" * bool(game_package_of(env_id))
        raise UsageError(f"env={env_id} needs a missing package ({error}).{cure}") from error
    if not is_pettingzoo_env(env):
        raise UsageError(
            f"{env_id} returned a {type(env).__name__}, not an AECEnv or a ParallelEnv."
        )
    return env


def as_game(
    env: Any, env_id: str, wrappers: Sequence[Wrapping], max_steps: int | None, **options: bool
) -> Env:
    """Return a PettingZoo env inside these wrappers, as a Gymnasium env whose steps are turns."""
    for wrapper in wrappers:
        env = _wrap(env, wrapper)
    saves_itself = has_own_state(env.unwrapped)
    kind: type[Game] = SavedParallelGame if saves_itself else ParallelGame
    if isinstance(env, sys.modules["pettingzoo"].AECEnv):
        kind = SavedTurnBasedGame if saves_itself else TurnBasedGame
    game = kind(env, max_steps=max_steps, **options)
    game.spec = EnvSpec(env_id.rpartition(":")[2])
    # The game cuts itself short. This tells the pool that it does.
    return gym.wrappers.TimeLimit(game, max_steps) if max_steps else game


def _wrap(env: Any, wrapper: Wrapping) -> Any:
    rule = (
        f"wrapper.{wrapper.name} does not fit a game. Its wrappers take a PettingZoo env and "
        "return one, as those of pettingzoo.utils and SuperSuit do."
    )
    target = getattr(wrapper.wrap, "func", wrapper.wrap)
    if getattr(target, "__module__", "").startswith(("gymnasium.", "runner.")):
        raise UsageError(rule)
    try:
        wrapped = wrapper.wrap(env)
    except (TypeError, ValueError, AssertionError, AttributeError) as error:
        raise UsageError(f"{rule} It raised {error!r}.") from error
    if not is_pettingzoo_env(wrapped):
        raise UsageError(rule)
    return wrapped
