"""The speed from which a run's remaining time is estimated."""

from collections import deque

LONGEST_SPAN = 600.0  # seconds


class Pace:
    """Steps a second over the later half of the time so far.

    A warm-up without updates is many times as fast as what follows it, and compiling is slow, so a
    mean over the whole run would be wrong for a long time.
    """

    def __init__(self, step: int, now: float) -> None:
        self._began = now
        self._marks = deque([(now, step)])

    def at(self, step: int, now: float) -> float:
        """Note that the run is at this step, and return its speed."""
        marks = self._marks
        if step != marks[-1][1]:
            marks.append((now, step))
        since = now - min((now - self._began) / 2, LONGEST_SPAN)
        # Two marks stay, so that a long test leaves a speed above zero.
        while len(marks) > 2 and marks[1][0] <= since:
            marks.popleft()
        then, earlier_step = marks[0]
        return (step - earlier_step) / (now - then) if now > then else 0.0
