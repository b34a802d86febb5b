"""Public envs under the ids that their users know, with the real packages."""

import re
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import SMALL, assert_same_run, interrupted, resume, train, words
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.collect import Collector
from runner.config.compose import compose
from runner.config.families import family_of
from runner.config.schema import check_outline
from runner.core.env_packages import PACKAGES, module_of, package_of
from runner.core.spaces.missions import WORDS, encode_mission, mission_space
from runner.envs.registration import register
from runner.launch.environments import env_factory, envs_for_training

slow = pytest.mark.slow
ROOT = Path(__file__).parents[2]
BRIEF = f"policy=ppo {SMALL} engine.threads=1 trainer.repeat_per_collect=1 trainer.total_steps=8"
BRIEF += " trainer.episode_per_test=0"
ATARI = ["atari", "frame_stack", "life_loss", "reward_clip"]
IDS = {
    "atari": "PongNoFrameskip-v4",
    "dm_control": "dm_control/cartpole-balance-v0",
    "highway": "highway-fast-v0",
    "minatar": "MinAtar/Breakout-v1",
    "minigrid": "MiniGrid-Empty-5x5-v0",
    "popgym": "popgym-RepeatPreviousEasy-v0",
    "robotics": "PointMaze_UMaze-v3",
    "vizdoom": "VizdoomBasic-v1",
}
each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.family)


def config_of(*overrides):
    return check_outline(compose(words("policy=ppo", *overrides)).config)


def env_of(*overrides):
    return closing(env_factory(config_of(*overrides)).for_tests())


@slow
@each_package
def test_a_package_is_known_by_each_of_its_ids_and_by_no_other(package):
    register(IDS[package.family])
    for name, spec in gym.registry.items():
        module = module_of(spec.entry_point)
        is_taken_over = re.search(r"_robotics\.envs\.mujoco\.|openai_gym", module)  # Gymnasium's
        if package.holds(module) and not is_taken_over:
            assert package_of(name) is package, name
        elif module.startswith("gymnasium."):
            assert package_of(name) is None, name


@slow
@pytest.mark.parametrize("package", PACKAGES[:-1], ids=lambda package: package.family)
def test_an_id_trains_as_it_is_typed_and_with_its_module(package):
    bare, prefixed = IDS[package.family], f"{package.modules[-1]}:{IDS[package.family]}"
    jobs = [compose([f"env={each}", "policy=ppo"]) for each in (bare, prefixed)]
    assert jobs[0].preset == jobs[1].preset
    assert jobs[1].config == jobs[0].config | {"env": jobs[0].config["env"] | {"id": prefixed}}
    assert train(f"env={bare}", BRIEF).gradient_steps == 1


@slow
def test_a_fresh_worker_finds_a_bare_id_and_keeps_a_script_s_env_of_a_known_name(monkeypatch):
    assert train("env=MiniGrid-Empty-5x5-v0 collector=subprocess", BRIEF).env_steps == 8
    own = gym.envs.registration.EnvSpec("Pong-v0", "toys:Counter", kwargs={"length": 4})
    monkeypatch.setitem(gym.registry, "Pong-v0", own)
    assert family_of("Pong-v0") is None
    assert train("env=Pong-v0 collector=subprocess", BRIEF).episodes == 2


