"""Starts or resumes one run, from its config to its result."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from runner.config import changes, passwords
from runner.config.attachments import make_attachments
from runner.config.compose import Job, compose
from runner.config.datasets import with_env_of_dataset
from runner.config.later_keys import later_keys, without_keys
from runner.config.overrides import key_of
from runner.config.saved import SavedRun, save_config
from runner.config.schema import check_outline
from runner.config.sources import make_importable
from runner.config.trackers import resolve_trackers
from runner.errors import UsageError
from runner.runs import provenance
from runner.runs.folder import RunFolder, remove_if_empty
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
    make_importable(job.project)
    with ExitStack() as cleanup:
        cleanup.callback(remove_if_empty, job.folder, job.project)  # Hydra has made it already
        job = with_env_of_dataset(job)
        config = job.config
        check_outline(config)
        passwords.put_back(config, job.passwords, config)
        secrets = resolve_trackers(config)
        digest = _digest(config)
        action_mask = config["env"]["action_mask"]  # before the build settles `auto`
        ranks = _prepare_process(config)
        folder = RunFolder(job.folder)
        retried = folder.exists() and _began_as(job, folder)
        folder, retried = ranks.gather((folder, retried))[0]
        if retried:
            known = [*secrets, *passwords.texts_in(config).values()]
            return resume(SavedRun(folder), [], display, known)
        _refuse_if_taken(own := folder.of_rank(ranks.rank()))

        from runner.config.restoring import prime

        name = f"{job.name}, seed {config['seed']}"
        preset = f", preset {job.preset} (~preset for none)" if job.preset else ""
        loop = _make_loop(config, own, cleanup, name + preset)
        prime(loop, config)
        _start_engine(loop, config)
        ranks.gather(None)  # no rank writes before all have passed their checks
        cleanup.enter_context(own.owned())
        _refuse_if_taken(own)  # by a process that was quicker
        if ranks.rank() == 0:
            save_config(folder, config)
            about = {"name": name, "digest": digest, "ranks": ranks.size()}
            folder.create(about | _about(job) | {"action_mask": action_mask})
        ranks.gather(None)
        return _train(loop, folder, config, secrets, display)


def _digest(config: dict[str, Any]) -> str:
    return hashlib.sha256(without_password(json.dumps(config, default=str)).encode()).hexdigest()


def _began_as(job: Job, folder: RunFolder) -> bool:
    """Return whether this very command began the folder's run, perhaps in an earlier version."""
    digest: str | None = folder.about().get("digest")
    if digest is None or digest == _digest(job.config):
        return digest is not None
    later = later_keys(job.config, SavedRun(folder).as_saved()).keys()
    return digest == _digest(without_keys(job.config, later - set(map(key_of, job.overrides))))


def _about(job: Job) -> dict[str, Any]:
    return {
        "overrides": [without_password(word) for word in job.overrides],
        "passwords": job.passwords,
        "preset": job.preset,
        "project": str(job.project),
        "sweep": job.sweep and os.path.relpath(job.sweep, job.folder),
        "trackers": job.config["tracker"],
        "versions": provenance.versions(),
        "git": provenance.git_state(),
    }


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
    folder, about = run.folder, run.folder.about()
    config, changed = resumed_config(run, overrides)
    lacking = passwords.put_back(config, about.get("passwords", {}), config, secrets)
    ranks = _prepare_process(config)
    if about["ranks"] != ranks.size():
        how = "without torchrun" if about["ranks"] == 1 else f"with {about['ranks']} torchrun ranks"
        raise UsageError(f"{folder.path} was started {how}. Resume it in the same way.")
    if config["engine"]["mode"] == "auto":
        config["engine"]["mode"] = run.config()["engine"]["mode"]

    from runner.config.restoring import restore
    from runner.runs.checkpoints import Checkpoints

    if about.get("action_mask") == "auto" and not Checkpoints(folder).files():
        # The run starts over. `auto` resets an env ahead of the first test, and so must this.
        config["env"]["action_mask"] = "auto"
    with ExitStack() as cleanup:
        cleanup.enter_context((own := folder.of_rank(ranks.rank())).owned())
        loop = _make_loop(config, own, cleanup, f"Resuming {about['name']}")
        restore(loop, config, run, changed, [f"{key} lacks its password" for key in lacking])
        _start_engine(loop, config)
        if ranks.rank() == 0:
            # An old run stays without later keys, so that its first command still matches it.
            later = later_keys(config, run.as_saved()).keys() - set(changed)
            save_config(folder, without_keys(config, later))
        known = [*secrets, *(word.partition("=")[2] for word in overrides)]
        return _train(loop, folder, config, known, display)


def _prepare_process(config: dict[str, Any]) -> ModuleType:
    """From here on, torch is imported. Returns `ranks`, with this process in its group."""
    if config["tracker"] and os.environ.get("RANK", "0") == "0":
        start_worker()  # its imports overlap with ours
    from runner.engine import ranks

    ranks.join()
    return ranks


def _make_loop(config: dict[str, Any], folder: RunFolder, cleanup: ExitStack, title: str) -> "Loop":
    from runner.config.build import build, modules_named
    from runner.training.loop import Loop

    trainer, tester = build(config, cleanup)
    log.info(title)
    settings = passwords.stripped({name: config[name] for name in ("policy", "callbacks")})
    return Loop(trainer, tester, folder, settings, modules_named(config))


def _start_engine(loop: "Loop", config: dict[str, Any]) -> None:
    """Once the policy is as it will train, since its attributes are compiled in."""
    from runner.training.speed import start_engine

    def save_eager_mode() -> None:
        config["engine"]["mode"] = "eager"
        save_config(loop.folder, config)

    start_engine(loop.trainer, config["engine"]["mode"], save_eager_mode)
    config["engine"]["mode"] = loop.trainer.parts.engine.mode


def _train(
    loop: "Loop", folder: RunFolder, config: dict[str, Any], secrets: list[str], display: Display
) -> Result:
    if loop.folder is not folder:  # a further rank neither shows nor tracks
        loop.train()
        return dataclasses.replace(loop.folder.result(), path=folder.path)
    if config["engine"]["dump"]:
        from runner.engine.dump import dump

        dump(loop.trainer.parts.engine, folder.path / "engine")
    feed = Feed(folder, [text for text in secrets if without_password(text) != text])
    loop.on_report = feed.notify
    try:
        with display(loop):
            loop.train()
        make_attachments(folder)
    finally:
        feed.finish()
        # The tracker may have come by its run id only now. A full disk has been reported already.
        with contextlib.suppress(OSError):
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
