"""Starts or resumes a run. Each way is a context, inside which the run is ready to train."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.config import changes
from runner.config.compose import Job, compose
from runner.config.games import game_defaults
from runner.config.later_keys import later_keys
from runner.config.overrides import key_of, quoted
from runner.config.passwords import with_passwords
from runner.config.schema import Config, check_outline
from runner.config.sources import make_importable
from runner.config.targets import targets_in
from runner.config.values import with_changes
from runner.core.errors import UsageError
from runner.core.files import writing
from runner.core.passwords import redact, secrets_in
from runner.core.trees import with_values, without_keys
from runner.launch import own_envs
from runner.launch.dataset_env import with_env_of_dataset
from runner.launch.saved import SavedRun, save_config
from runner.launch.trackers import with_resolved_trackers
from runner.runs import provenance
from runner.runs.folder import ANOTHER_FOLDER, RunFolder, remove_if_empty
from runner.runs.result import Result
from runner.tracking.feed import Feed, start_worker

if TYPE_CHECKING:
    from runner.training.loop import Loop

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    """A run that is ready for `loop.train()`. Under torchrun, `folder` is that of rank 0."""

    loop: "Loop"
    folder: RunFolder

    def result(self) -> Result:
        """Return what the run came to. It is complete once the context has been left."""
        return dataclasses.replace(self.loop.folder.result(), path=self.folder.path)


def split_resume(overrides: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the run that `resume=` names, and the other overrides."""
    named = [word.removeprefix("resume=") for word in overrides if word.startswith("resume=")]
    rest = [word for word in overrides if not word.startswith("resume=")]
    if not named or named[-1] == "null":
        return None, rest
    run = named[-1]
    return run[1:-1] if run[:1] == run[-1:] and run[:1] in ("'", '"') else run, rest


def start_or_resume(overrides: Sequence[str]) -> AbstractContextManager[Launch]:
    """Return the context of the run that these overrides describe."""
    name, rest = split_resume(overrides)
    if name is None:
        return start(compose(rest))
    if (run := SavedRun.find(name)).folder.is_sweep():
        raise UsageError(
            f"{run.folder.path} is a sweep. Name one of the runs in it, or use runner.sweep."
        )
    return resume(run, rest)


@contextlib.contextmanager
def start(job: Job) -> Iterator[Launch]:
    """Build a new run and make its folder. If this very job has made it before, resume that."""
    make_importable(job.project)
    with ExitStack() as cleanup:
        cleanup.callback(remove_if_empty, job.folder, job.project)  # Hydra has made it already
        job = with_env_of_dataset(job)
        config = check_outline(job.config)
        config, _ = with_passwords(config, job.passwords, config)
        job = dataclasses.replace(job, config=with_resolved_trackers(config, job.project))
        ranks, folder = _prepare_process(job.config), RunFolder(job.folder)
        folder, retried = ranks.gather((folder, folder.exists() and _began_as(job, folder)))[0]
        if retried:
            yield cleanup.enter_context(resume(SavedRun(folder), [], secrets_in(job.config)))
            return
        _refuse_if_taken(own := folder.of_rank(ranks.rank()))
        own_envs.warn_of_no_copy(config)

        from runner.launch.restoring import prime

        name = f"{job.name}, seed {config['seed']}"
        preset = f", preset {job.preset} (~preset for none)" if job.preset else ""
        loop, config = _make_loop(job.config, own, cleanup, name + preset)
        config = _start_engine(loop, prime(loop, config))
        ranks.gather(None)  # no rank writes before all have passed their checks
        cleanup.enter_context(own.owned())
        _refuse_if_taken(own)  # by a process that was quicker
        if ranks.rank() == 0:
            about = {"name": name, "ranks": ranks.size()} | _about(job)
            with writing("The run's folder", ANOTHER_FOLDER):
                own_envs.save_named(folder.path, config)
                save_config(folder, config)
                folder.create(about)
        ranks.gather(None)
        yield _tracked(Launch(loop, folder), config, secrets_in(config["tracker"]), cleanup)


def _digest(config: Config) -> str:
    return hashlib.sha256(json.dumps(config, default=str).encode()).hexdigest()


def _began_as(job: Job, folder: RunFolder) -> bool:
    """Return whether this very command began the folder's run, perhaps in an earlier version."""
    digest: str | None = folder.about().get("digest")
    if digest is None or digest == _digest(job.config):
        return digest is not None
    later = later_keys(job.config, SavedRun(folder).as_saved()).keys()
    return digest == _digest(without_keys(job.config, later - set(map(key_of, job.overrides))))


def _about(job: Job) -> dict[str, Any]:
    return {
        "digest": _digest(job.config),
        "action_mask": job.config["env"]["action_mask"],  # as it was asked for
        "overrides": job.overrides,
        "passwords": job.passwords,
        "preset": job.preset,
        "project": str(job.project),
        "sweep": job.sweep and os.path.relpath(job.sweep, job.folder),
        "trackers": job.config["tracker"],
        "versions": provenance.versions(),
        "git": provenance.git_state(),
    }


