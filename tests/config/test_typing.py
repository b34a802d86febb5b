"""Files and overrides as people save and type them, and those that would never end."""

import importlib
import itertools
from pathlib import Path

import pytest
import yaml
from helpers import resume, train, words
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.config import schema, sources
from runner.config.compose import compose
from runner.config.numbers import doubt_of_yaml, is_count
from runner.config.overrides import quoted
from runner.config.sweeps.study import Study
from runner.config.targets import locate
from runner.core import trees
from runner.core.peer_names import OURS
from runner.core.settings import check_value, parameters_of

CLEAN = """\
# A comment with an accent: é
defaults:
  - override /env: CartPole-v1
  - override /policy: dqn
seed: 10
trainer:
  total_steps: 5000
policy:
  lr: 0.001
  gamma: 1
  hidden_sizes: [64, 1024]
"""


def composed(text, *overrides, name="mine.yaml", encoding="utf-8"):
    file = Path("conf/experiment", name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode(encoding))
    return compose([f"experiment={file.stem}", *overrides]).config


def refusal(*arguments, **options):
    with pytest.raises(runner.UsageError) as refused:
        composed(*arguments, **options)
    message = str(refused.value).replace(str(Path.cwd()), "")
    assert len(message) < 300
    return message


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {"name": "other.yml"}),
        (CLEAN, {"name": "other.YAML"}),
        (CLEAN, {"name": "été.yaml"}),
        (CLEAN, {"name": "e\u0301te\u0301.yaml"}),  # as macOS spells it
        (CLEAN.replace("\n", "\r\n"), {"encoding": "utf-16"}),  # as PowerShell saves it
        ("\ufeff" + CLEAN, {"encoding": "utf-16-be"}),
        (CLEAN.replace("\n", "\r"), {}),
        (f"---\n{CLEAN}...\n", {}),
        (CLEAN.replace("gamma: 1", "gamma: 1.000"), {}),
        (CLEAN.replace("accent:", "accent\u00a0:\u00a0"), {}),
        (CLEAN.replace("5000", "5_000").replace("seed: 10", "seed: '010'"), {}),
    ],
)
def test_an_experiment_is_the_same_however_it_is_saved(text, options):
    saved = schema.check_outline(composed(text, **options))
    assert saved == schema.check_outline(composed(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 10", "seed: 010", "line 5: YAML reads 010 as the octal number 8"),
        ("1024", "1,024", "line 11: YAML reads 024 as the octal number 20"),
        ("5000", "5.000", "line 7: 5.000 could have a decimal point, or mean 5_000"),
        ("5000", '"5.000"', "line 7: 5.000 could have a decimal point"),
        ("1024", "1.000", "line 11: 1.000 could have a decimal point"),
        ("seed: 10", "env: {kwargs: {opens: 9:30}}", "line 5: YAML reads 9:30 as a number in base"),
        ("  total", "\u00a0\u00a0total", "line 7: it has a no-break or invisible space (U+00A0)"),
        ("  - override /p", "\u00a0 - override /p", "line 4: it has a no-break"),
        ("lr: ", "lr:\u00a0", "line 9: it has a no-break"),
        ("dqn", "dqn\u200b", "line 4: it has a no-break or invisible space (U+200B)"),
        ("seed: 10", "env: {kwargs: {split: \u201cval\u201d}}", "curly quotes"),
        ("defaults:\n", "defaults: dqn\nrest:\n", "line 2: `defaults` must be a list"),
        ("- override", "override", "line 2: `defaults` must be a list"),
        ("- override /policy", "  override /policy", "line 2: `defaults` must be a list"),
        ("/policy: dqn", "/policy: {lr: 1}", "line 2: `defaults` must be a list"),
        ("seed: 10", "seed: !!int ten", "cannot be read"),
    ],
)
def test_what_yaml_would_misread_is_refused_with_its_line(old, new, message):
    assert message in refusal(CLEAN.replace(old, new))


