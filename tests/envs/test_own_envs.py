"""An env that is given as a class or a factory."""

import functools
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import pytest
import toys
from cells import ENV, QUICK, run_cells
from helpers import assert_same_run

import runner
from runner.deploy import evaluation
from runner.envs.own import stored
from runner.launch import own_envs
from runner.launch.saved import SavedRun


def id_of(make_env):
    with stored.registered(make_env, "env") as env_id:
        return env_id


@pytest.mark.parametrize(
    "change",
    [
        "PAY = 2.0",
        "PRICES.loc[3, 'price'] = 7",
        "PRICES.index += 1",
        "PRICES.columns = ['day', 'price']",
        "PRICES['day'] = PRICES['day'].astype('category')",
        "DAYS.add('fri')",
        "rng.random()",
        "def bonus(t): return 0",
        "Shop.action_space = gym.spaces.Discrete(3)",
        "Shop.__init__.__defaults__ = (2,)",
        "Shop = functools.partial(Shop, scale=np.ones(()))",
        ENV.replace("self.t += 1", "self.t += 2"),
        ENV.replace("price: float = 0.0", "price: float = 0.5"),
    ],
    ids=lambda change: change[-30:],
)
def test_other_code_or_data_is_another_env(change):
    names = run_cells(ENV)
    before = id_of(names["Shop"])
    after = id_of(run_cells(change, names=names)["Shop"])
    assert before != after
    assert before[:5] == after[:5] == "Shop-"


def test_the_same_code_is_the_same_env_whatever_else_the_session_did():
    dated = "PRICES.index = pd.to_datetime([f'2020-01-0{day}' for day in range(1, 6)])"
    tried = "Shop.action_space.sample(); bonus(3); repr(PRICES); PRICES.loc['2020-01-02']"
    imports, rest = ENV.split("PAY = 1.0")  # a script compiles them with the rest, and a cell not
    again = run_cells(imports, "# A comment\nPAY = 1.0" + rest, dated, tried)
    assert id_of(run_cells(ENV, dated)["Shop"]) == id_of(again["Shop"])


def test_a_global_generator_is_warned_of(caplog):
    id_of(run_cells(ENV)["Shop"])
    assert "random generator `rng` is copied" in caplog.text


def test_a_factory_is_told_apart_by_what_it_encloses_and_named_for_its_env():
    names = run_cells(ENV, "def maker(scale): return lambda: gym.Wrapper(Shop(scale))")
    ids = [id_of(names["maker"](scale)) for scale in (1, 2, 1)]
    assert ids[0] == ids[2] != ids[1]
    assert ids[0].startswith("Shop-")


FEES = """
FEE, _paid, _calls = 0.0, {}, 0

class Tariff:
    rate = 1

    @classmethod
    def configure(cls, rate):
        cls.rate = rate

def after_fee(pay):
    global _calls
    _calls += 1
    _paid[pay] = pay * Tariff.rate - FEE
    return _paid[pay]
"""
WITH_FEES = "import fees\n" + ENV.replace("PAY * self.scale", "fees.after_fee(PAY)")
LATE = WITH_FEES.removeprefix("import fees").replace("self.t += 1", "import fees; self.t += 1")


@pytest.fixture
def write_module(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, code):
        Path(f"{name}.py").write_text(code)
        importlib.invalidate_caches()

    write("fees", FEES)
    write("shops", WITH_FEES)
    yield write
    for name in ("fees", "shops"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "cell", [WITH_FEES, "from shops import Shop", LATE], ids=["cell", "module", "late"]
)
def test_the_id_follows_the_code_and_the_values_of_a_module(write_module, cell):
    ids = [id_of(shop := run_cells(cell)["Shop"])]
    (fees := sys.modules["fees"]).after_fee(1)
    write_module("fees", "# A comment" + FEES)
    assert id_of(shop) == ids[0]
    for change in (
        "fees.FEE = 1",
        "fees.Tariff.configure(2)",
        "Shop.action_space = None",
        "fees.after_fee = abs",
    ):
        run_cells(change, names={"fees": fees, "Shop": shop})
        ids.append(id_of(shop))
    importlib.reload(fees)
    write_module("fees", FEES.replace("- FEE", "+ FEE"))
    with pytest.raises(runner.UsageError, match=r"fees\.after_fee was edited after its import"):
        id_of(shop)
    importlib.reload(fees)
    assert len({*ids, id_of(shop)}) == 6


