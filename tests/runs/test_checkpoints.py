"""What checkpoints cost, and what happens when their files or their disk let them down."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL, assert_same_run, interrupted, report, resume, train, weights, words
from hypothesis import given, settings
from hypothesis import strategies as st

import runner
from runner.core import memory
from runner.data import Buffer
from runner.replay import frames
from runner.runs import archive, blocks
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder

ROW = np.dtype([("obs", "f4", 24), ("done", "?")], align=True)
# Its buffer is large enough to be stored in blocks.
RUN = (
    f"env=CartPole-v1 policy=dqn {SMALL} trainer.warmup_steps=4000 trainer.update_per_step=0.02",
    "trainer.total_steps=6000 trainer.step_per_epoch=1000 trainer.episode_per_test=1",
)


def sizes(folder="."):
    return {file: file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
def test_a_checkpoint_writes_what_changed_and_the_folder_stays_bounded():
    rows, rng = np.zeros(1_000_000, ROW), np.random.default_rng(0)
    rows["obs"][:, 0] = np.arange(len(rows))
    checkpoints, before = Checkpoints(RunFolder(Path())), {}
    for step in range(40):
        rows["obs"][step * 10_000 :][:10_000] = rng.random((10_000, 24))
        checkpoints.save(step, {"trainer": {"buffer": np.split(rows, 2)}}, keep=2)
        now = sizes()
        written = sum(size for file, size in now.items() if file not in before)
        # Now and then, what is left of a mostly outdated file is written again.
        assert written < rows.nbytes * (1.01 if step == 0 else 0.1)
        assert sum(now.values()) < 1.7 * rows.nbytes
        before = now
    loaded = Checkpoints(RunFolder(Path())).load_newest()["trainer"]["buffer"]
    assert np.array_equal(np.concatenate(loaded), rows)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(0, 4999), st.integers(0, 3000), st.booleans()), min_size=2, max_size=6
    )
)
def test_every_kept_checkpoint_comes_back_whole(changes):
    shutil.rmtree("checkpoints", ignore_errors=True)
    rows, copies = np.zeros(5000, ROW), []
    checkpoints = Checkpoints(RunFolder(Path()))
    for step, (start, count, restarted) in enumerate(changes):
        if restarted:
            checkpoints = Checkpoints(RunFolder(Path()))
            checkpoints.load_newest()
        rows["obs"][start : start + count] = step + 1
        checkpoints.save(step, {"trainer": {"buffer": {"rows": rows[: 1000 + start]}}}, keep=2)
        copies.append(rows[: 1000 + start].copy())
    for file, copy in zip(checkpoints.files(), copies[-2:], strict=True):
        assert np.array_equal(checkpoints.load(file)["trainer"]["buffer"]["rows"], copy)


@settings(max_examples=25)
@given(st.integers(1, 9), st.lists(st.sampled_from("lllirs"), min_size=1, max_size=30))
def test_just_the_newest_stay_with_their_blocks(keep, events):
    """Lasting, interim, after a restart, or at the same step again."""
    shutil.rmtree("checkpoints", ignore_errors=True)
    checkpoints, step, lasting = Checkpoints(RunFolder(Path())), 0, {}
    for number, event in enumerate(events):
        checkpoints = Checkpoints(RunFolder(Path())) if event == "r" else checkpoints
        step += event != "s"
        state = {"trainer": {"buffer": np.full(10_000, number)}}
        file = checkpoints.save(step, state, keep, interim=event == "i")
        lasting |= {} if event == "i" else {file: number}
        expected = dict(list(lasting.items())[-keep:]) | {file: number}
        assert checkpoints.files() == sorted(expected)
    for file, number in expected.items():
        assert np.asarray(checkpoints.load(file)["trainer"]["buffer"])[-1] == number


@pytest.mark.parametrize("keep", [1000, 40])
def test_a_save_reads_few_others_however_many_stay(keep, monkeypatch):
    reads = []
    monkeypatch.setattr(
        "runner.runs.checkpoints.load_tree",
        lambda *given, **named: reads.append(given) or archive.load_tree(*given, **named),
    )
    checkpoints = Checkpoints(RunFolder(Path()))
    for step in range(120):
        checkpoints.save(step, {"trainer": {"buffer": np.full(8192, step)}}, keep)
    assert len(reads) <= 4 * 120
    assert len(list(Path("checkpoints/blocks").iterdir())) <= 1.25 * len(checkpoints.files())


def random_rows(buffer, count, rng):
    rows = np.zeros(count, buffer.row_type)
    for side in ("obs", "next_obs"):
        rows[side] = rng.integers(256, size=rows[side].shape)
    return rows


@pytest.mark.parametrize(
    "space", [Box(0, 255, (1500,)), Box(0, 255, (1, 80, 80), np.uint8)], ids=["rows", "frames"]
)
@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["add", "add", "extend", "extend", "set", "truncate", "clear"]),
            st.integers(0, 1),
            st.integers(1, 70),
        ),
        min_size=4,
        max_size=10,
    )
)
@pytest.mark.slow
def test_a_checkpoint_misses_no_change_to_a_buffer(space, monkeypatch, changes):
    monkeypatch.setattr(memory, "PIECE_BYTES", 300_000)
    monkeypatch.setattr(frames, "PIECE_BYTES", 300_000)
    shutil.rmtree("checkpoints", ignore_errors=True)
    buffer, loaded = (Buffer(space, Discrete(2), 2, size=120) for _ in range(2))
    checkpoints, rng = Checkpoints(RunFolder(Path())), np.random.default_rng(0)
    for step, (change, env_id, count) in enumerate([("add", 0, 40), *changes]):
        if change == "add":
            buffer.add([env_id] * count, random_rows(buffer, count, rng))
        elif change == "extend":
            buffer.extend(env_id, random_rows(buffer, count, rng))
        elif change == "set" and len(buffer):
            buffer.set([rng.choice(buffer.indices())], random_rows(buffer, 1, rng))
        elif change == "truncate":
            buffer.truncate(env_id)
        elif change == "clear":
            buffer.clear()
            buffer.extend(env_id, random_rows(buffer, count, rng))
        checkpoints.save(step, {"trainer": {"buffer": buffer.state_dict()}}, keep=1)
        loaded.load_state_dict(Checkpoints(RunFolder(Path())).load_newest()["trainer"]["buffer"])
        np.testing.assert_equal(loaded.transitions(), buffer.transitions())


def test_a_checkpoint_reads_only_the_new_rows_and_nothing_writes_behind_its_back(monkeypatch):
    buffer, rng = Buffer(Box(0, 255, (11,)), Discrete(2), 4, size=200_000), np.random.default_rng(0)
    checkpoints, hashed, digest = Checkpoints(RunFolder(Path())), [], blocks.xxh3_128_digest
    monkeypatch.setattr(blocks, "xxh3_128_digest", lambda b: hashed.append(len(b)) or digest(b))
    for step, count in enumerate([49_900, 250]):
        hashed.clear()
        for env_id in range(4):
            buffer.extend(env_id, random_rows(buffer, count, rng))
        checkpoints.save(step, {"trainer": {"buffer": buffer.state_dict()}}, keep=1)
    assert 0 < sum(hashed) < 0.05 * buffer.rows.nbytes
    with pytest.raises(ValueError, match="read-only"):
        buffer.rows["reward"][0] = 1


def test_a_cut_block_is_damaged_even_if_the_memory_holds_what_is_missing(monkeypatch):
    store = blocks.BlockStore(Path("blocks"))
    tree, (name,) = store.store({"rows": np.zeros(100_000, np.uint8)})
    file = Path("blocks", name)
    file.write_bytes(file.read_bytes()[:-9])
    monkeypatch.setattr(np, "empty", np.zeros)
    with pytest.raises(archive.DamagedError):
        store.open(tree, [name])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A straight run, and one that was interrupted."""
    root = tmp_path_factory.mktemp("runs")
    return train(*RUN, f"hydra.run.dir={root}/a").path, interrupted(5500, *RUN, folder=root / "b")