@given(st.from_regex(r"[-+]?[0-9][0-9_:.]{0,7}", fullmatch=True))
def test_a_number_that_passes_is_read_as_a_decimal(text):
    if doubt_of_yaml(text) is None and not text.endswith(":"):
        value = yaml.safe_load(text)
        assert value == text or value == float(text.replace("_", ""))


def multiplied(entry):
    """Nine lines, each with nine times the line before."""
    rest = (f"a{n}: &a{n} {entry(f'a{n - 1}')}" for n in range(1, 10))
    return "\n".join(["a0: &a0 laugh", *rest])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (multiplied(lambda name: f"[{', '.join([f'*{name}'] * 9)}]"), "over 50,000 values"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 200}]", "1,000,000 characters"),
        (multiplied(lambda name: f"${{{name}}}" * 9), "With each ${KEY} written out, a6 holds"),
        (multiplied(lambda name: str([f"${{..{name}}}"] * 9)), "With each ${KEY} written out"),
        ("a: &a [*a]", "line 1: *a names no value that has ended"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than 32 levels"),
        ("\n".join(f"{' ' * n}a:" for n in range(200)), "line 33: it is nested more than 32"),
        (
            "a0: &a0 1\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(200)),
            "nested more than 32 levels",
        ),
        ("\n".join(f"a{n}: ${{a{n + 1}}}" for n in range(1000)), "nested too deeply"),
        ("defaults: [mine]", "experiment/mine includes experiment/mine"),
    ],
    ids=range(10),
)
def test_what_would_expand_without_end_is_refused(text, message):
    assert message in refusal(text)


def test_a_longer_circle_of_defaults_is_named():
    Path("conf/policy").mkdir(parents=True)
    Path("conf/policy/a.yml").write_text("defaults: [dqn, b, _self_]")
    Path("conf/policy/b.yaml").write_text("defaults: [/policy/a]")
    with pytest.raises(runner.UsageError, match=r"policy/(a|b) includes policy/. includes policy/"):
        compose(["policy=a"])
    assert {"a", "b"} < set(sources.options("policy"))


def test_modest_aliases_and_references_work():
    text = "policy: {hidden_sizes: &wide [9, 9], critic_hidden_sizes: *wide, tau: '${.gamma}'}"
    policy = composed(text, "policy=sac")["policy"]
    assert (policy["critic_hidden_sizes"], policy["tau"]) == ([9, 9], policy["gamma"])


def shipped_settings():
    """Each setting of the sections and the classes that conf/ names, with its annotation."""
    for model in (*schema.SECTIONS.values(), schema.TestEnvSettings, Study):
        yield from ((name, f.rebuild_annotation()) for name, f in model.model_fields.items())
    for file in itertools.chain(*(sources.files(g).values() for g in words("policy trainer"))):
        for key, value in trees.walk(yaml.safe_load(file.read_text())):
            if key.endswith("_target_"):
                found = parameters_of(locate({"_target_": value}, ""), 0)[0]
                yield from ((name, each.annotation) for name, each in found.items())
    for name in ("runner.data.PrioritizedBuffer", "runner.envs.AsyncPool"):
        found = parameters_of(locate({"_target_": name}, ""), 0)[0]
        yield from ((name, each.annotation) for name, each in found.items())


def test_the_names_of_counts_are_those_of_the_whole_numbers():
    def takes(annotation, number):
        for value in (number, [number]):
            try:
                return check_value(annotation, value, "") is not None
            except runner.UsageError:
                pass
        return False

    settings = [each for each in dict(shipped_settings()).items() if "Space" not in str(each[1])]
    fractional = {name for name, kind in settings if takes(kind, 0.5) or takes(kind, 1.5)}
    whole = {name for name, kind in settings if takes(kind, 2)} - fractional
    assert len(whole) > 30
    assert {name for name in whole if not is_count(name)} == set()
    assert set(filter(is_count, fractional)) == set()


