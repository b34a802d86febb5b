"""Who owes how many of a collect's episodes."""

from collections.abc import Iterable


class Shares:
    """How many episodes each env still owes to a collect.

    They are fixed in advance: taking whichever episodes end first would favour short ones.
    """

    def __init__(self, num_envs: int, each: int, one_more: Iterable[int]) -> None:
        self._owed = dict.fromkeys(range(num_envs), each)
        for env_id in one_more:
            self._owed[env_id] += 1

    def owing(self) -> list[int]:
        """Return the envs that still owe an episode."""
        return [env_id for env_id, count in self._owed.items() if count]

    def pay(self, env_ids: Iterable[int]) -> None:
        """Count a finished episode for each of these envs."""
        for env_id in env_ids:
            self._owed[env_id] -= 1

    def release(self, exhausted: Iterable[int]) -> None:
        """Pass what these envs owe on to the others, since they have run out of episodes."""
        debt = sum(self._owed.pop(env_id, 0) for env_id in exhausted)
        for place, env_id in enumerate(self._owed):
            self._owed[env_id] += len(range(place, debt, len(self._owed)))
