"""The families of envs, which bring their own wrappers and presets."""

import re

# By the start of their ids. Each has a file in conf/env/family/, and may have presets.
_FAMILIES = {
    "atari": "ALE/",
    "minatar": "MinAtar/",
    "vizdoom": "Vizdoom",
    "mujoco": r"(Ant|HalfCheetah|Hopper|Humanoid|Inverted(Double)?Pendulum|Walker2d)-v",
}


def family_of(env_id: str) -> str | None:
    """Return the family of envs that an id belongs to, such as atari, or None."""
    return next((name for name, start in _FAMILIES.items() if re.match(start, env_id)), None)
