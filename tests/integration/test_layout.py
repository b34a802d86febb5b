"""What docs/architecture.md says of the code, beyond the imports that `make check` holds."""

import ast
import copy
import traceback
from contextlib import ExitStack
from pathlib import Path

from helpers import SMALL, words

import runner
from runner.cli.main import main
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.launch.build import build

SOURCE, TESTS = Path(runner.__file__).parent, Path(__file__).parents[1]
QUICK = f"env=CartPole-v1 policy=dqn {SMALL} tracker=[] device=cpu trainer.total_steps=1e1"


def nodes_in(folder):
    for file in folder.rglob("*.py"):
        if "stored" not in file.parts:
            yield from ((file, node) for node in ast.parse(file.read_bytes()).body)


def test_each_public_class_and_function_has_a_docstring():
    bare = [
        f"{file.name}: {node.name}"
        for file, node in nodes_in(SOURCE)
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        if not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert bare == []


def test_no_two_classes_share_a_name():
    names = [node.name for _, node in nodes_in(SOURCE) if isinstance(node, ast.ClassDef)]
    assert [name for name in names if names.count(name) > 1] == []


def test_no_test_imports_another():
    imports = (node for _, node in nodes_in(TESTS) if isinstance(node, ast.Import | ast.ImportFrom))
    modules = [getattr(node, "module", None) or node.names[0].name for node in imports]
    assert [name for name in modules if name.startswith("test_")] == []


def test_building_returns_what_it_resolved_and_leaves_its_config_alone():
    asked = check_outline(compose(words(QUICK, "device=auto")).config)
    before = copy.deepcopy(asked)
    with ExitStack() as cleanup:
        resolved = build(asked, cleanup).config
    assert repr(asked) == repr(before)
    assert (resolved["env"]["action_mask"], resolved["engine"]["threads"]) == (False, 1)
    assert repr(resolved["trainer"]["total_steps"]) == "10"


class Where:
    def before_test(self, run):
        files = (Path(frame.filename) for frame in traceback.extract_stack())
        packages = [file.relative_to(SOURCE).parts[0] for file in files if SOURCE in file.parents]
        Path("packages").write_text(" ".join(packages))


def test_a_command_leaves_the_cli_once_and_runs_inside_hydra_s_job(monkeypatch):
    monkeypatch.setattr("runner.terminal.console.show_log", lambda: None)
    where = f"+callbacks.it._target_={__name__}.Where hydra.job.chdir=true hydra.run.dir=run"
    assert main(words(QUICK, where)) == 0
    packages = Path("run/packages").read_text().split()
    assert packages[0] == "cli"
    assert "cli" not in packages[packages.count("cli") :]
