"""A policy with memory learns from the very states that it acts with."""

import contextlib

import numpy as np
import pytest
import riddles
import torch
from contract import small, write_dataset
from helpers import SPY, cli, curve, train, weights, words
from toys import Spy

import runner
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.core.errors import TrainingError, UsageError
from runner.deploy.evaluation import evaluate, score, with_env_settings
from runner.deploy.recording import record
from runner.engine.mirror import Mirror
from runner.launch.build import build
from runner.launch.saved import SavedRun
from runner.nets.cells import LSTM
from runner.nets.memory import Chunks, Memory, Moment
from runner.policies import DQN

VARIED = "env=riddles:Recall +env.kwargs={delay:6,varies:true} engine.mode=eager"
MEMORY = "policy.memory_size=5 policy.sequence_length=4 policy.memory_inputs=[action,reward]"
BRIEF = "trainer.total_steps=100 trainer.episode_per_test=2"


@contextlib.contextmanager
def trainer_after(advances, *overrides):
    config = check_outline(compose(words("~preset device=cpu", *overrides)).config)
    with contextlib.ExitStack() as cleanup:
        trainer = build(config, cleanup).trainer
        for _ in range(advances):
            trainer.advance()
        yield trainer


def recalled(policy, memory, rows, final):
    """The memory's output after one episode's rows, from its start, and then `final`."""
    state = (torch.zeros(1, memory.cell.size),) * memory.cell.parts
    feedback = torch.zeros(1, policy.action_map.feature_size + 1)
    for row, obs in zip([*rows, None], [*rows["obs"], final], strict=True):
        seen = policy.observe(Mirror(np.array([obs]), torch.device("cpu")).tensors)
        state = memory.cell(torch.cat([memory.encoder(seen), feedback], -1), state)
        if row is not None:
            action = row["action"] if policy.action_map.continuous else np.eye(2)[row["action"]]
            reward = np.sign(row["reward"]) * np.log1p(abs(row["reward"]))
            feedback = torch.tensor([[*np.clip(action, -1, 1), reward]]).float()
    return state[0][0]


@pytest.mark.parametrize(
    ("name", "network", "more"),
    [
        ("dqn", "q", "policy.memory=lstm policy.n_step=3 buffer=prioritized"),
        ("dqn", "target.network", "policy.memory=gru policy.n_step=1 +env.kwargs.pixels=true"),
        ("sac", "critics", "policy.memory=gru policy.n_step=2 +env.kwargs.actions=box"),
    ],
)
def test_a_replayed_row_recalls_its_own_episode_and_nothing_else(name, network, more):
    run = VARIED, small(name, normalize_obs="true"), MEMORY, "policy.burn_in=6", more
    with trainer_after(25, *run) as trainer:
        policy, sampler = trainer.policy, trainer.learner.sampler
        memory, buffer = policy.get_submodule(network).encoder, sampler.buffer
        batch = trainer.learner._tensors.batch(policy)
        now, then = (memory(each)[:, -5:] for each in (batch.obs, batch.next_obs))
        for place, index in enumerate(sampler.sample.indices):
            episode = [index]
            while (earlier := buffer.previous(episode[0])) != episode[0]:
                episode.insert(0, earlier)
            rows = buffer.get(episode)
            expected = recalled(policy, memory, rows[:-1], rows["obs"][-1])
            torch.testing.assert_close(now[place], expected)
            for _ in range(policy.n_step - 1):
                episode = list(dict.fromkeys(map(int, [*episode, buffer.next(episode[-1])])))
            rows = buffer.get(episode)
            expected = recalled(policy, memory, rows, rows["next_obs"][-1])
            torch.testing.assert_close(then[place], expected)


