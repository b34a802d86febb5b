"""The CPUs and the memory that a container or SLURM allows this process.

Python and psutil report the whole machine. joblib reads only the topmost cgroup, and so misses
the limits of systemd and SLURM.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_MEBIBYTE = 2**20


def allowed_cpus() -> int | None:
    """Return how many CPUs this process may keep busy, rounded up, or None without a limit."""
    counts = [_slurms("CPUS_PER_TASK") or _slurms("CPUS_ON_NODE")]
    for group in _cgroups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if period:
                counts.append(math.ceil(quota / period))
    return min(filter(None, counts), default=None)


def allowed_memory() -> int | None:
    """Return how many bytes this process may hold, or None without a limit."""
    mebibytes = _slurms("MEM_PER_NODE") or _slurms("MEM_PER_CPU") * _slurms("CPUS_ON_NODE")
    sizes = [mebibytes * _MEBIBYTE]
    for group in _cgroups("memory"):
        sizes += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(filter(None, sizes), default=None)


def _slurms(name: str) -> int:
    """Return one of the numbers that SLURM gives a job, or 0."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of all above it, in versions 1 and 2."""
    memberships = [line.split(":", 2) for line in _text(_PROCESS / "cgroup").splitlines()]
    for line in _text(_PROCESS / "mountinfo").splitlines():
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind != "cgroup2" and (kind != "cgroup" or controller not in options):
            continue
        root, mount = map(_unescaped, fields[3:5])  # a container mounts only its own branch
        for _, controllers, path in memberships:
            if (controller if kind == "cgroup" else "") in controllers.split(","):
                own = PurePosixPath(path)
                below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
                yield from (Path(mount, part) for part in (below, *below.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _numbers(group: Path, *files: str) -> list[int]:
    """Return the numbers in these files. `max` and -1, which mean no limit, are left out."""
    return [int(word) for file in files for word in _text(group / file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:  # not Linux, the other version's file, or a controller that is off
        return ""
