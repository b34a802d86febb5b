"""Show the policies, wrappers and presets, those in ./conf too."""

from collections import defaultdict
from pathlib import Path

from rich.table import Table

from runner.cli import arguments
from runner.config import sources
from runner.terminal import console


def main(words: list[str]) -> int:
    """Run `list`, and return its exit status."""
    arguments.Parser("list", __doc__).parse_args(words)
    sources.make_importable(Path.cwd())
    console.out.print(_policies(), soft_wrap=False)
    for group in ("wrapper", "buffer", "reward", "experiment"):
        if names := sources.options(group):
            console.out.print(f"\n{group}=", style="bold")
            console.out.print(", ".join(names), soft_wrap=False)
    console.out.print()
    console.out.print(_presets(), soft_wrap=False)
    console.out.print(f"\nFor a policy's keys:  {console.command('policy=ppo', '--cfg', 'job')}")
    return 0


def _policies() -> Table:
    from runner.config.catalogue import catalogue
    from runner.policies.base import ALL_ACTIONS, ANY_ACTIONS

    table = console.table(["policy=", "trainer", "observations", "actions"])
    entries = sorted(catalogue().items(), key=lambda item: item[1].trainer, reverse=True)
    for name, (policy, trainer) in entries:
        actions = ", ".join(
            space.__name__ for space in ALL_ACTIONS if space in policy.action_spaces
        )
        actions = "any" if {*ANY_ACTIONS} <= {*policy.action_spaces} else actions
        table.add_row(name, trainer, "discrete" if policy.tabular else "any", actions)
    return table


def _presets() -> Table:
    policies = defaultdict(list)
    for preset in sources.options("preset"):
        policy, _, env = preset.partition("/")
        policies[env or "(by preset=NAME)"].append(policy)
    table = console.table(["presets for", "policy="])
    for env, names in sorted(policies.items()):
        table.add_row(env, ", ".join(names))
    return table
