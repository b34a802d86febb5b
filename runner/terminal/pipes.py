"""What happens when the reader of a command's output, such as `head`, leaves early."""

import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Any


class _Output(io.TextIOWrapper):
    """Writes to a pipe, and once that has broken, nowhere. A run then stops as at SIGTERM."""

    _must_stop = False

    def write(self, text: str) -> int:
        self._guarded(super().write, text)
        return len(text)

    def flush(self) -> None:
        self._guarded(super().flush)

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> None:
        try:
            action(*arguments)
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            super().flush()
            self._must_stop = self is sys.stdout
        # Only what can be saved and continued has a handler. Any other command runs to its end.
        if self._must_stop and callable(signal.getsignal(signal.SIGTERM)):
            self._must_stop = False
            print("The output was closed, so training stops.", file=sys.stderr, flush=True)
            os.dup2(sys.stderr.fileno(), self.fileno())  # for the way to continue
            signal.raise_signal(signal.SIGTERM)


def outlive_readers() -> None:
    """Replace stdout and stderr, so that no print of ours or the user's fails on a closed pipe."""
    for name in ("stdout", "stderr"):
        if isinstance(old := getattr(sys, name), io.TextIOWrapper) and not old.isatty():
            raw = open(old.fileno(), "wb", closefd=False)  # noqa: SIM115  # it lasts to the end
            by_line = old.line_buffering or old.write_through
            setattr(sys, name, _Output(raw, old.encoding, "backslashreplace", None, by_line))
