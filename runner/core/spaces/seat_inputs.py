"""What a policy observes in a game: an agent's own observation, with any additions."""

from dataclasses import dataclass
from functools import cached_property

from gymnasium import spaces

from runner.core.errors import UsageError
from runner.core.spaces import Space, leaves
from runner.core.spaces.hiding import Path
from runner.core.spaces.masks import UNMASKED, has_mask_beside
from runner.core.spaces.roster import STATE

IDENTITY = "agent_id"
_OWN = "observation"  # where additions stand beside an observation that is no Dict


def lacks_state(space: Space) -> bool:
    """Return whether an agent's observation has no entry `state` of its own."""
    own = _without_mask(space)
    return not (isinstance(own, spaces.Dict) and STATE in own.spaces)


@dataclass(frozen=True)
class SeatInputs:
    """Lays an agent's observation out beside its number in its group, and the env's state."""

    own: Space
    identities: int  # 0 if the number is no input
    has_state: bool
    state_space: Space | None = None  # None where nothing learns, since only critics read it

    @cached_property
    def root(self) -> Path:
        """Where the additions lie."""
        return (UNMASKED,) if has_mask_beside(self.own) else ()

    @cached_property
    def space(self) -> Space:
        """The space of the whole."""
        if not (self.identities or self.has_state):
            return self.own
        own = _without_mask(self.own)
        parts = dict(own.spaces) if isinstance(own, spaces.Dict) else {_OWN: own}
        if self.identities and IDENTITY in parts:
            raise UsageError(f"agents.identity: the observation has an entry {IDENTITY} already.")
        parts |= {IDENTITY: spaces.Discrete(self.identities)} if self.identities else {}
        parts |= (
            {STATE: self.state_space} if self.has_state and self.state_space is not None else {}
        )
        if not (self.root and isinstance(self.own, spaces.Dict)):
            return spaces.Dict(parts)
        return spaces.Dict(dict(self.own.spaces) | {UNMASKED: spaces.Dict(parts)})

    @cached_property
    def paths(self) -> dict[Path, Path]:
        """For each leaf of the agent's own observation, its path in the whole."""
        root, own = self.root, _without_mask(self.own)
        is_nested = self.space is not self.own and not isinstance(own, spaces.Dict)
        return {
            path: (*root, _OWN, *path[len(root) :])
            if is_nested and path[: len(root)] == root
            else path
            for path, _ in leaves(self.own)
        }


def _without_mask(space: Space) -> Space:
    return space[UNMASKED] if has_mask_beside(space) else space  # type: ignore[index]
