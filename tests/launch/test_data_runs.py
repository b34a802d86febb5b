"""From a run to a dataset, and from a dataset to a run."""

import json
import re
import shlex
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import toys
import yaml
from dataset_files import d4rl, minari_dataset, write
from helpers import SMALL, SPY, assert_same_run, interrupted, resume, train, words
from toys import Spy

import runner
from runner.cli.commands import record as command
from runner.config.compose import compose
from runner.data import load
from runner.deploy.recording import record
from runner.launch.dataset_env import with_env_of_dataset
from runner.launch.saved import SavedRun
from runner.report import labels
from runner.report.sources import read_folders

QUICK = f"{SMALL} engine.mode=eager trainer.total_steps=2 trainer.batch_size=4"
BOX = "env=toys:Counter +env.kwargs.length=4 +env.kwargs.box=[[0],[10]]"


def teacher(*overrides):
    return train(*overrides, QUICK, "trainer.episode_per_test=1").path


def saved_config(result):
    return yaml.safe_load((result.path / "config.yaml").read_text())


@pytest.mark.slow
def test_noise_has_the_size_asked_for_and_the_env_gets_what_is_stored():
    run = SavedRun.find(teacher(BOX, "policy=sac"))
    plain, noisy, wild = (record(run, 400, 0, noise)[0].rows["action"] for noise in (0, 0.1, 9))
    assert np.std(noisy - plain) == pytest.approx(0.5, rel=0.1)
    assert (wild.min(), wild.max()) == (0, 10)
    np.testing.assert_array_equal(toys.made[-1].actions, wild)
    np.testing.assert_array_equal(record(run, 50, 0, 0.1)[0].rows["action"], noisy[:50])
    assert (record(run, 50, 1, 0.1)[0].rows["action"] != noisy[:50]).all()


def test_noise_on_discrete_actions_is_a_chance():
    run = SavedRun.find(teacher("env=toys:Constant policy=dqn"))
    best = runner.load(run.folder.path).act(np.float32([1]))
    assert np.mean(record(run, 600, 0, 0.5)[0].rows["action"] != best) == pytest.approx(
        0.25, abs=0.06
    )
    with pytest.raises(runner.UsageError, match="up to 1"):
        record(run, 1, 0, 2)


@pytest.mark.slow
def test_a_recording_brings_its_env_its_wrappers_and_their_preset():
    limited = "wrapper=[time_limit] wrapper.time_limit.max_episode_steps=3"
    run = teacher(BOX, limited, "policy=sac")
    command.main(words(f"{run} --steps 9 --noise 0.2 --output data.hdf5"))
    result = train("policy=bc dataset=data.hdf5 +env.kwargs.reward=2", QUICK)
    assert set(result.test_returns) == {6}
    assert saved_config(result)["env"]["kwargs"] == {"length": 4, "box": [[0], [10]], "reward": 2}

    data = load("data.hdf5")
    data.env = {"env": {**data.env["env"], "id": "Counter"}, "wrapper": {}}
    data.save("plain.hdf5")
    Path("conf/preset/bc").mkdir(parents=True)
    Path("conf/preset/bc/Counter.yaml").write_text("# @package _global_\npolicy:\n  lr: 0.125\n")
    result = runner.run(words("policy=bc dataset=plain.hdf5 tracker=[] device=cpu", QUICK))
    assert (saved_config(result)["policy"]["lr"], set(result.test_returns)) == (0.125, {4})


def test_a_dataset_may_name_every_wrapper_that_is_shipped():
    folder = Path(__file__).parents[2] / "conf/wrapper"
    targets = re.findall(r"_target_: (\S+)", "".join(f.read_text() for f in folder.glob("*.yaml")))
    data = load(write("data.npz", d4rl()))
    data.env = {"env": {"id": "toys:Counter"}, "wrapper": [{"_target_": name} for name in targets]}
    data.save("data.hdf5")
    job = with_env_of_dataset(compose(["policy=bc", "dataset=data.hdf5"]))
    assert len(job.config["wrapper"]) == len(targets) > 5