def test_a_copy_refuses_other_values_of_a_module_and_warns_of_other_code(write_module, caplog):
    shop, fees = run_cells(WITH_FEES)["Shop"], sys.modules["fees"]
    fees.FEE = 0.25
    result = runner.run(QUICK | {"env": shop})
    assert result.best_return == 3
    importlib.reload(fees)  # as a worker, a sweep's job or `evaluate` would find it
    longer = {"resume": result.path, "trainer.total_steps": 60}
    with pytest.raises(runner.UsageError, match=r"another value of fees\.FEE"):
        runner.run(longer)
    write_module("fees", FEES.replace("0.0", "0.25"))
    importlib.reload(fees)
    assert "the code of fees has changed" in runner.run(longer).inexact_reasons[0]
    assert "this has changed: the code of fees." in caplog.text
    run = SavedRun.find(result.path)
    kept = evaluation.score(run, evaluation.with_env_settings(run, []), 1, 0)
    assert ["the code of fees" in caveat for caveat in kept.caveats] == [True]


HOOKS = """
GAIN, TESTS = 1, 0

class Coach:
    def on_step(self, step):
        step.rows["reward"] *= GAIN

    def after_test(self, run, summary):
        global TESTS
        TESTS += 1
        run.envs.set("phase", Phase.DAY)
        assert run.envs.call("is_day") == [True]

def wrap(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 1)

Shop.phase, Shop.is_day = None, lambda self: self.phase is Phase.DAY
"""


def test_a_cell_s_callback_reaches_the_copy_and_its_edits_make_a_resume_inexact(monkeypatch):
    def start_kernel(*cells):
        monkeypatch.setitem(sys.modules, "__main__", kernel := ModuleType("__main__"))
        return run_cells(ENV, *cells, names=vars(kernel))

    names = start_kernel(HOOKS)
    own = {"callbacks.it._target_": names["Coach"], "wrapper.it._target_": names["wrap"]}
    path = runner.run(QUICK | own | {"env": names["Shop"], "policy.epsilon": 0.1}).path
    run_cells(HOOKS, names=names)
    with pytest.raises(runner.UsageError, match="Coach has been defined again"):
        runner.run(QUICK | own | {"env": names["Shop"]})
    start_kernel("# A comment" + HOOKS, "unused = 1")
    assert runner.run({"resume": path, "trainer.total_steps": 60}).inexact_reasons == []
    start_kernel(HOOKS.replace("*=", "/=").replace("reward + 1", "reward + 2"), "GAIN = 2")
    assert runner.run({"resume": path, "trainer.total_steps": 61}).inexact_reasons[:3] == [
        f"__main__.{name} has changed" for name in ("Coach.on_step", "GAIN", "wrap")
    ]


