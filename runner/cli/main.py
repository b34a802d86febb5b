"""Chooses the command, and turns its outcome into an exit status."""

import importlib
import os
import pkgutil
import sys
import textwrap

from runner.cli import commands
from runner.core.errors import TrainingError, UsageError, suggest

_COMMANDS = [name for _, name, _ in pkgutil.iter_modules(commands.__path__)]

HELP = """\
Train, track and resume reinforcement-learning agents.

Train
  python -m runner env=Pendulum-v1 policy=sac
  python -m runner env=CartPole-v1 policy=ppo collector.num_envs=4 trainer.total_steps=2e5
  python -m runner env=my_envs:Maze-v0 +env.kwargs.size=9 policy=dqn policy.lr=lin_1e-3
  python -m runner policy=iql dataset=pendulum.hdf5
  python -m runner env=pettingzoo:classic/tictactoe-v3 policy=dqn 'opponent=[self,pool]'
  python -m runner experiment=NAME                       conf/experiment/NAME.yaml
  python -m runner resume=RUN_OR_SWEEP [trainer.total_steps=2e6]
  python -m runner convert FILE --policy P --env ID --output FILE   from RL Zoo's settings

Sweep and tune
  python -m runner -m env=CartPole-v1 policy=ppo,dqn seed=0,1,2 [hydra/launcher=joblib]
  python -m runner -m env=CartPole-v1 policy=ppo hydra/sweeper=optuna 'policy.lr=interval(0,1e-3)'

Find runs
  python -m runner runs [FOLDER] [KEY=VALUE ...] [--since 7d] [--sort score] [--json]
  python -m runner diff RUN RUN                          settings, versions and commits

Use a run (RUN is its folder, one of its checkpoints, or its MLflow id)
  python -m runner evaluate RUN_OR_SWEEP [--episodes N] [--seed S] [--video FILE] [--json]
  python -m runner evaluate RUN RUN...                   in a game: play each other, and rate them
  python -m runner record RUN --steps N --output FILE
  python -m runner export RUN --output FILE.onnx|FILE.pt2
  python -m runner report RUN_OR_SWEEP... --output FILE.html
  python -m runner sync RUN                              send what its trackers still lack
  python -m runner list | ui                             what there is; MLflow's table of runs

Choose
  env=      any Gymnasium or PettingZoo id, or MODULE:ID
{groups}

Add --cfg job to see every key with its value; docs/configuration.md explains them.
Files in ./conf and modules in this folder are found by themselves."""


def main(arguments: list[str]) -> int:
    """Run the command that the arguments name, and return its exit status."""
    if (
        not arguments
        or arguments[0] == "help"
        or (_wants_help(arguments) and arguments[0] not in _COMMANDS)
    ):
        print(_help())
        return 0
    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115  # under torchrun, rank 0 speaks for all
    from runner.terminal import console

    console.show_log()
    sys.excepthook = lambda kind, error, frames: console.print_traceback(error)
    try:
        return _run(arguments)
    except UsageError as error:
        console.error(str(error))
        return 2
    except TrainingError as error:
        console.error(str(error))
        return 1
    except KeyboardInterrupt as interrupt:
        return int(getattr(interrupt, "exit_status", 130))


def _wants_help(arguments: list[str]) -> bool:
    return "--help" in arguments or "-h" in arguments


def _run(arguments: list[str]) -> int:
    first, *rest = arguments
    if first in _COMMANDS:
        module = importlib.import_module(f"runner.cli.commands.{first}")
        return int(module.main(rest))
    if first.isidentifier():
        raise UsageError(
            f"There is no command {first}. {suggest(first, _COMMANDS)} To train, write KEY=VALUE."
        )
    from runner.cli import train

    return train.main(arguments)


def _help() -> str:
    from runner.config.sources import options

    lines = [
        textwrap.fill(
            ", ".join(names), 96, initial_indent=f"  {group + '=':<10}", subsequent_indent=" " * 12
        )
        for group in ("policy", "wrapper", "tracker")
        if (names := options(group))
    ]
    return HELP.format(groups="\n".join(lines))
