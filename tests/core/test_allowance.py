"""The limits of containers and of SLURM, from cgroup files laid out as Linux has them."""

import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.core import allowance, cores
from runner.core.errors import UsageError
from runner.core.memory import check_fits

pytestmark = pytest.mark.skipif(os.name != "posix", reason="cgroups have POSIX paths")

GIB, UNLIMITED_V1 = 2**30, 9223372036854771712
V2 = [("cgroup2", "rw,nsdelegate", "/", "fs")]


@pytest.fixture(autouse=True)
def _large_machine(monkeypatch):
    monkeypatch.setattr(allowance, "_PROCESS", Path("proc"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    for name in list(os.environ):
        if name.startswith("SLURM_") or name.endswith("OMP_NUM_THREADS"):
            monkeypatch.delenv(name)


def lay_out(memberships, mounts, files):
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for kind, options, root, folder in mounts:
        place = str(Path(folder).absolute()).replace(" ", r"\040")
        lines.append(f"30 22 0:26 {root} {place} rw,nosuid shared:4 - {kind} cgroup {options}")
    files = {**files, "proc/mountinfo": "\n".join(lines), "proc/cgroup": "\n".join(memberships)}
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def assert_allowed(cpus, memory):
    assert len(cores.core_ids()) == cpus
    check_fits(memory, "It", "Shrink it.")
    whose = "machine has" if memory == 512 * GIB else "job is allowed"
    with pytest.raises(UsageError, match=f"{whose} {memory / 1e9:,.1f} GB. Shrink it."):
        check_fits(memory + 1, "It", "Shrink it.")


def test_without_cgroups_the_machine_is_the_limit():
    assert_allowed(64, 512 * GIB)


@pytest.mark.parametrize(("quota", "cpus"), [(200_000, 2), (150_000, 2), (1000, 1), ("max", 64)])
def test_a_container_under_version_2(quota, cpus):
    lay_out(["0::/"], V2, {"fs/cpu.max": f"{quota} 100000", "fs/memory.max": 4 * GIB})
    assert_allowed(cpus, 4 * GIB)


@pytest.mark.parametrize(
    ("root", "folder"), [("/docker/a:b", ""), ("/", "docker/a:b/"), ("/", ""), ("/other", "")]
)
def test_a_container_under_version_1_wherever_its_branch_is_mounted(root, folder):
    lay_out(
        ["5:cpuset:/x", "4:memory:/docker/a:b", "3:cpu,cpuacct:/docker/a:b", "0::/init.scope"],
        [
            ("cgroup", "rw,cpuset", "/", "f s/cpuset"),
            ("cgroup", "rw,cpu,cpuacct", root, "f s/cpu"),
            ("cgroup", "rw,memory", root, "f s/memory"),
            ("cgroup2", "rw", "/", "f s/unified"),
        ],
        {
            f"f s/cpu/{folder}cpu.cfs_quota_us": 150_000,
            f"f s/cpu/{folder}cpu.cfs_period_us": 50_000,
            "f s/cpu/x/cpu.cfs_quota_us": 1,  # another process's
            "f s/cpu/x/cpu.cfs_period_us": 1,
            f"f s/memory/{folder}memory.limit_in_bytes": GIB,
        },
    )
    assert_allowed(3, GIB)


@given(st.lists(st.none() | st.integers(1, 600), min_size=4, max_size=4), st.booleans())
def test_the_tightest_of_nested_limits_holds(limits, is_v2):
    files = {}
    for group, limit in zip(["fs", "fs/a", "fs/a/job", "fs/a/job/step"], limits, strict=True):
        if is_v2:
            files[f"{group}/cpu.max"] = f"{limit * 100 if limit else 'max'} 100"
            files[f"{group}/memory.max"] = limit * GIB if limit else "max"
        else:
            files[f"{group}/cpu.cfs_quota_us"] = limit * 100 if limit else -1
            files[f"{group}/cpu.cfs_period_us"] = 100
            files[f"{group}/memory.limit_in_bytes"] = limit * GIB if limit else UNLIMITED_V1
    for old in [file for file in Path("fs").rglob("*") if file.is_file()]:
        old.unlink()
    mounts = V2 if is_v2 else [("cgroup", "rw,cpu,memory", "/", "fs")]
    lay_out([("0:" if is_v2 else "1:cpu,memory") + ":/a/job/step"], mounts, files)
    tightest = min(filter(None, limits), default=600)
    assert_allowed(min(64, tightest), min(512, tightest) * GIB)


@pytest.mark.parametrize(
    ("variables", "cpus", "gibibytes"),
    [
        ("CPUS_ON_NODE=8 CPUS_PER_TASK=4 MEM_PER_NODE=2048", 4, 2),
        ("CPUS_ON_NODE=6 MEM_PER_CPU=1024", 6, 6),
        ("CPUS_ON_NODE=32 MEM_PER_NODE=0", 16, 64),  # 0 asks for the whole node
        ("CPUS_PER_TASK= MEM_PER_NODE=many", 16, 64),
    ],
)
def test_slurms_limits_hold_where_no_cgroup_enforces_them(variables, cpus, gibibytes, monkeypatch):
    lay_out(["0::/"], V2, {"fs/cpu.max": "1600 100", "fs/memory.max": 64 * GIB})
    for variable in variables.split():
        monkeypatch.setenv(*f"SLURM_{variable}".split("="))
    assert_allowed(cpus, gibibytes * GIB)


def test_two_of_slurms_jobs_on_one_node_do_not_wait_for_each_other(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setattr(cores.time, "sleep", lambda seconds: seconds and pytest.fail("it waits"))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with cores.reserved(1, Path("locks")):
        monkeypatch.setenv("SLURM_JOB_ID", "2")
        with cores.reserved(1, Path("locks")):
            assert len(list(Path("locks").glob("*/*/0"))) == 2


@pytest.mark.parametrize(
    ("text", "threads"), [("1", 1), (" 2,1", 2), ("99", 8), ("", 8), ("0", 8), ("all", 8)]
)
def test_omp_num_threads_bounds_the_threads_and_not_the_cores(text, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert (cores.within_thread_limit(8), len(cores.core_ids())) == (threads, 64)
