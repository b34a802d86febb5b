"""Starts or resumes one run, from its config to its result."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from runner.config import changes
from runner.config.compose import Job, compose
from runner.config.saved import SavedRun, save_config
from runner.config.schema import check_outline
from runner.config.sources import make_importable
from runner.config.trackers import resolve_trackers
from runner.errors import UsageError
from runner.runs import provenance
from runner.runs.folder import RunFolder
from runner.runs.result import Result
from runner.tracking.feed import Feed, start_worker
from runner.tracking.uris import without_password

if TYPE_CHECKING:
    from runner.training.loop import Loop

log = logging.getLogger(__name__)

# Entered around the training, to show it.
Display: TypeAlias = Callable[["Loop"], AbstractContextManager[Any]]


def split_resume(overrides: Sequence[str]) -> tuple[str | None, list[str]]:
    """The run that `resume=` names, and the other overrides."""
    named = [word.removeprefix("resume=") for word in overrides if word.startswith("resume=")]
    rest = [word for word in overrides if not word.startswith("resume=")]
    if not named or named[-1] == "null":
        return None, rest
    run = named[-1]
    return run[1:-1] if run[:1] == run[-1:] and run[:1] in ("'", '"') else run, rest


def launch(overrides: Sequence[str]) -> Result:
    if isinstance(overrides, str):
        raise UsageError(f"The overrides are a list, such as {overrides.split()}.")
    run, rest = split_resume(overrides)
    return start(compose(rest)) if run is None else resume(SavedRun.find(run), rest)


def start(job: Job, display: Display = nullcontext) -> Result:
    config, folder = job.config, RunFolder(job.folder)
    make_importable(job.project)
    with ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, job.folder, job.project)
        check_outline(config)
        secrets = resolve_trackers(config)
        digest = hashlib.sha256(
            without_password(json.dumps(config, default=str)).encode()
        ).hexdigest()
        if folder.exists() and folder.about().get("digest") == digest:
            return resume(SavedRun(folder), [], display, secrets)  # a retry of the same command
        _refuse_if_taken(folder)
        preset = f", preset {job.preset} (~preset for none)" if job.preset else ""
        loop = _make_loop(config, folder, cleanup, f"{job.name}, seed {config['seed']}{preset}")
        cleanup.enter_context(folder.owned())
        _refuse_if_taken(folder)  # by a process that was quicker
        save_config(folder, config)
        folder.create(
            {
                "name": f"{job.name}, seed {config['seed']}",
                "overrides": [without_password(word) for word in job.overrides],
                "preset": job.preset,
                "project": str(job.project),
                "sweep": job.sweep and os.path.relpath(job.sweep, job.folder),
                "digest": digest,
                "trackers": config["tracker"],
                "versions": provenance.versions(),
                "git": provenance.git_state(),
            }
        )
        return _train(loop, secrets, display)


def resumed_config(run: SavedRun, overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The saved config with the overrides, and the keys that they change."""
    config, original = run.config(), run.folder.about()["overrides"]
    # Users repeat their first command with resume= added. Its choices of groups are no change.
    repeated = [w for w in overrides if w in original and "." not in w.partition("=")[0]]
    repeated += [
        w
        for w in overrides
        if w.startswith(("hydra.run.dir=", "tracker.")) and without_password(w) in original
    ]
    changed = changes.apply(config, [word for word in overrides if word not in repeated])
    changes.check_resumable(changed)
    check_outline(config)
    return config, list(changed)


def resume(
    run: SavedRun,
    overrides: Sequence[str],
    display: Display = nullcontext,
    secrets: Sequence[str] = (),
) -> Result:
    folder = run.folder
    with ExitStack() as cleanup:
        cleanup.enter_context(folder.owned())
        config, changed = resumed_config(run, overrides)
        if config["engine"]["mode"] == "auto":
            config["engine"]["mode"] = run.config()["engine"]["mode"]
        loop = _make_loop(config, folder, cleanup, f"Resuming {folder.about()['name']}")
        if state := _checkpoint(run, changed):
            _restore(loop, state, changed)
            del state  # it holds a second copy of the buffer
        save_config(folder, config)
        return _train(loop, [*secrets, *(word.partition("=")[2] for word in overrides)], display)


def _checkpoint(run: SavedRun, changed: list[str]) -> dict[str, Any] | None:
    from runner.runs.archive import load_tree
    from runner.runs.checkpoints import Checkpoints

    checkpoints = Checkpoints(run.folder)
    if run.checkpoint is None:
        return checkpoints.load_newest()
    if run.checkpoint not in checkpoints.files():
        raise UsageError(
            f"{run.checkpoint.name} holds no training state. Use resume={run.folder.path}."
        )
    if changed and run.checkpoint != checkpoints.files()[-1]:
        raise UsageError(
            f"Changing {changed[0]} at an older checkpoint would contradict what was logged "
            f"since. Use resume={run.folder.path}."
        )
    return load_tree(run.checkpoint)


def _restore(loop: "Loop", state: dict[str, Any], changed: list[str]) -> None:
    saved, fresh = state["agent"]["weights"], loop.trainer.policy.state_dict()
    if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in fresh.items()}:
        cause = ", ".join(key for key in changed if key.startswith("policy.")) or "The code"
        raise UsageError(f"{cause} changes the shapes of the weights, so the run cannot resume.")
    if changed:
        state["progress"]["stopped"] = False
    loop.load_state_dict(state)
    log.info(f"Continuing from step {loop.trainer.step:,}.")


def _make_loop(config: dict[str, Any], folder: RunFolder, cleanup: ExitStack, title: str) -> "Loop":
    if config["tracker"]:
        start_worker()  # its imports overlap with ours
    from runner.config.build import build
    from runner.training.loop import Loop
    from runner.training.speed import arithmetic, start_engine

    trainer, tester = build(config, cleanup)
    log.info(title)
    engine = config["engine"]["mode"] = start_engine(trainer, config["engine"]["mode"])
    return Loop(trainer, tester, folder, arithmetic(engine, trainer.parts.engine.device))


def _train(loop: "Loop", secrets: list[str], display: Display) -> Result:
    folder = loop.folder
    feed = Feed(folder, secrets)
    loop.on_report = feed.notify
    try:
        with display(loop):
            loop.train()
    finally:
        feed.finish()
        # The tracker may have come by its run id only now.
        folder.write_result(folder.result(), loop.progress.metrics_bytes)
    return folder.result()


def _refuse_if_taken(folder: RunFolder) -> None:
    # Beside run.json, config.yaml may be the leftover of a start that was killed.
    foreign = folder.config_file.exists() and not folder.lock_file.exists()
    if folder.exists() or foreign or folder.metrics_file.exists() or folder.checkpoints.exists():
        raise UsageError(
            f"{folder.path} already holds another run's files. Choose another hydra.run.dir, "
            f"or continue that run with resume={folder.path}."
        )


def _remove_if_empty(folder: Path, project: Path) -> None:
    """Hydra makes the folder before the config has been checked."""
    with contextlib.suppress(OSError):
        for each in [
            folder,
            *(p for p in folder.parents if project / "outputs" in [p, *p.parents]),
        ]:
            if each != project and each.exists():
                each.rmdir()