def test_an_id_that_a_cell_registers_is_warned_of_once(caplog, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Shop-v1", run_cells(ENV)["Shop"])
    monkeypatch.setitem(gym.registry, "Shop-v1", spec)
    for _ in range(2):
        own_envs.warn_of_no_copy({"env": {"id": "Shop-v1"}})
    assert caplog.text.count("keeps no copy") == 1


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("import threading; PAY = threading.Lock()", "uses `PAY`, which cannot be pickled"),
        ("PAY = 'db://me:secret@host'", "uses `PAY`, a URL with a password"),
        ("one = Shop(); Shop = lambda: one", "returned the same env twice"),
        ("Shop = lambda: None", "returned a NoneType"),
        ("gym.register('Shop-v0', Shop); Shop = lambda: gym.make('Shop-v0')", "the id Shop-v0"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(cell, message):
    try:
        with pytest.raises(runner.UsageError, match=message):
            runner.run(QUICK | {"env": run_cells(ENV, cell)["Shop"]})
    finally:
        gym.registry.pop("Shop-v0", None)
    assert list(Path().iterdir()) == []


def test_a_class_that_is_defined_again_is_trained_and_never_resumed_as_the_old():
    names, registered = run_cells(ENV), set(gym.registry)
    first = runner.run(QUICK | {"env": names["Shop"]})
    assert set(gym.registry) == registered
    assert f"{first.path.parts[-3].replace('-', '_')}_0" not in sys.modules
    assert names["Shop"].step.__globals__ is names  # the run had a copy
    stop = {"callbacks.stop": {"_target_": toys.Signal, "at": 26}, "hydra.run.dir": "stopped"}
    with pytest.raises(KeyboardInterrupt):
        runner.run(QUICK | stop | {"env": names["Shop"]})

    new = run_cells(ENV.replace("PAY * self.scale", "3.0"), names=names)["Shop"]
    second = runner.run(QUICK | {"env": new, "test_env": functools.partial(toys.Counter, 2)})
    assert (first.best_return, second.best_return, second.curves()[-1]["train/return"]) == (
        4,
        2,
        12,
    )
    assert first.path.parts[-3][:5] == "Shop-"
    assert first.path.parts[-3] != second.path.parts[-3]
    with pytest.raises(runner.UsageError, match="has other code or data"):
        runner.run({"env": new, "resume": "stopped"})
    with pytest.raises(runner.UsageError, match="already holds another run"):
        runner.run(QUICK | stop | {"env": new})

    shutil.rmtree("stopped/env_code")
    with pytest.raises(runner.UsageError, match="is not at hand"):
        runner.run({"resume": "stopped"})
    assert {runner.load(run).act([0]) for run in (first, "stopped")} <= {0, 1}
    resumed = runner.run({"resume": "stopped", "env": run_cells(ENV)["Shop"]})
    assert resumed.inexact_reasons == []
    assert_same_run(first.path, resumed.path)  # test/info/luck comes from the cell's generator

    (file,) = Path("stopped/env_code").iterdir()
    file.write_bytes(b"2.7\n" + file.read_bytes().partition(b"\n")[2])
    with pytest.raises(runner.UsageError, match=r"bytecode of Python 2\.7"):
        runner.run({"resume": "stopped"})


LATER = """
import json, sys
from cells import ENV, run_cells
from runner.cli.main import main
from runner.envs.own import stored
with stored.registered(run_cells(ENV)["Shop"], "env") as env_id:
    print(env_id)
assert main("resume=moved trainer.total_steps=60".split()) == 0
assert main("evaluate moved --episodes 2 --json collector.num_envs=1".split()) == 0
"""


@pytest.mark.slow
def test_it_trains_in_workers_and_another_process_goes_on_with_it():
    workers = {"collector": "subprocess", "collector.num_envs": 2, "collector.num_workers": 1}
    result = runner.run(QUICK | workers | {"policy.epsilon": 0.1, "env": run_cells(ENV)["Shop"]})
    shutil.move(result.path, "moved")
    variables = os.environ | {"PYTHONHASHSEED": "1"}
    later = subprocess.run(
        [sys.executable, "-c", LATER], capture_output=True, text=True, env=variables
    )
    assert later.returncode == 0, later.stderr
    assert later.stdout.splitlines()[0] == result.path.parts[-3]
    report = json.loads(Path("moved/result.json").read_text())
    assert (report["env_steps"], report["inexact_reasons"]) == (60, [])
    assert json.loads(later.stdout.splitlines()[-1])["mean"] == 4