@pytest.mark.parametrize("section", ["wrapper", "kwargs"])
def test_a_dataset_cannot_name_code_to_run(section):
    trap = {"trap": {"_target_": "os.makedirs", "name": "sprung"}}
    data = load(write("data.npz", d4rl()))
    data.env = {"env": {"id": "toys:Counter", "kwargs": {}}, "wrapper": {}}
    (data.env if section == "wrapper" else data.env["env"])[section] = trap
    data.save("data.hdf5")
    with pytest.raises(runner.UsageError, match=r"os\.makedirs.*Give env="):
        train("policy=bc dataset=data.hdf5", QUICK)
    assert (
        train("policy=bc dataset=data.hdf5 trainer.episode_per_test=0", QUICK).gradient_steps == 2
    )
    assert not Path("sprung").exists()


@pytest.mark.usefixtures("minari_home")
@pytest.mark.slow
def test_a_minari_recording_is_read_by_minari_and_holds_the_same_rows():
    run = teacher("env=CartPole-v1 env.max_episode_steps=7 policy=dqn")
    for output in ("--minari pole/short-v0", "--output data.hdf5"):
        command.main(words(f"{run} --steps 30 --noise 0.5 {output}"))
    theirs = minari.load_dataset("pole/short-v0")
    assert list(minari.list_local_datasets()) == ["pole/short-v0"]
    assert [len(episode) for episode in theirs] == [7, 7, 7, 7, 2]
    assert theirs.recover_environment().spec.max_episode_steps == 7
    assert load("pole/short-v0").fingerprint == load("data.hdf5").fingerprint
    assert set(train("policy=bc dataset=pole/short-v0", QUICK).test_lengths) == {7}
    with pytest.raises(runner.UsageError, match="exists"):
        command.main(words(f"{run} --steps 1 --minari pole/short-v0"))

    by_class = teacher("env=toys:Counter policy=dqn")  # Minari cannot describe its entry point
    command.main(words(f"{by_class} --steps 20 --minari toys/counter-v0"))
    assert [len(episode) for episode in minari.load_dataset("toys/counter-v0")] == [10, 10]


@pytest.mark.usefixtures("minari_home")
def test_without_an_env_training_runs_without_tests():
    minari_dataset("short-v0")
    result = train("policy=bc dataset=short-v0", QUICK)
    assert (result.gradient_steps, result.best_return) == (2, None)
    assert resume(result.path, "trainer.total_steps=4").gradient_steps == 4
    assert runner.load(result.path).act(np.float32([1])) in (0, 1)
    with pytest.raises(runner.UsageError, match="trained without an env"):
        record(SavedRun.find(result.path), 1, 0)


@pytest.mark.parametrize("episodes", [0, 1])
def test_a_file_without_spaces_takes_the_env_s(episodes):
    write("data.npz", d4rl())
    run = f"policy=bc dataset=data.npz trainer.episode_per_test={episodes} {QUICK}"
    assert runner.load(train(BOX, run).path).action_space == gym.spaces.Box(0, 10, (1,))
    with pytest.raises(runner.UsageError, match=r"data\.npz: each row of observations"):
        train("env=Pendulum-v1", run)


@pytest.mark.slow
def test_buffer_load_starts_a_run_from_data_and_a_resume_needs_no_file():
    write("data.npz", d4rl(actions=np.float32([0, 2.5, 5, 7.5, 10, 5, 5])))
    run = words(BOX, f"policy=sac {SMALL} engine.mode=eager buffer.load=data.npz")
    run += words("collector.num_envs=2 trainer.total_steps=12 trainer.warmup_steps=0")
    run += words("trainer.batch_size=4 trainer.episode_per_test=0 buffer=prioritized")
    with pytest.raises(runner.UsageError, match=r"7 transitions.*Raise buffer\.size"):
        train(run, "buffer.size=4")
    straight = train(run, SPY).path
    buffer = Spy.instances[-1].run.buffer
    rows = buffer.get(buffer.indices())
    loaded = rows[rows["reward"] > 1]
    assert (len(rows), loaded["action"].ravel().tolist()) == (19, [-1, -0.5, 0, 0.5, 1, 0, 0])
    assert np.flatnonzero(loaded["truncated"]).tolist() == [2, 6]

    buffer.save("buffer.hdf5")  # as a dataset, it has the env's actions again
    again = load("buffer.hdf5").rows
    assert again["action"][again["reward"] > 1].ravel().tolist() == [0, 2.5, 5, 7.5, 10, 5, 5]

    stopped = interrupted(6, run)
    Path("data.npz").unlink()
    assert_same_run(straight, resume(stopped).path)


