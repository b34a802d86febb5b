"""A user's network or callback: a compiled run equals the eager one, or says why it cannot."""

from pathlib import Path

import pytest
import torch
import user_networks
from compiling import compiled
from helpers import SMALL, assert_same_run, interrupted, resume, train, weights

import runner
from runner.engine import formulas, graphs
from runner.engine.ops import Op

pytestmark = pytest.mark.slow

DQN = (
    f"env=CartPole-v1 policy=dqn {SMALL} trainer.total_steps=90 trainer.warmup_steps=50",
    "trainer.episode_per_test=1 trainer.step_per_epoch=60 policy.target_update=20",
    "policy.optimizer=sgd policy.optimizer_kwargs={} policy.lr=0.02 policy.epsilon=1",
)
COMPILED, EAGER = "engine.mode=compiled", "engine.mode=eager"


@pytest.fixture(autouse=True)
def _auto_compiles(monkeypatch):
    monkeypatch.setattr("runner.training.speed._COST", 0)
    monkeypatch.setattr(user_networks, "GAIN", 1.0)
    monkeypatch.setattr(user_networks.Base, "shared_gain", 1.0)


def encoder(name):
    return f"+policy.encoder._target_=user_networks.{name}"


def meddling(first, second="null"):
    return f"+callbacks.it={{_target_:user_networks.Meddles,first:{first},second:{second}}}"


def assert_close_runs(first, second):
    torch.testing.assert_close(weights(first.path), weights(second.path), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Listed", "gives torch.tensor a list of tensors.* at user_networks.py line"),
        ("OldStyleListed", "reads a tensor's values in Python"),
        ("Rarely", "draws from Python's generator"),
        ("OwnGenerator", "draws from q.encoder.rng"),
        ("GlobalGenerator", "draws from user_networks.JITTER"),
        ("Clocked", "calls time.time"),
        ("Configured", "calls os"),
        ("CountsInDict", r"assigns to q.encoder.options\['calls'\]"),
        ("CountsByIterator", "the iterator q.encoder.turns"),
        ("WritesToNumpy", "writes to a NumPy array"),
        ("Recomputed", "torch.utils.checkpoint"),
        ("Reseeds", "two calls did different things"),
        ("Swallows", "depends on a tensor's values"),
        ("Padded", "nested"),
        ("MaxNorm", "assigns to a tensor's .data"),
    ],
)
def test_what_cannot_be_replayed_runs_eagerly_with_the_reason(name, reason, caplog):
    with pytest.raises(runner.UsageError, match=reason):
        train(*DQN, encoder(name), COMPILED, "seed=1")
    fallen_back = train(*DQN, encoder(name))
    assert (fallen_back.engine, "Running eagerly" in caplog.text) == ("eager", True)
    assert_same_run(fallen_back.path, train(*DQN, encoder(name), EAGER).path)


@pytest.mark.parametrize("name", ["Products", "Binned", "Transposed", "Masked", "Pretrained"])
def test_an_unusual_network_compiles_and_trains_as_it_does_eagerly(name):
    assert_close_runs(*(train(*DQN, encoder(name), mode) for mode in (COMPILED, EAGER)))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (["dict"], r"q.encoder.options\['gain'\]"),
        (["freeze"], "requires_grad"),
        (["hook"], "a hook"),
        (["flag", "unflag"], "q.encoder.flag"),
        (["global", "unglobal"], "user_networks.GAIN"),
        (["class", "unclass"], "Base.shared_gain"),
    ],
)
def test_a_change_in_mid_run_stops_it_and_the_cure_works(changes, named):
    run = (*DQN, encoder("Base"), meddling(*changes))
    with pytest.raises(runner.TrainingError, match=f"{named}.* changed.*engine.mode=eager"):
        train(*run, "hydra.run.dir=run")
    assert [file.stem[-2:] for file in sorted(Path("run").glob("*/step-*"))] == ["00", "60"]
    user_networks.GAIN = user_networks.Base.shared_gain = 1.0
    assert_close_runs(resume("run", EAGER), train(*run, EAGER))


@pytest.mark.parametrize("changes", [["computed"] * 2, ["table"] * 2, ["global", "unglobal"]])
def test_a_value_that_is_read_indirectly_is_watched_too(changes):
    with pytest.raises(runner.TrainingError, match="changed after it was traced"):
        train(*DQN, encoder("Indirect"), meddling(*changes), COMPILED)


