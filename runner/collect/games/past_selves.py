"""`opponent=pool`: the learner as it was at earlier steps."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from runner.collect.actors import Actions, Actor, PolicyActor
from runner.collect.games.players import Lineup, SeatPlayer, weights_of
from runner.collect.games.seats import SeatPool
from runner.core.noise import Noise
from runner.core.spaces import Array
from runner.engine.graphs import Engine
from runner.policies.base import Policy
from runner.policies.groups import members_of


class PastSelves(Lineup):
    """Keeps the newest `size` snapshots of a policy, one every `period` steps, and plays them.

    They all act through one frozen copy of the policy, which is filled with each in turn. So a
    larger pool needs no more graphs. `seats` has a pool for each of the policy's groups.
    """

    def __init__(
        self,
        policy: Policy,
        seats: Mapping[str, SeatPool],
        engine: Engine,
        noise: Noise,
        seed: int,
        *,
        size: int,
        period: int,
    ) -> None:
        slot = copy.deepcopy(policy).requires_grad_(False)
        self._live, self._slot = policy, weights_of(slot)
        self._size, self._period, self._rng = size, period, np.random.default_rng(seed)
        self.snapshots: dict[int, dict[str, Tensor]] = {}  # by the step at which each was taken
        self._loaded: int | None = None
        self._drawn, self._games = 0, 0
        self._actors = []
        players = []
        for (name, pool), member in zip(seats.items(), members_of(slot).values(), strict=True):
            self._actors.append(PolicyActor(member, pool.num_envs, engine, noise, f"pool-{name}"))
            players.append(SeatPlayer.without_store(pool, _SlotActor(self, self._actors[-1], pool)))
        self.in_game = np.zeros(players[0].seats.game_of[-1] + 1, int)  # each one's snapshot
        super().__init__(players)

    def follow(self, step: int) -> None:
        """Take a snapshot, if one is due at this step."""
        if self.snapshots and step // self._period == max(self.snapshots) // self._period:
            return
        self.snapshots[step] = {name: each.clone() for name, each in weights_of(self._live).items()}
        needed = {*self._newest(), self._drawn, *self.in_game.tolist()}
        self.snapshots = {at: each for at, each in self.snapshots.items() if at in needed}

    def _newest(self) -> list[int]:
        return sorted(self.snapshots)[-self._size :]

    def join(self, game: int) -> None:
        # One draw serves a game for each env. Each snapshot in play costs a pass at every step.
        if self._games % len(self.in_game) == 0:
            self._drawn = int(self._rng.choice(self._newest()))
        self.in_game[game], self._games = self._drawn, self._games + 1

    def load(self, step: int) -> None:
        """Fill the frozen copy with the snapshot of this step."""
        if step != self._loaded:
            self._loaded, snapshot = step, self.snapshots[step]
            for name, tensor in self._slot.items():
                tensor.copy_(snapshot[name])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "slots": [actor.state_dict() for actor in self._actors],
            "snapshots": list(self.snapshots.items()),
            "draws": (self._rng.bit_generator.state, self._drawn, self._games),
            "in_game": self.in_game,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for actor, saved in zip(self._actors, state["slots"], strict=True):
            actor.load_state_dict(saved)
        self.snapshots = {
            step: {name: each.to(self._slot[name].device) for name, each in weights.items()}
            for step, weights in state["snapshots"]
        }
        self._rng.bit_generator.state, self._drawn, self._games = state["draws"]
        self.in_game[:], self._loaded = state["in_game"], None


class _SlotActor(Actor):
    """Acts in each seat with the snapshot that its game has drawn."""

    def __init__(self, pool: PastSelves, actor: PolicyActor, seats: SeatPool) -> None:
        self._pool, self._actor, self._game_of = pool, actor, seats.game_of
        self.fed_back = actor.fed_back
        self._stored, self._actions = (
            each.copy() for each in actor._result[:2] if each is not None
        )

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        seats = np.array(env_ids)
        steps = self._pool.in_game[self._game_of[seats]]
        for step in sorted(set(steps.tolist())):
            self._pool.load(step)
            own = seats[steps == step]
            stored, actions, _ = self._actor.act(obs, own.tolist())
            self._stored[own], self._actions[own] = stored[own], actions[own]
        return self._stored, self._actions, None

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        self._actor.begin_episodes(env_ids)

    def tell_rewards(self, env_ids: Sequence[int], rewards: Array) -> None:
        self._actor.tell_rewards(env_ids, rewards)