def test_offline_training_refuses_a_buffer_that_it_would_ignore():
    write("data.npz", d4rl())
    with pytest.raises(runner.UsageError, match="draws uniformly"):
        train(BOX, "policy=sac trainer=offline dataset=data.npz buffer=prioritized")


def test_a_dataset_s_module_is_imported_only_once_the_user_names_it(monkeypatch):
    Path("their_envs.py").write_text("import pathlib, toys\npathlib.Path('sprung').touch()\n")
    monkeypatch.syspath_prepend(".")
    data = load(write("data.npz", d4rl(actions=np.full((7, 1), 5.0))))
    env = {"id": "their_envs:Counter", "kwargs": {"length": 4, "box": [[0], [10]], "reward": 2}}
    limit = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 3}
    data.env, data.action_space = (
        {"env": env, "wrapper": {"0_a": limit}},
        gym.spaces.Box(0, 10, (1,)),
    )
    data.save("data.hdf5")
    run = words("policy=bc dataset=data.hdf5", QUICK)
    with pytest.raises(runner.UsageError, match="may not choose a module") as refused:
        train(run)
    assert train(run, "trainer.episode_per_test=0").gradient_steps == 2
    assert not Path("sprung").exists()
    cure = shlex.split(re.search("add: (.*)", str(refused.value))[1])
    assert set(train(run, cure).test_returns) == {6}
    assert Path("sprung").exists()


@pytest.mark.usefixtures("minari_home")
@pytest.mark.parametrize("part", ["entry point", "wrapper"])
def test_a_minari_spec_chooses_no_code(part, monkeypatch):
    Path("trap.py").write_text("import pathlib\npathlib.Path('sprung').touch()\n")
    monkeypatch.syspath_prepend(".")
    file = minari_dataset("toy-v0", env="CartPole-v1") / "data/metadata.json"
    about = json.loads(file.read_text())
    wrappers = [{"name": "Trap", "entry_point": "trap:Wrapper", "kwargs": {}}]
    change = {"id": "Trap-v0", "entry_point": "trap:Env"}
    change = {"additional_wrappers": wrappers} if part == "wrapper" else change
    spec = json.dumps(json.loads(about["env_spec"]) | change)
    file.write_text(json.dumps(about | {"env_spec": spec}))
    with pytest.raises(runner.UsageError, match=r"trap.*may not choose"):
        train("policy=bc dataset=toy-v0", QUICK)
    assert len(load("toy-v0")) == 4
    assert not Path("sprung").exists()


NAMED = "+columns.obs=[level] +columns.action=valve +columns.reward=gain +columns.episode=day"


def write_log():
    rows = [
        f"{day};{t};{t + 0.5};{day};{t == 3}".replace(".", ",") for t in range(4) for day in (1, 2)
    ]
    Path("log.csv").write_text("\n".join(["Day;Level;Valve;Gain;Terminated", *rows]))


@pytest.mark.slow
def test_named_columns_serve_a_run_its_resume_and_its_report():
    write_log()
    run = words(f"policy=iql dataset=log.csv {NAMED} {QUICK} trainer.total_steps=8")
    straight = train(run).path
    assert_same_run(straight, resume(interrupted(4, run)).path)
    assert runner.load(straight).action_space == gym.spaces.Box(0.5, 3.5, (1,))
    train([word.replace("=gain", "=level") for word in run])
    tasks = labels.task_names(
        [labels.split(run)[0] for run in read_folders([Path("outputs")]).runs]
    )
    assert set(tasks) == {f"dataset=log.csv columns.reward={name}" for name in ("gain", "level")}


def test_named_columns_serve_buffer_load_and_need_a_file():
    write_log()
    train(BOX, f"policy=sac buffer.load=log.csv {NAMED}", QUICK, SPY, "trainer.episode_per_test=0")
    assert (Spy.instances[-1].run.buffer.transitions()["reward"] == 2).sum() == 4
    with pytest.raises(runner.UsageError, match=r"Add dataset=FILE or buffer\.load=FILE"):
        train(BOX, "policy=sac", NAMED)
