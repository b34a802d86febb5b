"""What an env returns is held to its spaces and to Gymnasium's contract, at every step."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SPY, assert_same_run, cli, curve, interrupted, mlflow_runs, resume, train
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toys import Spy

import runner
from runner.core.spaces.conformance import MisfitError, checker
from runner.core.spaces.records import pack

BYTES, VECTOR = spaces.Box(0, 255, (3,), np.uint8), spaces.Box(-1, 1, (3,))
MASKED = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(2))
ZEROS = np.zeros(3, np.float32)
# The space, the usual observation, and what the third step of each episode changes.
ODDITIES = {
    "fractions": (BYTES, np.uint8([1, 2, 3]), {"obs": np.full(3, 0.5)}),
    "wraps": (BYTES, [1.0, 2.0, 3.0], {"obs": np.array([1, 2, 300])}),
    "shrinks": (VECTOR, ZEROS, {"obs": ZEROS[:1]}),
    "beyond": (spaces.Discrete(5), 0, {"obs": 5}),
    "text": (VECTOR, ZEROS, {"obs": ["1", "2", "3"]}),
    "lacks": (spaces.Dict(a=VECTOR, b=VECTOR), {"a": ZEROS, "b": ZEROS}, {"obs": {"a": ZEROS}}),
    "no_choice": (
        MASKED,
        {"x": ZEROS, "action_mask": [1, 0]},
        {"obs": {"x": ZEROS, "action_mask": [0, 0]}},
    ),
    "flag": (VECTOR, ZEROS, {"terminated": "no"}),
    "far": (VECTOR, ZEROS, {"obs": ZEROS + 7}),
    "lenient": (
        VECTOR,
        np.array([0, 0.0, False], object),
        {"obs": torch.zeros(3), "reward": np.ones((1, 1)), "info": None},
    ),
}


class Odd(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, oddity="lenient", info=None):
        self.observation_space, self.usual, self.third = ODDITIES[oddity]
        self.info = info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.usual, {}

    def step(self, action):
        self.age += 1
        usual = {
            "obs": self.usual,
            "reward": 1,
            "terminated": self.age == 5,
            "truncated": 0,
            "info": self.info,
        }
        return tuple((usual | self.third if self.age == 3 else usual).values())


class Exits(Odd):
    def step(self, action):
        sys.exit()


class FourValues(Odd):
    def step(self, action):
        return self.usual, 0.0, False, {}


class NoSeed(Odd):
    def reset(self):
        return self.usual


class BareReset(Odd):
    def reset(self, **options):
        return self.usual


class Sb3Masks(Odd):
    def action_masks(self):
        return [self.age % 2 == 0, self.age % 2 == 1]

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Advises(Odd):
    def action_masks(self):
        return [True, False]


class TensorInfo(Odd):
    def __init__(self):
        super().__init__(
            info={"is_success": torch.tensor(True), "gap": torch.ones(1, requires_grad=True) / 2}
        )


class TwinKeys(Odd):
    def __init__(self):
        super().__init__(info={"fee($)": 1, "fee(%)": 2, "k" * 238 + "/end": 3})


class RandomStateEnv(Odd):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.RandomState(seed)
        self.usual = self.np_random.uniform(-1, 1, 3)
        return super().reset()


class Exclusive(Odd):
    is_open = False

    def __init__(self):
        super().__init__()
        if Exclusive.is_open:
            raise OSError("the licence is in use")
        Exclusive.is_open = True

    def close(self):
        Exclusive.is_open = False


class InDoubles(Odd):
    def __init__(self):
        super().__init__()
        torch.set_default_dtype(torch.float64)
        self.model = torch.nn.Linear(3, 3)

    def step(self, action):
        self.usual = self.model(torch.ones(3)).tanh().detach().numpy()
        return super().step(action)


for _env in (Odd, *Odd.__subclasses__()):
    gym.register(
        _env.__name__,
        _env,
        max_episode_steps=9,
        vector_entry_point=lambda num_envs, max_episode_steps, **settings: Batched(
            num_envs, **settings
        ),
    )


class Batched(gym.vector.VectorEnv):
    """It passes one env's observations on as they are, where SyncVectorEnv would cast them."""

    def __init__(self, num_envs, **settings):
        self.env, self.num_envs = Odd(**settings), num_envs
        self.single_observation_space = self.env.observation_space
        self.single_action_space, self.action_space = Odd.action_space, spaces.MultiDiscrete([2])

    def stacked(self, value):
        return (
            {k: self.stacked(v) for k, v in value.items()}
            if isinstance(value, dict)
            else np.array([value])
        )

    def reset(self, *, seed=None, options=None):
        return self.stacked(self.env.reset(seed=seed)[0]), {}

    def step(self, actions):
        return *map(self.stacked, self.env.step(actions[0])[:4]), {}