@each_package
def test_a_missing_package_is_named_with_an_extra_that_brings_it(package, monkeypatch):
    name, module = IDS[package.family], package.modules[0]
    monkeypatch.delitem(gym.registry, name, raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    for env_id in (name, f"{package.modules[-1]}:{name}"):
        with pytest.raises(runner.UsageError, match=rf"needs {module} .* pip install") as refused:
            register(env_id)
        assert f"[{package.extra}]" in str(refused.value)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    brought = " ".join(project["optional-dependencies"][package.extra]).replace("-", "_")
    assert all(each.partition(".")[0] in brought for each in package.modules)


@pytest.mark.parametrize(
    ("group", "name", "registered", "typed"),
    [
        ("gymnasium.envs", "Farm", "Farm/Hen-v0", "Farm/Hen-v0"),
        ("gymnasium.envs", "Barn", "Cow-v0", "Barn/Cow-v0"),
        ("gymnasium.envs", "__root__", "Goat-v0", "Goat"),
        ("gymnasium.envs.__root__", "pigs", "Pig-v0", "Pig-v0"),
    ],
)
def test_an_entry_point_is_found_past_a_broken_one(group, name, registered, typed, monkeypatch):
    module = f"plugin_{name}"
    code = f"def add():\n    gymnasium.register({registered!r}, 'toys:Counter')"
    Path(f"{module}.py").write_text(f"import gymnasium\n{code}")
    Path("farm-1.dist-info").mkdir()
    Path("farm-1.dist-info/METADATA").write_text("Name: farm\nVersion: 1")
    entries = f"[{group}]\nbroken = no_such_module\n{name} = {module}:add"
    Path("farm-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(Path.cwd())
    with env_of(f"env={typed}") as env:
        assert isinstance(env.unwrapped, toys.Counter)


@slow
@pytest.mark.parametrize(
    "env", ["Pong-v4", "Breakout-v0", "PongNoFrameskip-v4", "ale_py:Pong-v4", "ale_py:ALE/Pong-v5"]
)
def test_a_step_of_any_atari_id_is_four_frames(env):
    assert list(config_of(f"env={env}")["wrapper"]) == ATARI
    with env_of(f"env={env}") as made:
        made.reset(seed=0)
        frames = [made.step(0)[4]["episode_frame_number"] for _ in range(9)]
        sticky = made.unwrapped.ale.getFloat("repeat_action_probability")
    assert set(np.diff(frames)) == {4}
    assert sticky == (0 if env.endswith("v4") else 0.25)


@slow
@pytest.mark.parametrize(
    ("command", "wrappers", "shape"),
    [
        ("ale_py:PongNoFrameskip-v4 wrapper=[atari,frame_stack]", ATARI[:2], (4, 84, 84)),
        (
            "PongNoFrameskip-v4 +wrapper.own._target_=gymnasium.wrappers.AtariPreprocessing",
            ["own"],
            (84, 84),
        ),
        ("ale_py:ALE/Pong-v5 wrapper=[atari] +env.kwargs.frameskip=1", ["atari"], (84, 84)),
        ("ale_py:Pong-v4 wrapper=[grayscale,frame_stack]", ["grayscale", ATARI[1]], (4, 210, 160)),
        ("ale_py:ALE/Pong-v5 +env.kwargs.obs_type=ram", [], (128,)),
        (
            "minigrid:MiniGrid-Empty-5x5-v0 +wrapper.own._target_=minigrid.wrappers.ImgObsWrapper",
            ["own"],
            (7, 7, 3),
        ),
        (
            "MiniGrid-Empty-5x5-v0 +wrapper.own._target_=minigrid.wrappers.FlatObsWrapper",
            ["own"],
            (2835,),
        ),
    ],
)
def test_a_command_that_does_its_own_preprocessing_gets_no_more(command, wrappers, shape):
    assert list(config_of(f"env={command}")["wrapper"]) == wrappers
    with env_of(f"env={command}") as env:
        assert env.reset(seed=0)[0].shape == shape


@slow
def test_an_older_id_can_keep_its_random_frame_skip():
    with env_of("env=Pong-v4 wrapper=[atari,frame_stack] wrapper.atari.frame_skip=1") as env:
        env.reset(seed=0)
        frames = [env.step(0)[4]["episode_frame_number"] for _ in range(40)]
    assert set(np.diff(frames)) == {2, 3, 4}


@slow
def test_the_screen_is_not_shown_for_the_ram_in_silence(caplog):
    with env_of("env=ALE/Boxing-v5 +env.kwargs.obs_type=ram"):
        (cure,) = re.findall(r"For the RAM, write (\S+),", caplog.text)
    with env_of(cure, "+env.kwargs.obs_type=ram") as env:
        assert env.observation_space.shape == (128,)


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "ale_py:ALE/Pong-v5", "Pong-v4"])
def test_a_family_s_wrappers_can_be_changed_under_any_form_of_an_id(env):
    wrappers = config_of(f"env={env} wrapper.atari.noop_max=0 ~wrapper.life_loss")["wrapper"]
    assert list(wrappers) == ["atari", "frame_stack", "reward_clip"]
    assert wrappers["atari"]["noop_max"] == 0


def test_another_module_s_id_has_no_family_and_popgym_has_its_preset():
    assert compose(["env=my_envs:Pong-v0", "policy=ppo"]).preset is None
    assert not config_of("env=my_envs:Pong-v0")["wrapper"]
    assert compose(["env=popgym-RepeatFirstHard-v0", "policy=ppo"]).preset == "ppo/popgym"


