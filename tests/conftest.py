import logging
import os
from pathlib import Path

import pytest
import torch
import toys
from hypothesis import HealthCheck, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch.set_num_threads(1)
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The files that pin a release are never edited, so their slow tests are marked here."""
    for item in items:
        if item.path.name in ("test_stored_programs.py", "test_later_keys.py"):
            item.add_marker("slow")


@pytest.fixture(autouse=True, scope="session")
def _own_surroundings(tmp_path_factory):
    """No test reaches the developer's cache or MLflow server."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNNER_CACHE_DIR", os.environ.get("RUNNER_TEST_CACHE", str(shared / "cache")))
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")), prepend=os.pathsep)
        for name in set(os.environ) - {"MLFLOW_DISABLE_TELEMETRY"}:
            if name.startswith(("MLFLOW_", "WANDB_")):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    toys.made.clear()
    toys.Spy.instances.clear()


@pytest.fixture(autouse=True)
def _fresh_log():
    """A command takes over the runner's log, which the next test must not inherit."""
    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def minari_home(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
