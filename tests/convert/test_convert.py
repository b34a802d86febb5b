"""The expected numbers follow from Stable-Baselines3's source."""

import math
import textwrap
from pathlib import Path

import pytest
import yaml
from helpers import train
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.cli.main import main
from runner.config.compose import compose
from runner.convert.conversion import convert
from runner.convert.defaults import ALGORITHMS
from runner.core.trees import leaves

OUTPUT = Path("conf/experiment/zoo.yaml")


def command(policy="ppo", env="CartPole-v1", file="theirs.yml", output=OUTPUT):
    return main(["convert", file, "--policy", policy, "--env", env, "--output", str(output)])


def converted(text, policy="ppo", env="CartPole-v1", *overrides):
    """The settings of the run that the converted file describes, by dotted key."""
    Path("theirs.yml").write_text(textwrap.dedent(text), encoding="utf-8")
    OUTPUT.unlink(missing_ok=True)
    assert command(policy, env) == 0
    job = compose(["experiment=zoo", *overrides])
    assert job.preset is None
    return leaves(job.config)


def of_entry(policy, env, /, **entry):
    return converted(yaml.safe_dump({env: {"n_timesteps": 1e3, **entry}}), policy, env)


def picked(config, expected):
    return {key: config[key] for key in expected}


def comments():
    lines = OUTPUT.read_text(encoding="utf-8").splitlines()
    return [line.removeprefix("# ") for line in lines if line.startswith("#")]


def named():
    return {line[4:].partition("=")[0] for line in comments() if line.startswith("  - ")}


ADAM = {"policy.optimizer": "adam", "policy.optimizer_kwargs.eps": 1e-8}
DEFAULTS = {
    "ppo": {
        "collector.num_envs": 1,
        "trainer.step_per_collect": 2048,
        "trainer.batch_size": 64,
        "trainer.repeat_per_collect": 10,
        "policy.lr": 3e-4,
        "policy.normalize_obs": False,
        "policy.normalize_value": False,
        "policy.optimizer_kwargs.eps": 1e-5,
    },
    "a2c": {
        "collector.num_envs": 1,
        "trainer.step_per_collect": 5,
        "trainer.batch_size": None,
        "policy.gae_lambda": 1,
        "policy.optimizer": "rmsprop",
        "policy.optimizer_kwargs.eps": 1e-5,
    },
    "ppo_lstm": {
        "trainer.step_per_collect": 128,
        "policy.memory": "lstm",
        "policy.memory_size": 256,
        "policy.memory_inputs": [],
        "policy.sequence_length": 128,
    },
    "trpo": {"policy.cg_iterations": 15, "policy.critic_steps": 10, "policy.max_grad_norm": None},
    "dqn": ADAM
    | {
        "policy.hidden_sizes": [64, 64],
        "policy.lr": 1e-4,
        "policy.double": False,
        "policy.n_step": 1,
        "policy.epsilon": "lin_1_to_0.05_over_10%",
        "policy.target_update": 2500,
        "trainer.update_per_step": 0.25,
        "trainer.batch_size": 32,
        "trainer.warmup_steps": 100,
    },
    "qrdqn": {
        "policy.num_quantiles": 200,
        "policy.max_grad_norm": None,
        "policy.epsilon": "lin_1_to_0.01_over_0.5%",
        "policy.optimizer_kwargs.eps": 0.01 / 32,
    },
    "ddpg": {"policy.hidden_sizes": [400, 300], "policy.exploration_std": 0, "policy.lr": 1e-3},
    "td3": ADAM | {"policy.num_critics": 2, "policy.exploration_std": 0},
    "sac": {"policy.hidden_sizes": [256, 256], "policy.gamma": 0.99, "policy.alpha": "auto"},
    "tqc": {"policy.num_quantiles": 25, "policy.dropped_quantiles": 2, "policy.lr": 3e-4},
    "crossq": {
        "policy.hidden_sizes": [256, 256],
        "policy.critic_hidden_sizes": [1024, 1024],
        "policy.optimizer_kwargs.betas": [0.5, 0.999],
        "policy.tau": 1,
        "policy.num_atoms": None,
    },
}