@slow
def test_dm_control_s_time_limit_truncates_and_its_later_episodes_are_restored():
    config = config_of("env=dm_control/cartpole-swingup-v0")
    with (
        closing(envs_for_training(config, 0)[0]) as envs,
        closing(envs_for_training(config, 0)[0]) as others,
    ):
        first, second = (Collector(each, lambda obs: [[0.5]]) for each in (envs, others))
        rows = np.concatenate([step.rows for step in first.take_steps(1010)])
        assert np.flatnonzero(rows["truncated"]).tolist() == [999]
        assert not rows["terminated"].any()
        assert second.load_state_dict(first.state_dict()) == []
        assert next(second.take_steps(1)).rows == next(first.take_steps(1)).rows


@slow
def test_an_agent_reads_its_mission_resumes_and_takes_raw_observations():
    run = ("env=BabyAI-GoToLocal-v0 env.max_episode_steps=5", BRIEF, "trainer.total_steps=16")
    run += ("trainer.step_per_collect=4",)
    result = resume(interrupted(12, *run))
    assert result.resume_exact
    assert_same_run(result.path, train(*run).path)
    agent = runner.load(result.path)
    assert agent.observation_space["image"].high.max() == 10
    with closing(gym.make("BabyAI-GoToLocal-v0")) as raw, env_of(run[0]) as wrapped:
        pairs = [(raw.reset(seed=n)[0], wrapped.reset(seed=n)[0]) for n in range(6)]
    assert all(agent.act(text) == agent.act(numbers) for text, numbers in pairs)
    texts = {each["mission"].replace(" a ", " the ") for each, _ in pairs}
    assert len({each["mission"][WORDS].tobytes() for _, each in pairs}) == len(texts) > 1


@slow
@pytest.mark.parametrize("wrapper", ["flatten", "frame_stack"])
def test_minigrid_trains_under_a_wrapper_that_cannot_take_text(wrapper):
    assert train(f"env=minigrid:MiniGrid-Empty-5x5-v0 wrapper=[{wrapper}]", BRIEF).gradient_steps


@slow
def test_a_long_mission_names_the_key_that_makes_room():
    run = ("env=MiniGrid-LockedRoom-v0", BRIEF)
    with pytest.raises(runner.TrainingError, match=r"13 words, and env\.max_sequence_length is 12"):
        train(*run, "env.max_sequence_length=12")
    assert train(*run, "env.max_sequence_length=13").env_steps == 8


MISSIONS = st.lists(st.sampled_from("go put next to red grey ball key then after".split()))  # noqa: SIM905


@given(MISSIONS, MISSIONS)
def test_two_missions_look_alike_only_if_they_have_the_same_words_in_order(first, second):
    space = mission_space(max(1, len(first), len(second)))
    one, other = (encode_mission(space, " ".join(each)) for each in (first, second))
    assert space.contains(one)
    assert np.array_equal(one[WORDS], other[WORDS]) == (first == second)


def test_unknown_words_that_share_a_number_are_named(caplog):
    encode_mission(mission_space(40), " ".join(f"word{n}" for n in range(40)))
    assert re.search(r"cannot tell 'word\d+' from 'word\d+'", caplog.text)


@slow
def test_fetch_trains_or_names_the_mujoco_that_it_needs():
    code = "import gymnasium; gymnasium.make('gymnasium_robotics:FetchReach-v4')"
    if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0:
        assert train("env=FetchReach-v4", BRIEF).env_steps == 8
    else:
        with pytest.raises(runner.UsageError, match=r"pip install mujoco==3\.3\.7"):
            train("env=FetchReach-v4", BRIEF)


@slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(("env", "steps"), [("PongNoFrameskip-v4", 6), ("ALE/Pong-v5", 2)])
def test_ale_s_vector_env_is_limited_and_padded_as_single_envs_are(env, steps, mode):
    common = f"env={env} env.max_episode_steps={4 * steps} wrapper.atari.noop_max=0"
    seen = []
    for collector in ("sync", f"native +env.kwargs.autoreset_mode={mode}"):
        config = config_of(common, f"collector={collector} collector.num_envs=1")
        with closing(envs_for_training(config, 0)[0]) as envs:
            taken = Collector(envs, lambda obs: [0]).take_steps(3 * steps)
            seen.append(np.concatenate([step.rows for step in taken]))
    for rows in seen:
        assert np.flatnonzero(rows["truncated"]).tolist() == [n * steps - 1 for n in (1, 2, 3)]
        assert not rows["terminated"].any()
        assert all((stack == stack[-1]).all() and stack.any() for stack in rows["obs"][::steps])
        assert np.array_equal(rows["obs"][:, 1:], rows["next_obs"][:, :-1])
