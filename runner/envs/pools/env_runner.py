"""One env, with the return and length of its episode, and what it takes to restore it."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sized
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from runner.attributes import has_own_state
from runner.core.errors import TrainingError
from runner.core.spaces.conformance import MisfitError, checker, choice_checker
from runner.core.spaces.records import as_value, env_action, pack
from runner.core.streams import Stream, spawn_seed
from runner.envs.commands import Command, CommandLog, repeat, settings
from runner.envs.episode import Episode, episode_of
from runner.envs.snapshot import Snapshots, is_partial
from runner.envs.statistics import observation_wrappers, statistics_of
from runner.envs.wrappers.contract import Contract, check_flag, name_of, own_observation
from runner.envs.wrappers.layers import Env, Meter, layers
from runner.envs.wrappers.rewards import NO_METRIC, ReduceReward


class ExhaustedError(Exception):
    """The env has no further episode."""


class EnvRunner:
    """Steps one env, checks what it returns, counts its episode, and can restore it.

    After a step that ends an episode, `episode` holds that Episode; otherwise it is None.
    """

    def __init__(
        self, make_env: Callable[[], Env], seed: int, shard: tuple[int, int], *, restore: bool
    ) -> None:
        self._make_env, self._shard, self._restore = make_env, shard, restore
        self._commands = CommandLog()
        self.planned: Mapping[str, float] = {}  # attributes to set before each reset
        self._seed = seed
        self._open()
        self.one_pass = False  # otherwise an env that runs out of episodes starts over
        self.episode: Episode | None = None
        self.max_steps: int | None = None
        self._started = False
        self._obs: Any = None
        self._info: dict[str, Any] = {}
        self._total, self._length = 0.0, 0
        self._reset_early = False
        self._was_probed = False  # by a reset from this seed that did not stand
        # The open episode: the state before its reset (None if that was seeded), and its actions.
        self._origin: dict[str, Any] | None = None
        self._actions: list[Any] = []
        self.inexact_reasons: list[str] = []  # what the last load could not restore

    def _open(self) -> None:
        try:
            env = self.env = self._make_env()
        except SystemExit as exit_:
            raise TrainingError(
                f"The env called sys.exit({exit_.code!r}) as it was made."
            ) from exit_
        if env.unwrapped._np_random is None:  # a command may draw before the first reset seeds it
            gym.Env.reset(env.unwrapped, seed=spawn_seed(self._seed, Stream.COMMANDS))
        self._check = checker(env.observation_space, env.action_space)
        self._check_choice = choice_checker(env.observation_space, env.action_space)
        self._exhausted = False
        self._meter = next((layer for layer in layers(env) if isinstance(layer, Meter)), None)
        self._direct = has_own_state(env.unwrapped)
        spec = env.unwrapped.spec
        repeatable = not (spec and spec.nondeterministic)
        self._replays = self._restore and repeatable and not self._direct
        self.snapshots = Snapshots(env, whole=self._direct, often=self._replays)
        self.sharded = callable(shard := getattr(env.unwrapped, "shard", None))
        if callable(shard):
            shard(*self._shard)

    def restart(self, seed: int) -> None:
        """Make the next reset a seeded one."""
        if self._exhausted:
            self.env.close()
            self._open()
            self._commands.begin_episode()
            repeat(self._commands.earlier, self.env)
        self._seed = seed
        self._started = self._reset_early = self._was_probed = False

    def send(self, command: Command) -> Any:
        """Carry out a command, and keep it for a resume to repeat."""
        if not command.only_reads(self.env):
            if self._reset_early and not (self._length or self.episode):
                self._drop_probe()  # `peek` must not put its reset first
            is_replayed = self._replays and self._started
            steps = len(self._actions) if is_replayed else None
            self._commands.add(command.for_log(self.env), steps)
        return command.apply(self.env)

    def peek(self) -> dict[str, Any]:
        """Reset, and return the info.

        That reset stands, unless the env may not wait for its step.
        """
        _, info = self.reset()
        self._reset_early = True
        if not (self._replays or self._direct):
            self._drop_probe()
        return info

    def _drop_probe(self) -> None:
        """Have the first reset made again. The env and its wrappers may remember the earlier."""
        self._started, self._reset_early, self._was_probed = False, False, True

    def reset(self) -> tuple[Any, dict[str, Any]]:
        try:
            if not self._reset_early:
                self._reset()
        except ExhaustedError:
            if self.one_pass:
                raise
            if not self._started:
                raise TrainingError("The env has run out of episodes before its first.") from None
            self.restart(spawn_seed(self._seed, Stream.ENVS))
            return self.reset()
        self._reset_early = False
        return self._obs, self._info

    def _reset(self) -> bool:
        """False if a wrapper kept the reset from the env, as after the loss of a life."""
        told = []
        for command in settings(self.planned) if self.planned else ():
            told.append(command.for_log(self.env))
            command.apply(self.env)
        origin = self.snapshots.take() if self._replays and self._started else None
        length = self._meter.length if self._meter else 0
        try:
            outcome = self.env.reset(seed=None if self._started else self._seed)
            if not (isinstance(outcome, tuple) and isinstance(outcome[-1], Mapping)):
                raise MisfitError("reset must return an observation and an info dict")
            self._obs, self._info = outcome
            self._check(self._obs)
            if self._check_choice:
                self._check_choice(self._obs)
        except StopIteration:
            self._exhausted = True
            raise ExhaustedError from None
        except (MisfitError, SystemExit) as error:
            raise self._fault("at a reset", error) from error
        if self._started and self._meter and not self.episode and self._meter.length >= length > 0:
            if self.planned and self._replays:
                self._commands.in_steps[len(self._actions)] = dict(self.planned)
            return False
        if told or self._commands.in_episode:
            self._commands.begin_episode(told)
        self._started, self._origin, self._actions = True, origin, []
        self._total, self._length = 0.0, 0
        return True

    def _fault(self, when: str, error: MisfitError | SystemExit) -> TrainingError:
        what = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else error
        return TrainingError(f"{name_of(self.env)} (env {self._shard[0]}), {when}: {what}.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._replays:
            self._actions.append(action if type(action) is int else action.copy())
        if type(action) is np.void:  # a record, for a Dict or a Tuple
            action = env_action(self.env.action_space, action)
        raw_reward = None
        try:
            obs, raw_reward, terminated, truncated, info = self.env.step(action)
            reward = float(raw_reward)
            self._check(obs)
            info = {} if info is None else info
            if terminated is not False or truncated is not False:
                check_flag("terminated", terminated)
                check_flag("truncated", truncated)
            if self._check_choice and not (terminated or truncated):
                self._check_choice(obs)
        except (MisfitError, SystemExit) as error:
            raise self._fault(f"at step {self._length + 1:,} of an episode", error) from error
        except TypeError as error:
            # A wrapper may be the first to meet a vector.
            stack = list(layers(self.env))
            vectors = any(isinstance(each, Contract) and each.gives_vectors for each in stack)
            unreduced = ReduceReward not in map(type, stack)
            if not isinstance(raw_reward, Sized) and not (vectors and unreduced):
                raise
            raise TrainingError(f"The env's step failed: {error}. {NO_METRIC}") from error
        self._obs = obs
        self._total += reward
        self._length += 1
        self.episode = None
        if terminated or truncated:
            if self._meter is None:
                self.episode = episode_of(self._total, self._length, info)
            else:
                obs = copy.deepcopy(obs)  # the env may reuse its memory in the reset
                self._close_metered(self._meter, info)
        elif self._length == self.max_steps:
            truncated, self.episode = True, episode_of(self._total, self._length, info, cut=True)
        return obs, reward, terminated, truncated, info

    def _close_metered(self, meter: Meter, info: dict[str, Any]) -> None:
        episode = episode_of(meter.total, meter.length, info)
        # Where a wrapper ended it, only the reset shows whether the env's episode goes on.
        self._reset_early = not meter.done
        try:
            if meter.done or self._reset():
                self.episode = episode
        except ExhaustedError:
            self.episode, self._reset_early = episode, False

    def state_dict(self) -> dict[str, Any]:
        commands = self._commands.state_dict()
        state: dict[str, Any] = {
            "seed": self._seed,
            "commands": commands,
            "was_probed": self._was_probed,
            "statistics": statistics_of(self.env),
            "observation_wrappers": observation_wrappers(self.env),
        }
        if not self._started and (commands or self._was_probed):  # it is not as it was made
            state["attributes"] = self.snapshots.attributes()
        if not self._started or (self._exhausted and self.one_pass):
            return state | {"started": False}
        return state | {
            "started": True,
            "snapshot": self._origin if self._replays else self.snapshots.take(),
            "large": self.snapshots.take_large(),
            "own_obs": own_observation(self.env) if is_partial(self._origin) else None,
            "attributes": self.snapshots.attributes(),
            "between_tests": self.one_pass,
            "replays": self._replays,
            "actions": np.array(self._actions),
            "obs": pack(self.env.observation_space, self._obs),
            "total": self._total,
            "length": self._length,
            "episode": self.episode and tuple(self.episode),
            "reset_early": self._reset_early,
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Return whether the env could be restored. If not, it starts anew from a new seed."""
        self.restart(state["seed"])
        commands, planned = CommandLog(), self.planned
        self.inexact_reasons = commands.load_state_dict(state.get("commands"))
        self.planned = {}  # the log has what was planned at the time
        is_restored = self._restore_env(state, commands)
        self._commands, self.planned = commands, planned
        return is_restored

    def _restore_env(self, state: dict[str, Any], commands: CommandLog) -> bool:
        if not state["started"]:
            self._repeat_before_first_reset(state, commands)
            if "attributes" in state:
                self.inexact_reasons += self.snapshots.restore_attributes(state["attributes"])
            return True
        if self._direct or state.get("between_tests"):
            self._reset()
            repeat(commands.earlier, self.env)
            self.snapshots.restore(state["snapshot"])
            self._obs = as_value(self.env.observation_space, state["obs"])
            self._total, self._length = state["total"], state["length"]
        elif not (self._replays and state["replays"] and self._can_replay(state, commands)):
            commands.begin_episode()
            self._restore_settings(state, commands)
            if not state["replays"]:
                self.snapshots.restore(state["snapshot"])  # wrappers keep their statistics
            elif is_partial(state["snapshot"]):
                self.snapshots.restore_large(state["large"])
                self.snapshots.restore_attributes(state["attributes"])
            self.restart(spawn_seed(state["seed"], Stream.ENVS))
            return False
        if "attributes" in state:
            self._obs = copy.deepcopy(self._obs)  # the env may share its memory
            self.snapshots.restore_large(state.get("large", {}))
            self.inexact_reasons += self.snapshots.restore_attributes(state["attributes"])
        self.episode = state["episode"] and Episode(*state["episode"])
        self._reset_early = state["reset_early"]
        return True

    def _repeat_before_first_reset(self, state: dict[str, Any], commands: CommandLog) -> None:
        if state.get("was_probed"):
            self._reset()
            self._drop_probe()
        repeat(commands.earlier, self.env)

    def _restore_settings(self, state: dict[str, Any], commands: CommandLog) -> None:
        """Leave an env that starts anew as its commands had set it up."""
        if self._started and any(Command(*each).kwargs is not None for each in commands.earlier):
            self.env.close()  # the failed replay has made those calls already
            self._open()
        repeat(commands.earlier, self.env)
        if commands.has_gaps:
            self.snapshots.restore_attributes(state["attributes"])

    def _can_replay(self, state: dict[str, Any], commands: CommandLog) -> bool:
        """Replay the open episode, and return whether it came to the same point."""
        if not is_partial(state["snapshot"]):
            is_whole = self._replay(state, commands)
            return is_whole and self._observes(state) and self._total == state["total"]
        # A wrapper's large table is not yet as it was, so only the env beneath it must agree.
        try:
            if not self._replay(state, commands):
                return False
        except Exception:  # the wrapper's own, as it misses an entry
            return False
        own = state["own_obs"]
        if not (own_observation(self.env) == own if own else self._observes(state)):
            return False
        self._obs, self._total = as_value(self.env.observation_space, state["obs"]), state["total"]
        return True

    def _observes(self, state: dict[str, Any]) -> bool:
        return np.array_equal(pack(self.env.observation_space, self._obs), state["obs"])

    def _replay(self, state: dict[str, Any], commands: CommandLog) -> bool:
        try:
            if state["snapshot"] is None:
                self._repeat_before_first_reset(state, commands)
            self._reset()  # seeded, for whatever the env builds from its seed once
            if state["snapshot"] is not None:
                repeat(commands.earlier, self.env)
                self.snapshots.restore(state["snapshot"])
                self.episode = Episode(0, 0)
                self._reset()
        except ExhaustedError:
            return False
        actions, due = state["actions"], defaultdict(list)
        for steps, entry in commands.in_episode:
            due[steps].append(entry)
        self.episode = None
        for action in actions.tolist() if isinstance(self.env.action_space, Discrete) else actions:
            if self.episode:
                return False
            repeat(due.get(len(self._actions), ()), self.env)
            self.planned = commands.in_steps.get(len(self._actions) + 1, {})
            self.step(action)
        repeat(due.get(len(actions), ()), self.env)
        return bool(self._length == state["length"])
