"""Serve MLflow's UI for the local store, on this machine only, and open its table of runs."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from pathlib import Path

from runner.cli import arguments
from runner.core.errors import TrainingError, UsageError
from runner.core.passwords import redact
from runner.terminal import console
from runner.tracking import mlflow_store, uris
from runner.tracking.mlflow_view import has_named_views, returns_page

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"


def main(words: list[str]) -> int:
    """Run `ui`, and return its exit status."""
    parser = arguments.Parser("ui", __doc__)
    parser.add_argument("--port", type=arguments.count, metavar="N", help="5000, or a free one")
    parser.add_argument("--uri", help="the store; MLFLOW_TRACKING_URI or outputs/ by default")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    options = parser.parse_args(words)
    uri = uris.with_password(uris.resolve_uri(options.uri), [])
    if uri.startswith("http"):
        log.info(f"Runs are tracked on a server, which has the UI: {redact(uri)}")
        return 0
    if (file := uris.sqlite_file(uri)) and not file.exists():
        raise UsageError(
            f"There is no store at {file}. Train first, or run this where you trained."
        )
    port = _free_port(options.port)
    address = f"http://{_HOST}:{port}{returns_page(mlflow_store.open_store(uri))}"
    serve = ["server", f"--host={_HOST}", f"--port={port}", "--workers=1", "--no-serve-artifacts"]
    # Only for experiments that are made in the UI, but a database's server must be told.
    serve.append(f"--default-artifact-root={uris.default_artifacts(uri, Path.cwd())}")
    store = uris.sqlite_uri(file.name, uri) if file else uri  # the server starts in its folder
    settings = {"MLFLOW_BACKEND_STORE_URI": store, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    settings["PYTHONWARNINGS"] = "ignore"  # about the server's own code
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen(
        [sys.executable, "-m", "mlflow", *serve, "--uvicorn-opts", "--log-level warning"],
        env=os.environ | settings,
        cwd=file and file.parent,
        stdout=subprocess.DEVNULL,
    ) as server:
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                console.out.print(f"The runs are at {address}")
                if has_named_views():
                    console.out.print('"Override saved view" keeps its columns through a reload.')
                console.out.print("Ctrl-C stops the server.")
                if not options.no_browser:
                    webbrowser.open(address)
            raise TrainingError(f"MLflow's server has stopped, with status {server.wait()}.")
        except KeyboardInterrupt:
            return 0
        finally:
            server.terminate()


def _free_port(asked: int | None) -> int:
    for port in [asked] if asked else [5000, 0]:
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((_HOST, port)) as probe,
        ):
            return int(probe.getsockname()[1])
    raise UsageError(f"Port {asked} is not free. Choose another with --port.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
