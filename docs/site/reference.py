"""A MkDocs hook that appends the public names' docstrings to reference.md."""

import json
import re
from pathlib import Path

import griffe
from mkdocs.exceptions import PluginError

ROOT = Path(__file__).parents[2]
# The members that the manual describes; * is all. A dataclass's fields are in its signature.
MEMBERS = {
    "Agent": "*",
    "Callback": "*",
    "Result": "curves",
    "Run": "log",
    "Collector": "take_steps take_episodes collect reset",
    "Summary": "returns lengths return_mean return_std length_mean length_std success_rate",
    "Episode": "total_reward length",
    "TensorEnv": "reset step observe render",
    "Buffer": "add extend truncate clear indices transitions get set previous next unfinished "
    "sample sample_indices save",
    "PrioritizedBuffer": "set_priorities chances",
    "Dataset": "join fingerprint ends",
    "Sampler": "draw read indices",
    "Policy": "action_spaces state_size extra_fields act act_from update updates make_sampler "
    "allowed",
    "NeuralPolicy": "network optimize",
    "QLearning": "use_network q_network loss q_values next_action",
    "ActorCritic": "use_critics fit_critics",
    "PolicyGradient": "pi_and_value advantage",
    "Reward": "forward update needs_dataset network optimize",
    "Transitions": "*",
    "Act": "*",
    "Batch": "*",
    "Minibatch": "*",
    "Noise": "normal uniform",
    "Optimizer": "step",
    "Target": "follow",
    "Rate": "value",
}


def on_page_markdown(markdown, page, **_):
    """Add a section for each package in the table of public names, with all of its `__all__`."""
    if page.file.src_uri != "reference.md":
        return markdown
    runner = griffe.load("runner", search_paths=[ROOT], allow_inspection=False)
    table, parts = (ROOT / "docs/python.md").read_text("utf-8"), [markdown]
    for path, cell in re.findall(r"(?m)^\| `(runner[\w.]*)` \|(.*?)\|", table):
        package = runner.modules_collection[path]
        parts.append(f"## `{path}`")
        # First the names for Python, and then those that only a config's `_target_` needs.
        for name in dict.fromkeys([*re.findall(r"\w+", cell), *map(str, package.exports)]):
            options = {"members": _members(package[name]), "inherited_members": name == "Buffer"}
            parts.append(f"::: {path}.{name}\n    options: {json.dumps(options)}")
    return "\n\n".join(parts)


def _members(public):
    names = MEMBERS.get(public.name, "").split()
    if names == ["*"]:
        return [name for name in public.members if not name.startswith("_")]
    if gone := [name for name in names if name not in public.all_members]:
        raise PluginError(f"{public.path} has no member {gone[0]}")
    return names