@pytest.mark.parametrize("policy", ALGORITHMS)
def test_a_bare_entry_has_their_defaults_and_no_preset_of_ours_and_trains(policy):
    env = "CartPole-v1" if "dqn" in policy or "ppo" in policy else "Pendulum-v1"
    assert picked(of_entry(policy, env), DEFAULTS[policy]) == DEFAULTS[policy]
    short = "trainer.total_steps=8 trainer.episode_per_test=0 engine.mode=eager"
    if not ALGORITHMS[policy].is_on_policy:
        short += " trainer.warmup_steps=4 trainer.batch_size=4"
    assert train("experiment=zoo", short).gradient_steps > 0


def test_on_policy_units():
    config = converted(
        """
        Other-v0: &shared
          n_envs: 4
          n_steps: 16
          n_timesteps: !!float 2e5
          learning_rate: 1.0
        CartPole-v1:
          <<: *shared
          learning_rate: lin_2.5e-4
          ent_coef: 1e-2
          batch_size: 256
          target_kl: 0.02
          normalize: "{'norm_obs': True, 'norm_reward': False}"
          policy_kwargs: "dict(activation_fn=th.nn.ReLU,
                               net_arch=[dict(pi=[32], vf=[16, 8])])"
        """
    )
    expected = {
        "trainer.total_steps": 200_000,
        "trainer.step_per_collect": 64,
        "trainer.batch_size": 64,
        "policy.lr": "lin_0.00025",
        "policy.entropy_coef": 0.01,
        "policy.target_kl": 0.03,
        "policy.normalize_obs": True,
        "policy.normalize_value": False,
        "policy.activation": "relu",
        "policy.hidden_sizes": [32],
        "policy.critic_hidden_sizes": [16, 8],
    }
    assert (picked(config, expected), named()) == (expected, set())


def test_the_first_deviation_is_the_same_in_the_env_s_units():
    config = of_entry("ppo", "Pendulum-v1", policy_kwargs={"log_std_init": -1})
    assert 2 * math.exp(config["policy.log_std_init"]) == pytest.approx(math.exp(-1), rel=1e-5)
    unbounded = "gymnasium.wrappers.ClipAction"
    assert of_entry("ppo", "Pendulum-v1", env_wrapper=unbounded)["policy.log_std_init"] == 0
    assert named() == set()
    assert of_entry("ppo", "NotInstalled-v0")["policy.log_std_init"] == 0
    assert named() == {"policy_kwargs.log_std_init"}
    assert comments()[1].startswith("The env cannot be made here.")


