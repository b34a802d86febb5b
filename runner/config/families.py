"""The families of envs, which bring their own wrappers and presets."""

import re
import sys

from runner.core.env_packages import module_of, package_of

_MUJOCO = r"(Ant|HalfCheetah|Hopper|Humanoid|Inverted(Double)?Pendulum|Walker2d)-v"
_ALWAYS = ("ALE/", "MinAtar/", "Vizdoom")  # whoever has registered the id, as for a level of theirs


def family_of(env_id: str) -> str | None:
    """Return the family of an id without a `module:`, such as atari, or None.

    Each has a file in conf/env/family/, and may have presets.
    """
    if ":" in env_id or not (package := package_of(env_id)):
        return "mujoco" if re.match(_MUJOCO, env_id) else None
    # A script may have registered a Pong-v0 of its own.
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env_id)
    is_another = spec and not package.holds(module_of(spec.entry_point))
    return None if is_another and not env_id.startswith(_ALWAYS) else package.family


def late_family(env_id: str) -> str | None:
    """Return the family of an id whose command may do its own preprocessing.

    These are PACKAGE:ID and Atari's older ids, which programs have used with wrappers of their own.
    """
    family = family_of_any(env_id)
    is_older_atari = family == "atari" and not env_id.startswith(_ALWAYS)
    return family if ":" in env_id or is_older_atari else None


def family_of_any(env_id: str) -> str | None:
    """Return the family of an id, which may also be written PACKAGE:ID."""
    module, _, name = env_id.rpartition(":")
    if not module:
        return family_of(name)
    package = package_of(name)
    return package.family if package and package.holds(module) else None
