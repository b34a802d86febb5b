"""What a run tells an env beside its actions, and the record by which a resume tells it again."""

import contextlib
import copy
import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from runner.attributes import Attributes
from runner.core import generators
from runner.core.errors import UsageError, suggest
from runner.envs.own.stored import StoredEnv
from runner.envs.wrappers.contract import name_of
from runner.envs.wrappers.layers import Env, game_layers, layers

MOST_CALLS = 256  # of one method, from before the open episode


class Command(NamedTuple):
    """Sets an attribute to `args[0]` if `kwargs` is None, and otherwise calls a method."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None = None
    generator: Any = None  # in a log: the state of the env's, so that a repeat draws the same

    def for_log(self, env: Env) -> "Command":
        """Return it as a log keeps it, before it is carried out."""
        return self._replace(generator=generators.state_of(env.unwrapped.np_random))

    def holder(self, env: Env) -> Env:
        """Return the outermost layer that has the name."""
        inner = game_layers(env)
        for layer in inner:  # PettingZoo's wrappers answer for the attributes beneath them
            if self.name in vars(layer) or hasattr(type(layer), self.name):
                return layer  # type: ignore[no-any-return]
        for layer in () if inner else layers(env):
            if hasattr(layer, self.name):
                return layer
        base = inner[-1] if inner else env.unwrapped
        own = [name for name in {*vars(base), *vars(type(base))} if not name.startswith("_")]
        raise UsageError(f"{name_of(env)} has no attribute {self.name}. {suggest(self.name, own)}")

    def only_reads(self, env: Env) -> bool:
        """Return whether it asks for the value of an attribute."""
        bare = not self.args and not self.kwargs
        return bare and not callable(getattr(self.holder(env), self.name))

    def apply(self, env: Env) -> Any:
        """Carry it out, with arguments that no other env shares, and return the answer."""
        holder, (args, kwargs) = self.holder(env), copy.deepcopy((self.args, self.kwargs))
        maker = getattr(getattr(env.unwrapped, "spec", None), "entry_point", None)
        if isinstance(maker, StoredEnv):  # a cell's Enum is not the one that the copy compares with
            args, kwargs = maker.translate((args, kwargs))
        if kwargs is not None:
            found = getattr(holder, self.name)
            return found if self.only_reads(env) else found(*args, **kwargs)
        if inspect.ismethod(getattr(holder, self.name)) and not callable(args[0]):
            raise UsageError(f"{name_of(env)}'s {self.name} is a method, and takes no value.")
        try:
            return setattr(holder, self.name, args[0])
        except AttributeError as error:
            raise UsageError(f"{name_of(env)} does not let {self.name} be set: {error}") from error


def settings(values: Mapping[str, Any]) -> list[Command]:
    """Return the commands that set these attributes."""
    return [Command(name, (value,)) for name, value in values.items()]


class CommandLog:
    """The commands that an env has been given.

    Of those before the open episode, it keeps each attribute's last value and each method's
    newest calls. They are plain tuples, so that a checkpoint does not name a class of ours.
    """

    def __init__(self) -> None:
        self.earlier: list[tuple[Any, ...]] = []
        self.in_episode: list[tuple[int, tuple[Any, ...]]] = []  # each after so many steps
        self.in_steps: dict[int, dict[str, float]] = {}  # set for a reset that a wrapper held back
        self.has_gaps = False
        self._saved = Attributes({"run.envs": self}, counts=lambda name: name != "_saved")

    def add(self, command: Command, steps: int | None) -> None:
        """Note a command, after this many steps of an episode that will be replayed, if any."""
        entry = copy.deepcopy(tuple(command))
        if steps is not None:
            self.in_episode.append((steps, entry))
            return
        self.earlier.append(entry)
        if len(self.earlier) % MOST_CALLS == 0:
            self._thin_out()

    def begin_episode(self, planned: Iterable[Command] = ()) -> None:
        """Note a reset, and the commands that were carried out for it."""
        entries = [entry for _, entry in self.in_episode]
        self.in_episode, self.in_steps = [], {}
        for command in [*(Command(*entry) for entry in entries), *planned]:
            self.add(command, None)

    def _thin_out(self) -> None:
        seen, kept = Counter[tuple[str, bool]](), []
        for entry in reversed(self.earlier):
            seen[key := (entry[0], is_call := entry[2] is not None)] += 1
            if seen[key] <= (MOST_CALLS if is_call else 1):
                kept.append(entry)
            else:
                self.has_gaps |= is_call
        self.earlier = kept[::-1]

    def state_dict(self) -> dict[str, Any] | None:
        self._thin_out()
        return self._saved.state_dict() if self.earlier or self.in_episode else None

    def load_state_dict(self, state: dict[str, Any] | None) -> list[str]:
        """Return, in words, what could not be restored."""
        return self._saved.load_state_dict(state) if state else []


def repeat(entries: Iterable[tuple[Any, ...]], env: Env) -> None:
    """Give an env the commands of a log again."""
    for command in map(Command._make, entries):
        generators.set_state(env.unwrapped.np_random, command.generator)
        # Out of its moment a call may fail, as a mean over no steps would. A check follows.
        with contextlib.suppress(Exception):
            command.apply(env)