@pytest.mark.parametrize("collector", ["sync", "native", "subprocess", "async"])
@pytest.mark.slow
def test_acting_and_unrolling_agree_under_every_collector(collector):
    """No weight moves, so each row's value must be that of its episode alone, from its start."""
    run = f"collector={collector} policy.memory=lstm trainer.batch_size=23", SPY
    still = small("ppo", lr=0, normalize_obs="false", normalize_value="false")
    with trainer_after(3, VARIED, still, MEMORY, *run) as trainer:
        policy, learner, (spy,) = trainer.policy, trainer.learner, Spy.instances
        expected = {}
        for env_id in range(3):
            rows, start = np.array([row for n, row in spy.rows if n == env_id]), 0
            for t, row in enumerate(rows):
                seen = recalled(policy, policy.critic.encoder, rows[start:t], row["obs"])
                following = recalled(
                    policy, policy.critic.encoder, rows[start : t + 1], row["next_obs"]
                )
                inputs = torch.stack([seen, following])
                inputs = torch.cat(
                    [torch.tensor(np.array([row["obs"], row["next_obs"]])), inputs], -1
                )
                expected[row["reward"]] = policy.critic_out(policy.critic.layers(inputs))[
                    :, 0
                ].tolist()
                start = t + 1 if row["terminated"] or row["truncated"] else start
        assert len(spy.rows) == trainer.env_steps == 150
        right = np.array([expected[reward] for reward in learner.rows["reward"]])
        assessed = learner.assess()
        np.testing.assert_allclose(assessed["value"], right[:, 0], atol=1e-5)
        np.testing.assert_allclose(assessed["next_value"], right[:, 1], atol=1e-5)
        for _ in learner.minibatches():  # of 23, 23 and 4 rows, so that lanes are filled up
            batch = learner._stage.tensors.batch(policy)
            pi, value = policy.pi_and_value(batch.obs)
            torch.testing.assert_close(value, batch.value)
            torch.testing.assert_close(pi.log_prob(batch.action), batch.log_prob)


@pytest.mark.parametrize(
    "more",
    [
        "policy.memory=gru +env.kwargs.actions=box",
        "policy.memory=lstm policy.shared_trunk=true",
        "policy.memory=gru policy.shared_encoder=true +env.kwargs.pixels=true",
    ],
)
def test_the_first_ratio_of_each_rollout_is_one(more):
    one_step = "trainer.repeat_per_collect=1 trainer.batch_size=null trainer.step_per_log=50"
    run = (
        VARIED,
        small("ppo", lr=0.01),
        MEMORY,
        "trainer.total_steps=300 trainer.episode_per_test=0",
    )
    assert max(kl for _, kl in curve(train(*run, one_step, more).path, "loss/kl")) < 1e-7
    two_steps = train(*run, one_step, more, "trainer.repeat_per_collect=2")
    assert min(kl for _, kl in curve(two_steps.path, "loss/kl")) > 1e-6


