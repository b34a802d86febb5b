"""W&B's own settings, read without the second that importing it takes.

W&B would look for its file in the working directory, which need not be the project.
"""

import configparser
import os
from pathlib import Path

from runner.core.errors import UsageError

MODES = ("disabled", "offline", "online")  # from the one that sends least
_SYNONYMS = {"dryrun": "offline", "run": "online", "shared": "online"}
_VARIABLES = {name: f"WANDB_{name.upper()}" for name in ("mode", "project", "entity", "base_url")}
_VARIABLES |= {"run_name": "WANDB_NAME", "run_group": "WANDB_RUN_GROUP", "root_dir": "WANDB_DIR"}


def read(folder: Path) -> dict[str, str]:
    """Return the settings that hold in a folder: the variables, over its file, over the user's."""
    files = [Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings")]
    # `wandb offline` writes below WANDB_DIR, where that is set.
    for root in (folder, folder / Path(os.environ.get("WANDB_DIR", "")).expanduser()):
        files.append(root / (".wandb" if os.path.exists(root / ".wandb") else "wandb") / "settings")
    parser = configparser.ConfigParser(interpolation=None, default_section="default")
    for file in files:
        try:
            parser.read(file.expanduser(), "utf-8-sig")
        except (configparser.Error, UnicodeError) as error:
            raise UsageError(
                f"W&B's settings in {file} cannot be read. Mend or remove that file."
            ) from error
    found = {name: os.environ.get(key, "") for name, key in _VARIABLES.items()}
    saved = {name: value for name, value in parser.defaults().items() if name != "root_dir"}
    return {name: value for name in found if (value := found[name] or saved.get(name))}


def mode_in(folder: Path) -> str:
    """Return which of MODES W&B is set to in a folder."""
    asked = read(folder).get("mode", "online")
    if (mode := _SYNONYMS.get(asked, asked)) not in MODES:
        raise UsageError(
            f"W&B has no mode {asked}. Set WANDB_MODE, or the mode in its settings file, to "
            "online, offline or disabled."
        )
    return mode