def resumed_config(run: SavedRun, overrides: Sequence[str]) -> tuple[Config, list[str]]:
    """Return the saved config with the overrides, and the keys that they change."""
    config, original = run.config(), run.folder.about()["overrides"]
    overrides = [word if word in original else quoted(word) for word in overrides]
    # Users repeat their first command with resume= added. Its choices of groups are no change.
    repeated = [w for w in overrides if w in original and "." not in w.partition("=")[0]]
    repeated += [
        w
        for w in overrides
        if w.startswith(("hydra.run.dir=", "tracker.")) and redact(w) in original
    ]
    repeated += [w for w in overrides if key_of(w) == "hydra.run.dir" and _names(w, run.folder)]
    # An env's argument that is a dict was merged into that of a file, and would now replace it.
    repeated += [w for w in overrides if w in original and ".kwargs." in key_of(w)]
    # A game's groups and opponents have been spelled out since.
    repeated += [
        w for w in overrides if w in original and key_of(w).split(".")[0] in game_defaults()
    ]
    own_envs.refuse_another_version(original, overrides)
    config, changed = with_changes(config, [word for word in overrides if word not in repeated])
    changes.check_resumable(changed)
    return check_outline(config), list(changed)


def _names(word: str, folder: RunFolder) -> bool:
    """Return whether an override's value is this folder."""
    config, _ = with_changes({"hydra": {"run": {"dir": None}}}, [word])
    return os.path.realpath(str(config["hydra"]["run"]["dir"])) == os.path.realpath(folder.path)


@contextlib.contextmanager
def resume(
    run: SavedRun, overrides: Sequence[str], secrets: Sequence[str] = ()
) -> Iterator[Launch]:
    """Build a saved run again, and load its checkpoint. `secrets` may supply its passwords."""
    folder, about = run.folder, run.folder.about()
    config, changed = resumed_config(run, overrides)
    config, lacking = with_passwords(config, about.get("passwords", {}), config, secrets)
    ranks = _prepare_process(config)
    if about["ranks"] != ranks.size():
        how = "without torchrun" if about["ranks"] == 1 else f"with {about['ranks']} torchrun ranks"
        raise UsageError(f"{folder.path} was started {how}. Resume it in the same way.")
    if config["engine"]["mode"] == "auto":
        config = with_values(config, {"engine.mode": run.config()["engine"]["mode"]})

    from runner.launch.restoring import restore
    from runner.runs.checkpoints import Checkpoints

    if about.get("action_mask") == "auto" and not Checkpoints(folder).files():
        # The run starts over. `auto` resets an env ahead of the first test, and so must this.
        config = with_values(config, {"env.action_mask": "auto"})
    with ExitStack() as cleanup:
        cleanup.enter_context((own := folder.of_rank(ranks.rank())).owned())
        loop, config = _make_loop(config, own, cleanup, f"Resuming {about['name']}")
        reasons = [f"{key} lacks its password" for key in lacking]
        config = _start_engine(loop, restore(loop, config, run, changed, reasons))
        if ranks.rank() == 0:
            # An old run stays without later keys, so that its first command still matches it.
            later = later_keys(config, run.as_saved()).keys() - set(changed)
            with writing("The run's folder", "Free some space, or resume a copy of it."):
                own_envs.save_named(folder.path, config)  # a copy that was lost, and is given again
                save_config(folder, without_keys(config, later))
        known = secrets_in([*secrets, *(word.partition("=")[2] for word in overrides)])
        yield _tracked(Launch(loop, folder), config, known, cleanup)


def _prepare_process(config: Config) -> ModuleType:
    """From here on, torch is imported. Returns `ranks`, with this process in its group."""
    if config["tracker"] and os.environ.get("RANK", "0") == "0":
        start_worker()  # its imports overlap with ours
    from runner.core import ranks

    ranks.join()
    return ranks


def _make_loop(
    config: Config, folder: RunFolder, cleanup: ExitStack, title: str
) -> "tuple[Loop, Config]":
    from runner.launch.build import build, modules_named
    from runner.launch.games import tell_of_game
    from runner.launch.groups import is_of_game
    from runner.training.loop import Loop

    trainer, tester, config = build(config, cleanup)
    log.info(title)
    if is_of_game(config):
        tell_of_game(config)
    settings = {name: config[name] for name in ("policy", "callbacks")}
    in_main = {name for name in targets_in(config) if name.startswith("__main__.")}
    return Loop(trainer, tester, folder, settings, modules_named(config) | in_main), config


def _start_engine(loop: "Loop", config: Config) -> Config:
    """Compile if that is due, and return the config with the mode. The policy must be final."""
    from runner.training.speed import start_engine

    def save_eager_mode() -> None:
        saved = SavedRun(loop.folder).as_saved()
        save_config(loop.folder, with_values(saved, {"engine.mode": "eager"}))

    start_engine(loop.trainer, config["engine"]["mode"], save_eager_mode)
    return with_values(config, {"engine.mode": loop.trainer.parts.engine.mode})


def _tracked(launch: Launch, config: Config, secrets: list[str], cleanup: ExitStack) -> Launch:
    """Have the trackers follow the run until `cleanup` ends. Only rank 0 is tracked."""
    loop, folder = launch
    if loop.folder is not folder:
        return launch
    if config["engine"]["dump"]:
        from runner.engine.dump import dump

        dump(loop.trainer.parts.engine, folder.path / "engine")
    feed = Feed(folder, secrets)
    loop.on_report = feed.notify

    @cleanup.callback
    def finish() -> None:
        feed.finish()
        # The tracker may have come by its run id only now. A full disk has been reported already.
        with contextlib.suppress(OSError):
            folder.write_result(folder.result(), loop.progress.metrics_bytes)

    return launch


def _refuse_if_taken(folder: RunFolder) -> None:
    # Beside run.json, config.yaml may be the leftover of a start that was killed.
    foreign = folder.config_file.exists() and not folder.lock_file.exists()
    if folder.exists() or foreign or folder.metrics_file.exists() or folder.checkpoints.exists():
        raise UsageError(
            f"{folder.path} already holds another run's files. Choose another hydra.run.dir, "
            f"or continue that run with resume={folder.path}."
        )
