"""Who plays: a policy or a function in some seats, and the lineups that those make up."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from runner.collect.actors import Actor, PolicyActor, WarmUpActor
from runner.collect.collector import Collector
from runner.collect.games.seats import SeatPool
from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.nets.optimizers import Optimizer


class SeatPlayer:
    """Acts in the seats of a collector's SeatPool, and hands it each row once that is complete.

    `random` is the actor of a warm-up.
    """

    def __init__(self, collector: Collector, random: Actor | None = None) -> None:
        assert isinstance(collector.envs, SeatPool)
        self.collector, self.seats = collector, collector.envs
        self.actor, self._random = collector.actor, random

    @classmethod
    def without_store(cls, seats: SeatPool, actor: Actor) -> "SeatPlayer":
        """Return a player from whose rows nothing learns."""
        collector = Collector(seats, actor)
        collector.bounds.is_on = False
        return cls(collector)

    def begin(self, turns: Array, seats: Array) -> None:
        """Begin an episode in each of these seats."""
        self.seats.begin(turns, seats)
        self.collector._begin(seats.tolist())

    def act(self, moves: Array, seats: Array, at_random: int) -> None:
        """Put these seats' actions into their games' moves. So many come from the warm-up."""
        collector = self.collector
        collector.actor = self.actor
        if at_random and self._random:
            collector.actor = WarmUpActor(self._random, at_random, self.actor)
        self.seats.put_actions(moves, seats, collector._choose(seats.tolist()))

    def finish(self, turns: Array, seats: Array, infos: Sequence[dict[Any, Any]]) -> None:
        """Complete the rows of these seats, which act again or have ended."""
        self.collector._pass_on(seats.tolist(), self.seats.finish(turns, seats, infos))

    def abandon(self, seats: Array) -> None:
        """Drop the rows that wait in these seats. Their episodes end as truncated."""
        self.collector._abandon(seats.tolist())


class Lineup:
    """The players that together can take a side of a game.

    `frozen` holds their weights, if those come from outside the run and are saved with it.
    """

    def __init__(self, players: Sequence[SeatPlayer], frozen: nn.Module | None = None) -> None:
        self.players = players
        self.doubts: list[str] = []  # reasons why it may not play here as it did in its own run
        self._weights = {} if frozen is None else weights_of(frozen)

    def join(self, game: int) -> None:
        """Take note of a game that begins with this lineup in it."""

    def weights(self) -> dict[str, Any]:
        """Return the weights that it has brought."""
        return dict(self._weights)

    def load_weights(self, saved: dict[str, Any]) -> None:
        """Put back what `weights` returned."""
        if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in self._weights.items()}:
            raise UsageError("An opponent's run now has other networks. Put back the one it was.")
        for name, tensor in self._weights.items():
            tensor.copy_(saved[name])

    def state_dict(self) -> dict[str, Any]:
        actors = [player.actor for player in self.players]
        return {
            "collectors": [player.collector.state_dict() for player in self.players],
            "actors": [each.state_dict() for each in actors if isinstance(each, PolicyActor)],
            "weights": self.weights(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        for player, saved in zip(self.players, state["collectors"], strict=True):
            player.collector.load_state_dict(saved)
        actors = [each.actor for each in self.players if isinstance(each.actor, PolicyActor)]
        for actor, saved in zip(actors, state["actors"], strict=True):
            actor.load_state_dict(saved)


def weights_of(policy: nn.Module) -> dict[str, Any]:
    """Return, in the policy's own memory, each tensor that acting may read."""
    modules = policy.named_modules()
    of_optimizers = tuple(f"{name}." for name, each in modules if isinstance(each, Optimizer))
    tensors = [*policy.named_parameters(), *policy.named_buffers()]
    return {name: each.detach() for name, each in tensors if not name.startswith(of_optimizers)}
