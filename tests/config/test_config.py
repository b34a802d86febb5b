import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import yaml
from helpers import assert_same_run, cli, train, words

import runner
from runner.config import sources
from runner.config.compose import compose

EXPERIMENT = """\
# @package _global_
defaults:
  - override /env: CartPole-v1
  - override /policy: dqn
trainer:
  total_steps: 100
  warmup_steps: 50
  episode_per_test: 1
policy:
  lr: 0.001
buffer:
  size: 10000000
"""


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("policy.gama=0.9", "Did you mean policy.gamma"),
        ("gamma=0.9", "Did you mean policy.gamma"),
        ("buffer.goals=8", "without buffer=hindsight"),
        ("+env.kwargs.max_episode_steps=5", "Write env.max_episode_steps"),
        ("+policy.gama=0.9", "Did you mean policy.gamma"),
        ("~policy.tau", "policy lacks a setting: .*'tau'"),
        ("+sed=1", "Did you mean seed"),
        ("policy.gamma=99", "policy.gamma=99: it should be less than or equal to 1"),
        ("policy.gamma=true", "policy.gamma=True: expected a number"),
        ("policy.lr=fast", "policy.lr=fast: expected a number or a schedule"),
        ("policy.lr=-1", "policy.lr=-1: must not be negative"),
        ("policy.epsilon=lin_2_to_0", "policy.epsilon=lin_2_to_0: must be from 0 to 1"),
        ("policy.hidden_sizes=64", "policy.hidden_sizes=64"),
        ("policy.activation=rleu", "'relu'"),
        ("+policy.optimizer_kwargs.esp=1", "Did you mean policy.optimizer_kwargs.eps"),
        ("trainer.total_steps=1.5", "trainer.total_steps=1.5: it should be a valid integer"),
        ("trainer.batch_size=0", "trainer.batch_size=0"),
        ("trainer.batch_size=1e14", "Lower trainer.batch_size"),
        ("collector.num_envs=0", "collector.num_envs=0"),
        ("seed=-1", "seed=-1"),
        ("device=cuda:99", "device=cpu"),
        ("engine.mode=fast", "'compiled'"),
        ("env=CartPol-v1", "Did you mean: `CartPole`"),
        ("env=nowhere:Maze-v0", "nowhere cannot be imported"),
        ("+env.kwargs.colour=red", "env.kwargs do not fit CartPole-v1"),
        ("env.kwargs.colour=red", r"write \+env.kwargs.colour"),
        ("env=Pendulum-v1", "DQN cannot act in Box.*policy=.*sac"),
        ("policy=dnq", "Did you mean dqn"),
        ("policy=bc", "needs dataset=FILE"),
        ("policy=bc dataset=missing.hdf5", "no dataset at"),
        ("dataset=data.hdf5", "would ignore dataset"),
        ("trainer=onpolicy ~preset", "needs trainer=offpolicy"),
        ("policy=ppo buffer.size=10", "has no buffer settings"),
        ("buffer.size=1e13", "GB.*Lower buffer.size"),
        ("wrapper=[time_limt]", "Did you mean time_limit"),
        ("+wrapper.x._target_=gymnasium.wrappers.ClipAction", "wrapper.x does not fit"),
        ("preset=dqn/CartPole-v2", "Did you mean dqn/CartPole-v1"),
        ("experiment=nothing", "no experiment nothing"),
        ("+callbacks.x._target_=toys.Spi", "toys.Spi cannot be imported"),
        ("+callbacks.x._target_=test_config.Mistyped", "Did you mean before_collect"),
        ("trainer.stop_return=1 trainer.episode_per_test=0", "stop_return needs tests"),
        ("tracker.mlflow.uri=./mlruns", "sqlite:///"),
        ("policy.lr", "KEY=VALUE"),
        ("resume=nowhere", "does not exist"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_its_cure_and_leaves_nothing_behind(mistake, message):
    with pytest.raises(runner.UsageError, match=message) as refusal:
        runner.run(words("env=CartPole-v1 policy=dqn", mistake))
    assert len(str(refusal.value)) < 400
    assert list(Path().iterdir()) == []


class Mistyped:
    def before_colect(self, run): ...


@pytest.mark.parametrize(
    "arguments",
    [
        "env=CartPole-v1 policy=dqn policy.gamma=99",
        "policy=dqn",
        "-m env=CartPole-v1 policy=dqn seed=-1,-2",
        "evaluate nowhere",
        "score",
    ],
)
@pytest.mark.slow
def test_the_command_line_refuses_with_status_2_and_no_traceback(arguments):
    done = cli(arguments, status=2)
    assert done.stderr.startswith("Error: ")
    assert "Traceback" not in done.stderr
    assert [path for path in Path().rglob("*") if path.is_file() or len(path.parts) > 2] == []


@pytest.mark.parametrize(
    "arguments", ["--help", "env=CartPole-v1 policy=dqn policy.gama=1", "policy=sac --cfg job"]
)
def test_quick_answers_import_neither_torch_nor_mlflow(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "runner", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "mlflow"}


def test_help_fits_one_screen():
    lines = cli("--help").stdout.splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 100


def test_the_later_wins_of_defaults_preset_experiment_and_command_line():
    write("conf/preset/dqn/Acrobot-v1.yaml", "policy: {gamma: 0.1, n_step: 7, tau: 0.1}")
    write("conf/experiment/mine.yaml", "policy: {gamma: 0.2, n_step: 8}")
    job = compose(words("env=Acrobot-v1 policy=dqn experiment=mine policy.gamma=0.3"))
    policy = job.config["policy"]
    assert (policy["gamma"], policy["n_step"], policy["tau"], policy["huber"]) == (
        0.3,
        8,
        0.1,
        True,
    )
    assert job.preset == "dqn/Acrobot-v1"
    plain = compose(words("env=Acrobot-v1 policy=dqn ~preset"))
    assert (plain.preset, plain.config["policy"]["tau"]) == (None, 1)
    assert compose(words("env=Acrobot-v1 policy=dqn trainer=offline")).preset is None


@pytest.mark.parametrize("preset", sources.options("preset"))
@pytest.mark.slow
def test_every_preset_has_only_keys_that_exist(preset):
    policy = preset.partition("/")[0]
    plain, tuned = (
        compose([f"policy={policy}", word]).config for word in ("~preset", f"preset={preset}")
    )
    assert plain != tuned
    for section in ("policy", "trainer", "collector", "buffer"):
        assert tuned.get(section, {}).keys() == plain.get(section, {}).keys()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.partition("\n")[2],
        lambda text: (
            text.replace("10000000", "!!float 1e7")
            .replace(" 100\n", " 1e2\n")
            .replace("0.001", "1e-3")
        ),
        lambda text: text.replace("10000000", "10_000_000").replace(" 50\n", ' "50"\n'),
    ],
    ids=["windows", "no header", "floats", "loose"],
)
@pytest.mark.slow
def test_a_loosely_saved_experiment_is_the_same_run(saved):
    write("conf/experiment/clean.yaml", EXPERIMENT)
    write("conf/experiment/loose.yaml", saved(EXPERIMENT))
    clean, loose = (train(f"experiment={name}").path for name in ("clean", "loose"))
    assert_same_run(clean, loose)
    assert (clean / "config.yaml").read_text() == (loose / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (EXPERIMENT + "# é\n", "cp1252", "not UTF-8"),
        (EXPERIMENT.replace("  lr", "\tlr"), "utf-8", "line 10"),
        (EXPERIMENT + "policy:\n  gamma: 0.5\n", "utf-8", "duplicate key"),
        (
            EXPERIMENT.replace("warmup_steps", "warmup"),
            "utf-8",
            "Did you mean trainer.warmup_steps",
        ),
        ("env: CartPole-v1\n", "utf-8", "override /env: CartPole-v1"),
        ("- 1\n", "utf-8", "not a list"),
        ("#" * 2_000_000, "utf-8", "larger than"),
    ],
    ids=["cp1252", "tab", "twice", "typo", "choice", "list", "huge"],
)
def test_a_faulty_experiment_is_refused(text, encoding, message):
    write("conf/experiment/bad.yaml", text, encoding)
    with pytest.raises(runner.UsageError, match=message):
        train("experiment=bad")


