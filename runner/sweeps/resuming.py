"""`resume=SWEEP` as the multirun that began the sweep, with what the user has changed."""

from collections.abc import Sequence
from pathlib import Path

from runner.config.overrides import is_hydras, key_of, prepared, split_flags
from runner.config.values import written
from runner.core.errors import UsageError
from runner.core.passwords import redact
from runner.launch import own_envs
from runner.sweeps.folder import SweepFolder
from runner.sweeps.session import CommandOptions

_MAY_CHANGE = ("hydra/launcher", "hydra.launcher.", "hydra.sweeper.n_", "hydra.sweeper.max_batch")


def command_for(folder: SweepFolder, arguments: Sequence[str]) -> tuple[list[str], CommandOptions]:
    """Return the command line that continues this sweep, and the changes to its jobs."""
    about, saved = folder.about(), folder.settings()["hydra"]
    overrides, flags = split_flags(arguments)
    if extra := [flag for flag in flags if flag not in ("-m", "--multirun", *about["flags"])]:
        raise UsageError(f"resume= continues a sweep as it began, and does not take {extra[0]}.")
    own_envs.refuse_another_version(about["overrides"], overrides)
    # Users repeat their first command with resume= added, and passwords must be given again.
    given = {redact(word): word for word in prepared(overrides)}
    original = [_as_given_again(word, given) for word in about["overrides"]]
    hydra = list(filter(is_hydras, given))
    changes = [word for word in given if word not in hydra]
    hydra = [word for word in hydra if key_of(word) not in ("hydra.mode", "hydra.sweep.dir")]
    for word in hydra:
        if word not in saved and not key_of(word).startswith(_MAY_CHANGE):
            raise UsageError(
                f"{key_of(word)} cannot change in a resume. It may change the launcher and its "
                "settings, hydra.sweeper.n_trials, and what the resume of a run may change."
            )
    if any(key_of(word) == "hydra/launcher" and word not in saved for word in hydra):
        saved = [word for word in saved if not key_of(word).startswith("hydra.launcher.")]
    saved = [word for word in saved if key_of(word) not in map(key_of, hydra)]
    place = f"hydra.sweep.dir={written(str(folder.path))}"
    command = [*original, *saved, *hydra, place, *about["flags"], "--multirun"]
    return command, CommandOptions(about["flags"], resumes=True, changes=changes)


def _as_given_again(word: str, given: dict[str, str]) -> str:
    """Take an original override out of `given`, where it may have its password and lack its +."""
    bare = word.lstrip("+")
    if given.get(bare, bare) != bare:
        return word.removesuffix(bare) + given.pop(bare)
    return given.pop(word, word)


def project_of(folder: SweepFolder) -> Path:
    """Return where the sweep was started, since its relative paths and its ./conf are there."""
    project = Path(folder.about()["project"])
    return project if project.is_dir() else Path.cwd()