@pytest.mark.parametrize(
    ("word", "key", "value"),
    [
        ("+env.kwargs.city=Zürich", "city", "Zürich"),
        ("+env.kwargs.city=São Paulo", "city", "São Paulo"),
        ("+env.kwargs.cities=[Köln, 3,'Århus, Å',東京]", "cities", ["Köln", 3, "Århus, Å", "東京"]),
        ("+env.kwargs.to={city:Köln, file:é/a:b}", "to", {"city": "Köln", "file": "é/a:b"}),
        ("+env.kwargs.file=données/${seed}.csv", "file", "données/0.csv"),
        ("+env.kwargs.size=5.000", "size", 5.0),
    ],
)
def test_letters_of_any_language_need_no_quotes(word, key, value):
    assert compose([word]).config["env"]["kwargs"][key] == value


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("trainer.total_steps=5.000", "could have a decimal point, or mean 5_000"),
        ("policy.hidden_sizes=[8,1.000]", "could have a decimal point"),
        ("+env.kwargs.split=\u2018val\u2019", "is not an override"),
        ("+env.kwargs.a=" + "[" * 500 + "]" * 500, "nested more than 32 levels"),
        ("+env.kwargs" + ".a" * 500 + "=1", "nested more than 32 levels"),
        ("trainer.n_steps=128", "trainer.step_per_collect, which counts the steps of all envs"),
        ("n_envs=4", "Here that is collector.num_envs"),
        ("learning_rate=1e-3", "Here that is policy.lr"),
        ("+policy.learning_rate=1e-3", "Here that is policy.lr"),
        ("policy.hidden_sizes=[100000,100000]", r"10,000,\d00,000 weights is past the limit"),
        ("policy.hidden_sizes=[20000] policy.body=residual", "weights is past the limit"),
        (f"policy.hidden_sizes=[{'1,' * 1000}1]", "at most 1000 items"),
        ("trainer.update_per_step=1e9", "less than or equal to 1000000"),
        ("trainer.episode_per_test=1e9", "less than or equal to 10000000"),
        ("engine.threads=1e9", "less than or equal to 10000"),
        ("policy.n_step=1e9", "less than or equal to 100000"),
        ("policy.memory=gru policy.memory_size=1e9", "less than or equal to 10000"),
        ("policy=c51 policy.num_atoms=1e9", "less than or equal to 10000"),
        ("policy=sac policy.num_critics=10000", "weights is past the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_doubtful_or_boundless_override_is_refused(word, message):
    with pytest.raises(runner.UsageError, match=message):
        train("env=CartPole-v1 policy=dqn policy.hidden_sizes=[256,256]", word)


def test_each_key_that_a_peer_s_name_leads_to_exists():
    known = set()
    for name in words("dqn ppo td3 tqc npg qrdqn"):
        known |= trees.keys_of(compose([f"policy={name}"]).config)
    known |= trees.keys_of(compose(["buffer=hindsight"]).config)
    named = {w.strip(",.").partition("=")[0] for text in OURS.values() for w in text.split()}
    assert {key for key in named if "." in key} - known == set()


def test_a_comma_belongs_to_a_path_that_exists_and_otherwise_parts_a_sweep():
    for name in ("a,b.hdf5", "é 1.hdf5", "2.hdf5"):
        Path(name).touch()
    config = compose(["dataset=a,b.hdf5", "hydra.run.dir=x,y"])
    assert (config.config["dataset"], config.folder.name) == ("a,b.hdf5", "x,y")
    assert quoted("dataset=é 1.hdf5,2.hdf5") == "dataset='é 1.hdf5',2.hdf5"


@pytest.mark.slow
def test_the_first_command_can_be_repeated_with_resume():
    composed(CLEAN, name="été.yaml")
    first = train("experiment=été trainer.total_steps=20 trainer.episode_per_test=1")
    assert resume(first.path, "experiment=été trainer.total_steps=30").env_steps == 30


def test_no_message_installs_the_runner_by_its_name():
    """That name is a stranger's on the package index."""
    package = Path(importlib.import_module("runner").__file__).parent
    commands = [
        line.partition("pip install ")[2]
        for file in package.rglob("*.py")
        for line in file.read_text("utf-8").splitlines()
        if "pip install " in line
    ]
    assert commands
    assert [each for each in commands if "runner" in each] == []