PPO = "policy=ppo trainer.total_steps=20 trainer.step_per_collect=10 trainer.episode_per_test=1"


def env(name, oddity=None):
    return f"env={__name__}:{name} {f'+env.kwargs.oddity={oddity}' if oddity else ''}"


FAULTS = {
    "fractions": r"observation has fractions.*0\.5 0\.5 0\.5",
    "wraps": "observation is out of range.*300",
    "shrinks": r"observation has the shape \((1, )?1,?\)",
    "beyond": "observation is out of range.*5",
    "text": "observation is no array of real numbers",
    "lacks": "observation has no entry b",
    "no_choice": "action_mask allows no action",
}


@pytest.mark.parametrize(
    ("oddity", "more"),
    [
        *((oddity, f"collector={name}") for oddity in FAULTS for name in ("sync", "native")),
        *(("shrinks", f"collector={name}") for name in ("subprocess", "async")),
        *(("fractions", f"wrapper=[{name}]") for name in ("flatten", "frame_stack")),
    ],
)
@pytest.mark.slow
def test_an_observation_that_does_not_fit_stops_the_run(oddity, more):
    with pytest.raises(runner.TrainingError, match=f"Odd.*step 3.*{FAULTS[oddity]}"):
        train(PPO, env("Odd", oddity), more, "trainer.episode_per_test=0")


def test_a_flag_must_be_true_or_false():
    with pytest.raises(runner.TrainingError, match="terminated is 'no'"):
        train(PPO, env("Odd", "flag"))


LEAVES = [
    BYTES,
    spaces.Box(-2, 2, (3,), np.int8),
    spaces.MultiBinary(3),
    spaces.MultiDiscrete([2, 3, 4], start=[0, -1, 1]),
]


@given(
    st.sampled_from(LEAVES),
    arrays.arrays(
        st.sampled_from(["f8", "i8", "u1", "?"]),
        st.sampled_from([(3,), (3,), (3,), (1,), ()]),
        fill=st.nothing(),
    )
    | st.lists(st.sampled_from([-1, 0, 1, 1.0, 2, 0.5, 256]), min_size=3, max_size=3),
)
def test_exactly_the_values_that_are_stored_unchanged_and_in_the_space_pass(space, value):
    with np.errstate(invalid="ignore"):
        stored = np.asarray(value).astype(space.dtype)
    if np.array_equal(stored, value) and space.contains(stored):
        checker(space)(value)
        assert np.array_equal(pack(space, value)[0], value)
    else:
        with pytest.raises(MisfitError):
            checker(space)(value)


@pytest.mark.parametrize("collector", ["sync", "subprocess"])
@pytest.mark.slow
def test_a_float_beyond_its_bounds_gets_one_warning_and_is_used(collector, caplog):
    train(PPO, env("Odd", "far"), SPY, f"collector={collector}")
    assert caplog.text.count("observation is [7. 7. 7.], beyond") == 1
    assert Spy.instances[0].rows[2][1]["next_obs"].tolist() == [7, 7, 7]


@pytest.mark.parametrize("more", ["", "wrapper=[reward_clip] trainer.reward_metric=sum"])
def test_lists_tensors_a_reward_in_an_array_and_no_info_train(more, caplog):
    assert train(PPO, env("Odd"), more).test_returns == [5]
    assert "beyond" not in caplog.text


@pytest.mark.parametrize("name", ["FourValues", "NoSeed", "BareReset"])
def test_the_old_gym_s_forms_get_one_line_with_the_cure(name):
    with pytest.raises(
        runner.TrainingError, match=rf"^[^\n]*{name}.*In Gymnasium.*change it[^\n]*$"
    ):
        train(PPO, env(name))