def test_the_user_s_own_files_and_modules_are_found():
    write("my_envs.py", "import gymnasium, toys\ngymnasium.register('Mine-v0', toys.Counter)\n")
    write("conf/config.yaml", "this: belongs to another program\n")
    write("conf/env/mine.yaml", "id: my_envs:Mine-v0\nkwargs: {length: 9}\n")
    write("conf/wrapper/half.yaml", "_target_: gymnasium.wrappers.ClipReward\nmax_reward: 0.5\n")
    write("conf/policy/wide.yaml", "defaults: [ppo, _self_]\npolicy: {hidden_sizes: [5]}\n")
    result = train(
        "env=mine policy=wide wrapper=[half] env.max_episode_steps=8 trainer.total_steps=8"
    )
    assert set(result.test_returns) == {4}
    assert runner.load(result.path).state_dict()["actor_out.weight"].shape == (2, 5)
    assert result.path.parent == Path("outputs/my_envs-Mine-v0/wide").absolute()


def test_two_launches_in_one_second_get_two_folders():
    assert (
        len({compose(words("env=CartPole-v1 policy=ppo")).folder.name[-6:] for _ in range(3)}) == 3
    )


@pytest.mark.slow
def test_the_saved_config_is_enough_to_run_it_again():
    first = train("env=CartPole-v1 policy=ppo trainer.total_steps=64 policy.lr=lin_1e-3 seed=3")
    assert yaml.safe_load((first.path / "config.yaml").read_text())["engine"] == {
        "mode": "eager",
        "threads": 1,
        "dump": False,
    }
    cli(["--config-path", str(first.path.relative_to(Path.cwd())), "hydra.run.dir=zwei (é)"])
    assert_same_run(first.path, "zwei (é)")


def test_a_missing_extra_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gymnasium.registry, "ALE/Pong-v5", raising=False)  # from an earlier test
    with pytest.raises(runner.UsageError, match=r"pip install '\.\[atari\]'"):
        train("env=ALE/Pong-v5 policy=dqn")


class Unreachable:
    def __init__(self, url):
        raise ConnectionError(f"{url} has {len(url)} characters")


@pytest.mark.slow
def test_a_traceback_holds_no_password():
    callback = "+callbacks.it={_target_:test_config.Unreachable,url:'db://me:secret@host'}"
    errors = cli("env=CartPole-v1 policy=dqn tracker=[]", callback, status=1).stderr
    assert "ConnectionError: db://me@host has 19 characters" in errors
    assert "secret" not in errors