def weights_behind_each_update(envs, train_freq, gradient_steps, interval, collects):
    """Follow their loop. For each gradient step: how many had been taken when the target moved."""
    calls = updates = copied_at = 0
    for _ in range(collects):
        for _ in range(train_freq):
            calls += 1
            copied_at = updates if calls % max(interval // envs, 1) == 0 else copied_at
        for _ in range(train_freq * envs if gradient_steps < 0 else gradient_steps):
            updates += 1
            yield copied_at


@settings(max_examples=40)
@given(st.integers(1, 5), st.integers(1, 20), st.sampled_from([-1, 1, 3, 8]), st.integers(1, 90))
def test_dqn_updates_and_moves_its_target_as_often_as_theirs(envs, freq, gradient_steps, interval):
    entry = {"n_timesteps": 1, "n_envs": envs, "train_freq": freq}
    entry |= {"gradient_steps": gradient_steps, "target_update_interval": interval}
    Path("theirs.yml").write_text(yaml.safe_dump({"default": entry}))
    ours = convert(Path("theirs.yml"), "dqn", "CartPole-v1").experiment.settings
    theirs = list(weights_behind_each_update(envs, freq, gradient_steps, interval, 2000))
    steps = 2000 * ours["trainer.step_per_collect"]
    assert steps * ours["trainer.update_per_step"] == pytest.approx(len(theirs))
    targets = sorted(set(theirs))[1:]
    period = (targets[-1] - targets[0]) / (len(targets) - 1)
    assert ours["policy.target_update"] == pytest.approx(period, abs=0.5 + 0.01 * period)


@pytest.mark.parametrize(
    ("policy", "entry", "expected"),
    [
        # Two moves of a half, toward the same weights.
        ("dqn", {"tau": 0.5, "target_update_interval": 2}, {"policy.tau": 0.75}),
        ("dqn", {"n_steps": 3}, {"policy.n_step": 3}),
        ("dqn", {"exploration_fraction": 0.07}, {"policy.epsilon": "lin_1_to_0.05_over_7%"}),
        (
            "td3",
            {"train_freq": [2, "episode"], "gradient_steps": -1},
            {"trainer.episode_per_collect": 2, "trainer.update_per_step": 1},
        ),
        (
            "td3",
            {"noise_type": "ornstein-uhlenbeck", "noise_std": 0.5},  # with a dt of 0.01
            {"policy.exploration": "ou", "policy.exploration_std": 0.05, "policy.ou_theta": 0.0015},
        ),
        ("ddpg", {"noise_type": "normal", "noise_std": 0.2}, {"policy.exploration_std": 0.2}),
        ("sac", {"ent_coef": "auto_0.1"}, {"policy.alpha": "auto", "policy.initial_alpha": 0.1}),
        ("sac", {"ent_coef": "5e-3", "target_entropy": -2}, {"policy.alpha": 0.005}),
        (
            "tqc",
            {"use_sde": True, "train_freq": 8, "n_envs": 2, "gradient_steps": 4},
            {"policy.sde_period": 8, "policy.log_std_init": -3, "trainer.update_per_step": 0.25},
        ),
        ("a2c", {"use_sde": True, "n_steps": 8, "sde_sample_freq": 4}, {"policy.sde_period": 4}),
        ("a2c", {"use_sde": True, "n_steps": 8, "sde_sample_freq": 64}, {"policy.sde_period": 8}),
        ("a2c", {"use_rms_prop": False}, {"policy.optimizer": "adam"}),
        ("ppo", {"policy": "MlpLstmPolicy"}, {"policy.memory": "lstm", "trainer.batch_size": 128}),
        (
            "sac",
            {"policy_kwargs": "dict(optimizer_class=th.optim.AdamW)"},
            {"policy.optimizer_kwargs.weight_decay": 0.01},
        ),
        (
            "sac",
            {
                "replay_buffer_class": "HerReplayBuffer",
                "replay_buffer_kwargs": "dict(goal_selection_strategy='final', n_sampled_goal=2)",
            },
            {"buffer.strategy": "final", "buffer.goals": 2},
        ),
    ],
)
def test_settings_that_carry_over_whole(policy, entry, expected):
    assert (picked(of_entry(policy, "Pendulum-v1", **entry), expected), named()) == (
        expected,
        set(),
    )


ATARI = """
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper:
        terminal_on_life_loss: False
  frame_stack: 2
  policy: CnnPolicy
  n_timesteps: 1000
ALE/Boxing-v5:
  n_timesteps: 2000
default:
  n_timesteps: 3000
Hopper-v3:
  n_timesteps: 4000
Hopper-v4:
  n_timesteps: 5000
"""


def wrappers_in(config):
    return [key.split(".")[1] for key in config if key.startswith("wrapper.") and "_target_" in key]


@pytest.mark.parametrize("env", ["PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_an_atari_game_has_the_entry_s_wrappers_and_not_its_family_s(env):
    config = converted(ATARI, "dqn", env)
    assert wrappers_in(config) == ["atari", "reward_clip", "frame_stack"]
    assert config["wrapper.frame_stack.padding_type"] == "zero"
    assert config["policy.hidden_sizes"] == [512]
    assert config.get("env.kwargs.frameskip") == (1 if "ALE" in env else None)
    bare = converted(ATARI, "dqn", "ALE/Boxing-v5")
    assert (wrappers_in(bare), bare["env.kwargs"]) == ([], {})


@pytest.mark.parametrize(
    ("env", "steps", "said"),
    [
        ("Hopper-v3", 4000, "from the entry Hopper-v3"),
        ("my_envs:Hopper-v3", 4000, "from the entry Hopper-v3"),
        ("Hopper-v5", 5000, "no entry for Hopper-v5, so this is that of Hopper-v4"),
        ("Hoper-v4", 3000, "the one named default. Did you mean Hopper-v4?"),
    ],
)
def test_it_says_which_entry_it_took(env, steps, said, capsys):
    config = converted(ATARI, "sac", env)
    assert (config["env.id"], config["trainer.total_steps"]) == (env, steps)
    assert said in capsys.readouterr().out


def test_another_env_on_the_command_line_wins_and_brings_no_preset():
    assert converted(ATARI, "dqn", "Hopper-v4", "env=Acrobot-v1")["env.id"] == "Acrobot-v1"


def test_each_lost_setting_is_named_on_the_terminal_and_in_the_file(capsys):
    of_entry(
        "sac",
        "Pendulum-v1",
        gama=0.9,
        callback="my.Callback",
        env_wrapper=["my.Wrapper", {"rl_zoo3.wrappers.FrameSkip": {"skips": 2}}],
        train_freq=[1, "episode"],
        gradient_steps=64,
        target_update_interval=2,
        normalize=True,
        use_sde=True,
        noise_type="normal",
        policy_kwargs="dict(net_arch=[8] * 2, activation_fn=nn.SELU, use_expln=True, other=1)",
    )
    inner = ("net_arch", "activation_fn", "use_expln", "other")
    assert named() == {
        *("gama", "callback", "env_wrapper", "FrameSkip.skips", "gradient_steps", "noise_type"),
        *("target_update_interval", "normalize", *(f"policy_kwargs.{name}" for name in inner)),
    }
    printed = capsys.readouterr().out.splitlines()
    assert printed[1:-1] == comments()[1:]
    assert "  - gama=0.9: There is no such setting here. Did you mean gamma?" in printed
    assert printed[-1] == "Train with: python -m runner experiment=zoo"


def test_one_network_s_sizes_that_are_python_leave_that_one_at_its_default():
    config = of_entry("td3", "Pendulum-v1", policy_kwargs="dict(net_arch=dict(pi=[8] * 2, qf=[8]))")
    assert (config["policy.hidden_sizes"], config["policy.critic_hidden_sizes"]) == (
        [400, 300],
        [8],
    )
    assert named() == {"policy_kwargs.net_arch.pi"}


def test_the_file_s_python_is_never_run_and_names_no_target():
    touch = "open('touched', 'w')"
    built = {"_target_": "builtins.open", "file": "touched", "mode": "w"}
    config = of_entry(
        "ppo",
        "CartPole-v1",
        normalize=touch,
        policy_kwargs=f"dict(net_arch=[{touch}], activation_fn={touch}.nn.ReLU)",
        env_kwargs={"nested": [built], "_target_": "builtins.open"},
        env_wrapper=[
            {"builtins.open": {"file": "touched"}},
            {"gymnasium.wrappers.ClipReward": {"min_reward": 0, "max_reward": built}},
            {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 5, "_target_": "os.system"}},
        ],
    )
    train("experiment=zoo trainer.total_steps=4 trainer.episode_per_test=1 engine.mode=eager")
    assert not Path("touched").exists()
    assert "builtins" not in str(config)
    assert config["wrapper.time_limit._target_"] == "gymnasium.wrappers.TimeLimit"
    assert config["policy.activation"] == "tanh"
    assert {"normalize", "env_kwargs.nested", "ClipReward.max_reward"} <= named()


PIECES = ["${oc.env:HOME}", "\\", "???", "\n", "\x85", "seed: 7", "#", "1e3", "010", "'", '"', "é"]


@settings(max_examples=20)
@given(st.lists(st.sampled_from([*PIECES, "# @package x", "null"]), max_size=4).map("".join))
def test_text_stays_text(text):
    entry = {"env_kwargs": {"text": text, "inner": [{f"{text}!": text}]}, f"x{text}": text}
    config = of_entry("sac", "Pendulum-v1", **entry)
    assert config["env.kwargs.text"] == text
    assert config["env.kwargs.inner"] == [{f"{text}!": text}]
    assert (config["seed"], len(comments())) == (0, 3)


def test_words_that_mean_something_to_a_config_stay_text():
    config = of_entry("sac", "Pendulum-v1", env_kwargs={"all": PIECES})
    assert config["env.kwargs.all"] == PIECES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gamma: 1.5", "entry default: gamma=1.5: it should be less than or equal to 1"),
        ("gamma: 0,99", "gamma=0,99: it should be a valid number"),
        ("n_envs: yes", "n_envs=True: expected a number"),
        ("buffer_size: 10.000", "could have a decimal point"),
        ("learning_rate: cos_1e-3", "a schedule such as lin_3e-4"),
        ("learning_rate: lin_1_0.1", "a schedule such as lin_3e-4"),
        ("learning_rate:", "learning_rate=null"),
        ("train_freq: [1, episodes]", "'step' or 'episode'"),
        ("policy_kwargs: dict(net_arch=[8]", "not valid Python"),
        ("policy_kwargs: dict(net_arch=dict(pi=[8]))", "needs both pi and qf"),
        (f"policy_kwargs: '{'[' * 90}{']' * 90}'", "nested too deeply"),
        ("policy_kwargs: [64]", "should be a dict"),
        ("noise_type: normal", "needs noise_std"),
        ("env_wrapper: [{a: 1, b: 2}]", "a class's name"),
        ("seed: !!python/object/apply:os.getpid []", "cannot be read"),
    ],
)
def test_a_bad_value_is_refused_by_its_own_name(line, message, capsys):
    Path("theirs.yml").write_text(f"default:\n  n_timesteps: 100\n  {line}\n")
    assert command("td3", "Pendulum-v1") == 2
    assert message in capsys.readouterr().err
    assert not OUTPUT.exists()


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", {}, "not a hyperparameter file"),
        ("n_timesteps: 100", {}, "not a hyperparameter file"),
        ("CartPole-v1:", {}, "has no settings"),
        ("CartPole-v1: {gamma: 0.9}", {}, "lacks n_timesteps"),
        ("CartPool-v1: {}", {}, "none named default. Did you mean CartPool-v1?"),
        ("default: {}", {"policy": "ars"}, "--policy ars cannot be converted"),
        ("default: {}", {"env": "${seed}"}, "is not an id"),
        ("", {"file": "missing.yml"}, "cannot be read"),
        ("", {"file": "ppo.py"}, "is Python, which is not run"),
        ("default: {n_timesteps: 1}", {"output": "theirs.yml"}, "exists"),
        ("default: {n_timesteps: 1}", {"output": "zoo.json"}, "must end in .yaml"),
    ],
)
def test_a_bad_command_is_refused(text, arguments, message, capsys):
    Path("theirs.yml").write_text(text)
    assert command(**arguments) == 2
    assert message in capsys.readouterr().err
    assert (Path("theirs.yml").read_text(), OUTPUT.exists()) == (text, False)


def test_gymnasium_s_own_argument_and_a_wrapper_of_numpy_numbers_train():
    rescale = {"gymnasium.wrappers.RescaleAction": {"min_action": -1.0, "max_action": 1}}
    entry = {"env_kwargs": {"max_episode_steps": 7}, "env_wrapper": [rescale], "n_steps": 16}
    config = of_entry("ppo", "Pendulum-v1", n_timesteps=16, n_epochs=1, **entry)
    assert (config["policy.log_std_init"], named()) == (0, set())
    assert train("experiment=zoo engine.mode=eager").episodes == 2
