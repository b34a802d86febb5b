"""Who owes how many of a collect's episodes."""

from collections.abc import Iterable


class Shares:
    """Fixed in advance: taking whichever episodes end first would favour short ones."""

    def __init__(self, num_envs: int, each: int, one_more: Iterable[int]) -> None:
        self._owed = dict.fromkeys(range(num_envs), each)
        for env_id in one_more:
            self._owed[env_id] += 1

    def owing(self) -> list[int]:
        return [env_id for env_id, count in self._owed.items() if count]

    def pay(self, env_ids: Iterable[int]) -> None:
        for env_id in env_ids:
            self._owed[env_id] -= 1

    def release(self, exhausted: Iterable[int]) -> None:
        """These envs have run out of episodes. The others take over what they owed."""
        debt = sum(self._owed.pop(env_id, 0) for env_id in exhausted)
        for place, env_id in enumerate(self._owed):
            self._owed[env_id] += len(range(place, debt, len(self._owed)))
