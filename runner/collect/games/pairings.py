"""Who meets whom in each game, and what a finished game comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from runner.core.spaces import Array
from runner.envs.episode import SUCCESS, Episode

SELF = "self"
OUTCOMES = ("win", "draw", "loss")
_TIE = 1e-9  # returns that are closer than this are equal but for rounding


@dataclass(frozen=True)
class Pairings:
    """The learner takes each side in turn, and then meets the next of the `opponents`.

    Against `self` it plays every agent. Agents go by their places in `names`.
    """

    names: Sequence[str]
    sides: Mapping[str, Sequence[int]]
    opponents: Sequence[str]
    groups: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def pairing(self, number: int) -> tuple[str, str]:
        """Return the learner's side and its opponent in the game of this number."""
        rounds, side = divmod(number, len(self.sides))
        return list(self.sides)[side], self.opponents[rounds % len(self.opponents)]

    def own_agents(self, number: int) -> Sequence[int]:
        """Return the agents that the learner plays in the game of this number."""
        side, opponent = self.pairing(number)
        return range(len(self.names)) if opponent == SELF else self.sides[side]

    def episode(self, number: int, returns: Array, whole: Episode) -> Episode:
        """Return a game as the learner's episode, whose return is the mean of its agents'."""
        (side, opponent), own = self.pairing(number), self.own_agents(number)
        earned = returns.tolist()

        def mean(agents: Sequence[int]) -> float:
            return fmean(earned[agent] for agent in agents)

        scores, info = {"return": mean(own)}, dict(whole.info or {})
        if opponent == SELF and len(self.groups) > 1:
            info |= {f"as_{name}/return": mean(agents) for name, agents in self.groups.items()}
        elif opponent != SELF:
            lead = scores["return"] - max(map(mean, self._rivals(side)))
            outcome = "draw" if abs(lead) < _TIE else "win" if lead > 0 else "loss"
            info |= (flags := {each: float(each == outcome) for each in OUTCOMES})
            scores |= flags
            if len(self.sides) > 1:
                info |= {f"as_{side}/{key}": value for key, value in scores.items()}
        if len(set(self.opponents)) > 1:
            info |= {f"against_{opponent}/{key}": value for key, value in scores.items()}
        said = [info[key] > 0 for each in own if (key := f"{self.names[each]}/{SUCCESS}") in info]
        success = all(said) if said else None
        return Episode(scores["return"], whole.length, whole.cut, success, info or None)

    def _rivals(self, side: str) -> list[Sequence[int]]:
        """Return the other sides. Agents in none face a team as one, and one agent singly."""
        seated = {agent for agents in self.sides.values() for agent in agents}
        rest = [agent for agent in range(len(self.names)) if agent not in seated]
        others = [agents for name, agents in self.sides.items() if name != side]
        if rest and len(self.sides[side]) > 1:
            return [*others, rest]
        return [*others, *([agent] for agent in rest)]