def test_the_filling_of_a_lane_changes_no_output_and_no_gradient():
    torch.manual_seed(0)
    memory, obs = Memory(torch.nn.Linear(2, 3), LSTM(3, 4), 0), torch.randn(10, 2)
    state, restart = torch.randn(10, 8), torch.arange(10) % 7 == 0
    results = []
    for length in (10, 7):  # one whole lane, or two of which the second has four steps of filling
        out = memory(Chunks(obs, torch.zeros(10, 0), state, restart, length))
        results.append((out, torch.autograd.grad(out.sin().sum(), list(memory.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_tests_have_a_state_of_their_own(name):
    run = VARIED, small(name), MEMORY, "policy.memory=gru trainer.total_steps=150"
    tested = train(*run, "trainer.step_per_epoch=25 trainer.episode_per_test=3")
    untested = train(*run, "trainer.episode_per_test=0")
    torch.testing.assert_close(weights(tested.path), weights(untested.path), rtol=0, atol=0)


def play(agent, env, seed):
    agent.reset()
    (obs, _), reward, total, ended = env.reset(seed=seed), None, 0, False
    while not ended:
        obs, reward, *flags, _ = env.step(agent.act(obs, reward=reward))
        total, ended = total + reward, any(flags)
    return total


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.slow
def test_a_reward_as_input_reaches_training_tests_agents_and_recordings(name):
    run = "env=riddles:Hint policy.memory=gru policy.memory_size=8 policy.sequence_length=2"
    steps = 1500 if name == "ppo" else 400
    more = f"trainer.total_steps={steps} trainer.episode_per_test=20 engine.mode=eager"
    result = train(run, small(name, lr=0.01), more, "policy.memory_inputs=[reward]")
    assert result.best_return == 1
    agent, env = runner.load(result.path), riddles.Hint()
    assert [play(agent, env, seed) for seed in range(10)] == [1] * 10
    with pytest.raises(ValueError, match=r"call act\(observation, reward=reward\), and reset"):
        agent.act(0)
    with pytest.raises(ValueError, match="one finite number"):
        agent.act(0, reward=np.nan)
    run = SavedRun.find(result.path)
    assert evaluate(run, with_env_settings(run, []), 20, 0).return_mean == 1
    cli("record", str(result.path), "--steps 40 --output played.hdf5")
    assert runner.data.load("played.hdf5").rows["reward"].sum() == 20


def test_an_agent_carries_its_state_until_it_is_reset():
    run = VARIED, small("sac"), "+env.kwargs.actions=box policy.memory=lstm", BRIEF
    agent, obs = runner.load(train(*run).path), np.float32([1, 0, 0])
    first, second = agent.act(obs), agent.act(obs)
    agent.reset()
    assert first != second
    assert agent.act(obs) == first
    with pytest.raises(ValueError, match="carries state through an episode"):
        agent.act_batch([obs])


@pytest.mark.slow
def test_cloning_recalls_and_measures_held_out_episodes():
    signs = []

    def expert(obs):
        signs.extend(obs[0, :1][obs[0, :1] != 0])
        return [int(signs[-1] > 0) * int(obs[0, 1])]

    write_dataset(riddles.Recall, expert, 400)
    run = "env=riddles:Recall policy.memory=gru trainer.total_steps=150 engine.mode=eager"
    result = train(run, small("bc", lr=0.01), "trainer.episode_per_test=20")
    assert result.best_return == 1
    assert curve(result.path, "held_out/actor")[-1][1] < 0.01


def test_a_memory_setting_without_a_memory_gets_a_warning(caplog):
    train(VARIED, small("a2c"), "policy.sequence_length=8", BRIEF)
    assert "policy.sequence_length has no effect" in caplog.text


@pytest.mark.parametrize(
    ("more", "warning", "cure"),
    [
        ("trainer.batch_size=8", "is 16, but trainer.batch_size is 8", "policy.sequence_length=8"),
        ("collector.num_envs=5", "step_per_collect is 10", "trainer.step_per_collect=80"),
        ("wrapper=[life_loss]", "'~wrapper.life_loss' makes them alike", "~wrapper.life_loss"),
    ],
)
def test_what_shortens_a_memory_gets_a_warning(more, warning, cure, caplog):
    run = VARIED, small("a2c"), "policy.memory=gru", BRIEF, more
    train(*run, cure)
    assert "WARNING" not in caplog.text
    train(*run)
    assert warning in caplog.text


@pytest.mark.parametrize(("name", "kind"), [("dqn", "discrete"), ("ppo", "box")])
def test_a_noisy_recording_tells_the_agent_what_was_done(name, kind, monkeypatch):
    squash = "policy.action_bound=tanh" * (name == "ppo")
    run = f"env=riddles:Recall +env.kwargs={{actions:{kind},delay:50}}", small(name), squash
    saved = SavedRun.find(train(*run, "policy.memory=gru engine.mode=eager", BRIEF).path)
    fed, recall = [], Moment.recall
    monkeypatch.setattr(
        Moment, "recall", lambda *a: fed.append(a[0].feedback.clone()) or recall(*a)
    )
    done = record(saved, 20, 0, noise=0.8)[0].rows["action"][:-1]
    np.testing.assert_allclose(torch.cat(fed[1:]), done if kind == "box" else np.eye(2)[done])


def test_an_evaluation_on_other_rewards_says_so():
    scaled = "wrapper=[reward_scale] wrapper.reward_scale.train_only=false policy.memory=gru"
    run = SavedRun.find(train(VARIED, small("a2c"), MEMORY, scaled, BRIEF).path)
    assert not score(run, with_env_settings(run, []), 1, 0).caveats
    raw = with_env_settings(run, ["wrapper.reward_scale.train_only=true"])
    assert "has rewards as an input" in score(run, raw, 1, 0).caveats[0]


class Curious(DQN):
    def loss(self, batch, noise):
        (batch.next_obs - batch.obs).norm()
        return super().loss(batch, noise)


class Flipping:
    def on_step(self, step):
        step.rows["action"] ^= 1


class Doubling:
    def on_step(self, step):
        step.rows["reward"] *= 2


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("dqn", "policy.sequence_length=5", "batch_size=32 must be a multiple of .*, which is 5"),
        ("dqn", "policy._target_=test_memory.Curious", "plain observations are in obs.current"),
        ("ppo", "policy.burn_in=4", "burn_in is for replay"),
        ("ppo", "policy.memory=transformer", "it should be 'gru' or 'lstm'"),
        ("ppo", "policy.memory_inputs=[time]", "it should be 'action' or 'reward'"),
        ("ppo", "policy.sequence_length=1e6", "less than or equal to 1024"),
        ("dqn", "wrapper=[reward_clip]", "wrapper reward_clip may make them differ"),
        ("dqn", "+callbacks.x._target_=test_memory.Doubling", "changed the reward of a row"),
        ("ppo", "+callbacks.x._target_=test_memory.Flipping", "changed the action of a row"),
        ("dqn", "policy._target_=own_parts.MarkingDQN", "MarkingDQN's own make_sampler"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(name, more, message):
    with pytest.raises((UsageError, TrainingError), match=message):
        train(VARIED, small(name), MEMORY, "policy.memory=gru", BRIEF, more)