class FromOldGym(gym.Wrapper):
    def step(self, action):
        obs, reward, _, info = self.env.step(action)
        return obs, reward, True, False, info


gym.register("Unlimited", FourValues)
gym.register("Adapted", lambda: FromOldGym(FourValues()), max_episode_steps=9)


@pytest.mark.parametrize(
    "settings", [env("Adapted"), f"{env('Unlimited')} +wrapper.it._target_={__name__}.FromOldGym"]
)
def test_a_user_s_own_adapter_comes_before_the_contract(settings):
    assert train(PPO, settings).episodes == 20


@pytest.mark.parametrize("collector", ["sync", "subprocess"])
@pytest.mark.slow
def test_an_env_that_exits_fails_the_command(collector):
    done = cli(PPO, env("Exits"), f"tracker=[] collector={collector}", status=1)
    assert "it called sys.exit" in " ".join(done.stderr.split())


@pytest.mark.parametrize("policy", ["ppo", "dqn trainer.warmup_steps=10"])
@pytest.mark.slow
def test_a_method_action_masks_is_obeyed(policy):
    run = (PPO, env("Sb3Masks"), f"policy={policy}")
    assert_same_run(resume(interrupted(10, *run)).path, train(*run).path)
    with pytest.raises(AssertionError):
        train(*run, "env.action_mask=false")


@pytest.mark.slow
def test_an_encoder_for_the_env_s_own_observations_works_beside_action_masks():
    run = (PPO, env("Sb3Masks"), "+policy.encoder._target_=user_networks.Base engine.mode=compiled")
    resumed = resume(interrupted(10, *run), "policy.lr=1e-3")
    agent = runner.load(resumed.path)
    assert [agent.act(ZEROS, {"action_mask": mask}) for mask in ([1, 0], [0, 1])] == [0, 1]


@pytest.mark.parametrize("made_with", ["false", "auto"])
@pytest.mark.slow
def test_action_masks_is_ignored_aloud_where_data_or_weights_have_no_masks(made_with, caplog):
    first = train(PPO, env("Advises"), f"env.action_mask={made_with}").path
    cli("record", str(first), "--steps 20 --output data.hdf5")
    for more in (
        f"{PPO} init_from={first}",
        "policy=bc dataset=data.hdf5 trainer.total_steps=2 trainer.episode_per_test=1",
        "policy=dqn buffer.load=data.hdf5 trainer.total_steps=2 trainer.episode_per_test=1",
    ):
        caplog.clear()
        space = runner.load(train(more, env("Advises")).path).observation_space
        assert space == runner.load(first).observation_space
        assert ("ignores the env's action_masks()" in caplog.text) == (made_with == "false")


def test_tensors_in_an_info_are_logged():
    path = train(PPO, env("TensorInfo")).path
    assert (curve(path, "test/success_rate")[-1], curve(path, "train/info/gap")[-1]) == (
        (20, 1),
        (20, 0.5),
    )


@pytest.mark.slow
def test_names_that_mlflow_would_merge_or_refuse_stay_apart():
    train(PPO, env("TwinKeys"), "tracker=[mlflow]")
    metrics = mlflow_runs()[0].data.metrics
    assert sorted(v for key, v in metrics.items() if key.startswith("train/info/")) == [1, 2, 3]


@pytest.mark.slow
def test_an_env_with_numpy_s_old_generator_resumes_exactly():
    resumed = resume(interrupted(10, PPO, env("RandomStateEnv")))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(PPO, env("RandomStateEnv")).path)


def test_an_env_that_opens_once_gets_a_hint_that_works():
    with pytest.raises(runner.UsageError, match=r"licence is in use.*trainer\.episode_per_test=0"):
        train(PPO, env("Exclusive"))
    assert train(PPO, env("Exclusive"), "trainer.episode_per_test=0").env_steps == 20


@pytest.mark.slow
def test_an_env_keeps_its_own_default_type_and_the_policy_stays_float32():
    try:
        agent = runner.load(train(PPO, env("InDoubles"), "engine.mode=compiled").path)
        assert agent.act(ZEROS) in (0, 1)
    finally:
        torch.set_default_dtype(torch.float32)
    assert agent.state_dict()["actor_out.weight"].dtype == torch.float32
