"""Where Hydra hands a multirun over.

Its own sweepers cannot resume and save any password, and it takes no others from our package.
"""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig


@dataclass
class SweepRequested(BaseException):  # Hydra turns a callback's Exception into a warning
    """Raised out of Hydra when a command turns out to be a sweep, with its composed config."""

    config: DictConfig
    loader: ConfigLoader
    overrides: list[str] = field(default_factory=list)  # as the user wrote them


class SweepWatcher(Callback):
    """The Hydra callback that takes a multirun away from Hydra's own sweeper."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        raise SweepRequested(config, GlobalHydra.instance().config_loader())
