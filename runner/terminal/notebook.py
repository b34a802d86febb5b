"""Progress in a Jupyter kernel: one output that is redrawn in place. It needs no widgets."""

import contextlib
import html
import io
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console

from runner.core.passwords import redact
from runner.terminal import console

_PERIOD = 1.0  # seconds between two updates


def is_active() -> bool:
    """Return whether this process is a notebook's kernel."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    return getattr(get_shell(), "kernel", None) is not None


class Panel:
    """A bar with text below it, as one output of the running cell."""

    def __init__(self, text: str) -> None:
        self._shown = self._bundle(0.0, text)
        display: Any = sys.modules["IPython.display"].display
        self._handle = display(self._shown, raw=True, display_id=True)

    def draw(self, share: float | None, text: str) -> None:
        """Show this share of the work as done. None leaves the bar out."""
        if (bundle := self._bundle(share, text)) != self._shown:
            self._shown = bundle
            self._handle.update(bundle, raw=True)

    @contextlib.contextmanager
    def following(self, look: Callable[[], tuple[float, str]]) -> Iterator[None]:
        """Draw what `look` returns, from a thread of its own, so that the work never waits."""
        done = threading.Event()

        def follow() -> None:
            while not done.wait(_PERIOD):
                self.draw(*look())

        self.draw(*look())
        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @staticmethod
    def _bundle(share: float | None, text: str) -> dict[str, str]:
        text = redact(text)
        bar = (
            "" if share is None else f'<progress value="{share:.3f}" style="width:30em"></progress>'
        )
        return {"text/plain": str(text), "text/html": f"{bar}<pre>{html.escape(text)}</pre>"}


@contextlib.contextmanager
def captured() -> Iterator[io.StringIO]:
    """Collect what the runner prints inside the block, and give its errors no colours.

    A kernel tells programs to use colours, and rich would make an output of each line.
    """
    printed, before = io.StringIO(), (console.out, console.err)
    options: Any = {"force_jupyter": False, "force_terminal": False, "color_system": None}
    options |= console.AS_WRITTEN | {"width": 160}
    console.out, console.err = Console(file=printed, **options), Console(stderr=True, **options)
    try:
        yield printed
    finally:
        console.out, console.err = before