@pytest.fixture
def copy(runs):
    return shutil.copytree(runs[1], Path("moved here").absolute())


@pytest.mark.parametrize("fault", ["none", "flipped", "cut", "deleted"])
@pytest.mark.slow
def test_a_moved_run_resumes_even_with_its_newest_blocks_damaged(fault, runs, copy, caplog):
    older, newer = (set(archive.load_tree(f)["block_files"]) for f in sorted(copy.glob("*/step-*")))
    file = copy / "checkpoints/blocks" / (newer - older).pop()
    if fault == "deleted":
        file.unlink()
    elif fault != "none":
        content = file.read_bytes()
        file.write_bytes(content[:-9] if fault == "cut" else bytes([content[0] ^ 1]) + content[1:])
    assert_same_run(resume(copy).path, runs[0])
    assert ("Falling back" in caplog.text) is (fault != "none")


@pytest.mark.slow
def test_an_older_checkpoint_can_be_named_and_the_later_one_is_kept(runs, copy):
    older, newer = sorted(copy.glob("*/step-*"))
    with pytest.raises(runner.UsageError, match="older checkpoint"):
        resume(older, "policy.lr=0")
    assert_same_run(resume(older).path, runs[0])
    assert (copy / "checkpoints/set-aside" / newer.name).exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("all damaged", "no sound checkpoint"),
        ("newer", "Upgrade the runner"),
        ("in use", "Another process"),
    ],
)
@pytest.mark.slow
def test_a_run_that_cannot_resume_is_left_untouched(fault, message, copy, monkeypatch):
    files = sorted(copy.glob("*/step-*"))
    if fault == "newer":
        monkeypatch.setattr(archive, "FORMAT_VERSION", 99)
        archive.save_tree(files[-1], {})
    for file in files if fault == "all damaged" else []:
        file.write_bytes(b"")
    hold = "import sys, filelock; l = filelock.FileLock(sys.argv[1]); l.acquire(); print(); input()"
    lock = RunFolder(copy).lock_file if fault == "in use" else "other.lock"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold, lock], **pipes) as other:
        other.stdout.readline()
        before = sizes(copy)
        with pytest.raises(runner.UsageError, match=message):
            resume(copy)
        assert sizes(copy) == before
        other.communicate(b"\n")