def test_a_change_that_no_graph_reads_is_no_fault():
    plain = train(*DQN, encoder("Base"), COMPILED)
    assert_same_run(train(*DQN, encoder("Base"), COMPILED, meddling("unread")).path, plain.path)


def test_a_policy_s_own_control_flow_is_watched():
    with pytest.raises(runner.TrainingError, match="weight changed"):
        train(
            "env=CartPole-v1 policy=ppo policy._target_=user_networks.Annealing",
            "trainer.total_steps=64 trainer.step_per_collect=64 trainer.episode_per_test=0",
            COMPILED,
        )


def test_under_auto_a_failure_on_the_first_real_batch_turns_the_run_eager(caplog):
    run = (*DQN, encoder("Base"), meddling("dict"), "trainer.warmup_steps=80")
    fallen_back = resume(interrupted(85, *run))
    assert (fallen_back.engine, fallen_back.resume_exact) == ("eager", True)
    assert "Running eagerly" in caplog.text
    assert_same_run(fallen_back.path, train(*run, EAGER).path)


@pytest.mark.parametrize(
    ("operation", "formula"),
    [
        ("threshold_backward", lambda grad_output: grad_output),
        ("sqrt", lambda self: 1.02 * Op.SQRT(self)),
    ],
)
def test_a_fault_in_the_compiler_itself_is_found(operation, formula, monkeypatch):
    monkeypatch.setitem(formulas.FOR_FLOATS, operation, formula)
    with pytest.raises((runner.UsageError, runner.TrainingError), match="eager step disagree on"):
        train(*DQN, COMPILED, "policy.optimizer=adam")


def test_a_checkpoint_compares_a_step_and_is_not_written_if_it_differs(monkeypatch):
    """Here the change is inside torch, where nothing is watched."""
    relu, verify = torch.relu, graphs.Engine.verify

    def verify_later(engine):
        if any(each.has_run and each.graph.name == "update" for each in engine.compiled):
            monkeypatch.setattr(torch, "relu", lambda x: 1.1 * relu(x))
        verify(engine)

    monkeypatch.setattr(graphs.Engine, "verify", verify_later)
    monkeypatch.setattr(graphs, "_RETRACE_ALLOWANCE", -1e9)
    with pytest.raises(runner.TrainingError, match="an eager step disagree on"):
        train(*DQN, COMPILED, "hydra.run.dir=run")
    assert [file.stem[-2:] for file in Path("run").glob("*/step-*")] == ["00"]


def test_the_checks_change_no_number(monkeypatch):
    run = (*DQN, COMPILED, "+policy.encoder._target_=toys.DropoutEncoder policy.noisy=true")
    checked = train(*run)
    monkeypatch.setattr(graphs.Engine, "_fault", lambda *_, **__: None)
    monkeypatch.setattr(graphs.Engine, "_disagreement", lambda *_, **__: None)
    assert_same_run(train(*run).path, checked.path)


def test_a_long_sum_keeps_its_digits():
    pixels = torch.randint(197, (256, 4, 84, 84), generator=torch.Generator().manual_seed(0)).byte()
    whole, columns = torch.zeros(()), torch.zeros(84)
    compiled(
        lambda: (whole.copy_(pixels.float().mean()), columns.copy_((pixels + 0.1).mean((0, 1, 2))))
    )()
    assert whole.item() == pytest.approx(pixels.double().mean().item(), rel=1e-6)
    torch.testing.assert_close(
        columns, (pixels + 0.1).double().mean((0, 1, 2)).float(), rtol=1e-6, atol=0
    )


def test_a_cache_that_cannot_be_written_changes_no_result(monkeypatch, caplog):
    usual = train(*DQN, COMPILED)
    Path("file").touch()
    monkeypatch.setenv("RUNNER_CACHE_DIR", "file/cache")
    assert_same_run(train(*DQN, COMPILED).path, usual.path)
    assert "The cache is not usable" in caplog.text


def test_the_dump_has_the_graph_the_code_and_what_is_left_to_torch(caplog):
    folder = train(*DQN, COMPILED, encoder("Products"), "engine.dump=true").path / "engine"
    (graph,) = folder.glob("*-update.txt")
    assert "matmul out=" in graph.read_text()
    assert "torch cumprod(" in graph.read_text()
    assert 'extern "C" int run0' in graph.with_suffix(".cpp").read_text()
    assert "update_target: nothing" in (folder / "left-to-torch.txt").read_text()
    assert not (train(*DQN, EAGER, "engine.dump=true").path / "engine").exists()
    assert "nothing to write" in caplog.text
