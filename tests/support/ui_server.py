"""The `ui` command, as a server for the length of a `with` block."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import urllib.request


@contextlib.contextmanager
def ui_server(*flags):
    """Yield its address."""
    command = [sys.executable, "-m", "runner", "ui", "--no-browser", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            yield re.search(r"http://127.0.0.1:\d+", ui.stdout.readline())[0]
        finally:
            ui.send_signal(signal.SIGTERM)


def served_result(server, run_id):
    """A run's result.json, as the UI's page of artifacts gets it."""
    address = f"{server}/get-artifact?run_uuid={run_id}&path=result.json"
    return json.load(urllib.request.urlopen(address, timeout=120))