@pytest.mark.slow
def test_a_full_disk_gets_a_message_and_the_run_resumes(runs):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount -t tmpfs x ."]).returncode:
        pytest.skip("needs a mount namespace")
    Path("disk").mkdir()
    script = (
        'mount -t tmpfs -o size=350k x disk && "$@"; status=$?; cp -r disk/run run; exit $status'
    )
    arguments = words(*RUN, "tracker=[] ~preset device=cpu hydra.run.dir=disk/run")
    command = [*private, script, "sh", sys.executable, "-m", "runner", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "The disk is full" in done.stderr
    assert 0 < report("run")["env_steps"] < 6000
    assert_same_run(resume("run").path, runs[0])


def test_init_from_takes_the_networks_and_not_the_optimizer(runs):
    source = runner.load(runs[0]).state_dict()
    new = weights(train(*RUN, f"init_from={runs[0]} seed=1 trainer.total_steps=1").path)
    for name in ("q.layers.0.weight", "target.network.layers.0.weight"):
        assert new[name].equal(source["q.layers.0.weight"])
    assert new["optimizer.rule.steps"] == 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy.hidden_sizes=[8]", "built differently"),
        ("policy.activation=tanh", "built differently"),
        ("policy.normalize_obs=true", "normalize_obs=false"),
        ("env=Acrobot-v1", "other spaces"),
        ("policy=ppo policy.normalize_obs=false", "same family"),
    ],
)
def test_init_from_refuses_networks_that_do_not_fit(override, message, runs):
    with pytest.raises(runner.UsageError, match=message):
        train(f"env=CartPole-v1 policy=dqn {SMALL} init_from={runs[0]}", override)
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_kills_at_random_moments():
    script = Path(__file__).parents[2] / "benchmarks/crashes.py"
    command = [sys.executable, script, "--kills=12", "--kills-per-run=3", "--tracker=[]"]
    summary, most_common, *_ = subprocess.check_output(command, text=True).splitlines()
    assert (summary[:8], most_common.split()[1]) == ("12 kills", "exact")
