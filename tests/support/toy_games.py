"""PettingZoo envs that do all that the API allows, at random, and a log of what they are given."""

import os
import signal
from pathlib import Path

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

ACTIONS = 4
logs = []  # for each Logged env that was made: its games, as (number, seed, actions)


class Unruly:
    """Agents join late, and leave early by either flag. Any of them may be paid at any step.

    With `odd`, the last agent has other spaces. `mask` is where the mask lies, if there is one.
    """

    def __init__(self, agents=3, odd=False, mask=None, continuous=False, render_mode=None):
        self.metadata, self.render_mode = {}, render_mode
        self.possible_agents = [f"toy_{n}" for n in range(agents)]
        self._odd, self._mask, self._continuous = odd and f"toy_{agents - 1}", mask, continuous
        self.state_space, self.level = spaces.Box(-np.inf, np.inf, (2,)), 0.0

    def observation_space(self, agent):
        own = spaces.Box(-np.inf, np.inf, (4 + (agent == self._odd),))
        parts = {"seen": own, "action_mask": spaces.MultiBinary(ACTIONS)}
        return spaces.Dict(parts) if self._mask == "obs" else own

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,)) if self._continuous else spaces.Discrete(ACTIONS)

    def _start(self, seed):
        self._rng, self._time, self._sum = np.random.default_rng(seed), 0, 0.0
        there = self._rng.integers(1, len(self.possible_agents) + 1)
        self.agents, self._late = self.possible_agents[:there], self.possible_agents[there:]

    def _flags(self, agent):
        flags = np.arange(ACTIONS) != (self._time + len(self._late)) % ACTIONS
        return flags.astype(np.int8)

    def observe(self, agent):
        numbers = [self.possible_agents.index(agent), self._time, self._sum, self.level, 7]
        seen = np.array(numbers[: 4 + (agent == self._odd)], np.float32)
        return {"seen": seen, "action_mask": self._flags(agent)} if self._mask == "obs" else seen

    def _info(self, agent):
        return {"time": self._time} | (
            {"action_mask": self._flags(agent)} if self._mask == "info" else {}
        )

    def state(self):
        return np.array([self._time, self._sum], np.float32)

    def _advance(self, actions):
        """Return each agent's reward and flags, and whoever joins."""
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            assert not self._mask or self._flags(agent)[action]
        self._time += 1
        self._sum += sum(float(np.sum(action)) for action in actions.values())
        rewards = {a: float(self._rng.integers(-2, 3)) + self._sum % 2 for a in self.agents}
        ends = {a: self._rng.choice(4, p=[0.82, 0.08, 0.08, 0.02]) for a in self.agents}
        joins = [self._late.pop(0)] if self._late and self._rng.random() < 0.3 else []
        terminated = {a: end in (1, 3) for a, end in ends.items()}
        return rewards, terminated, {a: end in (2, 3) for a, end in ends.items()}, joins

    def render(self):
        return np.full((16, 16, 3), 10 * self._time % 256, np.uint8)


class Turns(Unruly, pettingzoo.AECEnv):
    """The next to act is drawn, so one may act twice, or be gone before its first turn."""

    def reset(self, seed=None, options=None):
        self._start(seed)
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations = {}, {}
        self._seat(self.agents)
        self._skip_agent_selection = None
        self.agent_selection = self.agents[0]

    def _seat(self, agents):
        for agent in agents:
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
        self.infos = {agent: self._info(agent) for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover] = 0
        self.rewards, self.terminations, self.truncations, joins = self._advance({mover: action})
        self._accumulate_rewards()
        self.agents += joins
        self._seat(joins)
        alive = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        self.agent_selection = (alive or self.agents)[self._rng.integers(len(alive) or 1)]
        self._deads_step_first()


class AtOnce(Unruly, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self._start(seed)
        return {a: self.observe(a) for a in self.agents}, {a: self._info(a) for a in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        rewards, terminated, truncated, joins = self._advance(actions)
        told = self.agents + joins
        self.agents = [a for a in self.agents if not (terminated[a] or truncated[a])] + joins
        no = dict.fromkeys(joins, False)
        observations, infos = ({a: of(a) for a in told} for of in (self.observe, self._info))
        return (
            observations,
            rewards | dict.fromkeys(joins, 1),
            terminated | no,
            truncated | no,
            infos,
        )


class SavedAtOnce(AtOnce):
    """Its games also depend on how many came before, so no replay of one can restore it."""

    games = 0

    def reset(self, seed=None, options=None):
        self.games += 1
        return super().reset(seed + self.games)

    def state_dict(self):
        names = ("games", "agents", "_late", "_time", "_sum")
        return {name: getattr(self, name) for name in names} | {
            "rng": self._rng.bit_generator.state
        }

    def load_state_dict(self, state):
        self._rng.bit_generator.state = state.pop("rng")
        vars(self).update(state)


class Duel(pettingzoo.ParallelEnv):
    """Each names a number, once. With `shared`, both get the sum; otherwise the higher wins."""

    def __init__(self, shared=False, agents=("left", "right")):
        self.metadata, self.possible_agents, self._shared = {}, list(agents), shared

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def rewards_for(self, actions):
        total, count = sum(actions.values()), len(actions)
        return {a: total if self._shared else count * n - total for a, n in actions.items()}

    def step(self, actions):
        self.agents, every = [], lambda value: dict.fromkeys(actions, value)
        return every(0), self.rewards_for(actions), every(True), every(False), every({})


class Differ(Duel):
    """Both are paid only if the first names 0 and the second 2."""

    def rewards_for(self, actions):
        return dict.fromkeys(actions, float(list(actions.values()) == [0, 2]))


class Doubles(Duel):
    """Two against two. The pair with the higher sum wins."""

    def __init__(self):
        super().__init__(agents="abcd")

    def rewards_for(self, actions):
        lead = float(np.sign(actions["a"] + actions["b"] - actions["c"] - actions["d"]))
        return {"a": lead, "b": lead, "c": -lead, "d": -lead}


class _Logs:
    def __init__(self, env):
        super().__init__(env)
        logs.append(self.__dict__.setdefault("games", []))

    def reset(self, seed=None, options=None):
        self.games.append((sum(map(len, logs)), seed, []))
        return super().reset(seed=seed, options=options)

    def step(self, action):
        if action is not None:
            self.games[-1][2].append(action)
        return super().step(action)


class LoggedTurns(_Logs, BaseWrapper):
    pass


class LoggedAtOnce(_Logs, BaseParallelWrapper):
    pass


def logged(env):
    return (LoggedTurns if isinstance(env, pettingzoo.AECEnv) else LoggedAtOnce)(env)


def always(observation, info, action=0):
    return action


def highest(observation, info):
    return 2


def first_allowed(observation, info):
    return int(np.argmax((info if "action_mask" in info else observation)["action_mask"]))


def any_allowed(observation, info):
    return int(np.random.choice(np.flatnonzero(observation["action_mask"])))


class Kill:
    """Kills the process after this step, once for each folder."""

    def __init__(self, at):
        self._at = at

    def should_stop(self, run):
        if run.env_step >= self._at and not (mark := Path(run.path, "killed")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return False


pettingzoo.register("aec", "Turns-v0", Turns)
for game in (AtOnce, SavedAtOnce, Duel, Differ, Doubles):
    pettingzoo.register("parallel", f"{game.__name__}-v0", game)
