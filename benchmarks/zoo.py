"""Tries `convert` on the hyperparameter files that the rl-zoo3 package ships.

    pip download --no-deps rl-zoo3==2.9.2
    python benchmarks/zoo.py rl_zoo3-2.9.2-py3-none-any.whl            convert and build each entry
    python benchmarks/zoo.py rl_zoo3-2.9.2-py3-none-any.whl --train    train some to the end

The files are unpacked into a temporary folder. The PyBullet entries need the packages
pybullet_envs_gymnasium and panda-gym, and the Fetch entries mujoco 3.3.7.
"""

import argparse
import collections
import contextlib
import functools
import io
import re
import sys
import tempfile
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import gymnasium

import runner
from runner.cli.commands import convert
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.convert.defaults import ALGORITHMS
from runner.convert.environments import full_id
from runner.convert.zoo_file import read_entries
from runner.core.errors import describe_error
from runner.deploy.evaluation import evaluate, with_env_settings
from runner.envs.factory import EnvFactory
from runner.envs.registration import register
from runner.launch.build import build
from runner.launch.policy_checks import check_new_policy
from runner.launch.saved import SavedRun

EPISODES = 100
SHARE_NEEDED = 0.9
# The mean and the deviation over episodes of one seed's last agent, in RL Zoo's benchmark.md.
SCORES = {
    ("ppo", "CartPole-v1"): (500.0, 0.0),
    ("ppo", "Pendulum-v1"): (-172.2, 104.2),
    ("a2c", "Acrobot-v1"): (-83.4, 17.2),
    ("dqn", "MountainCar-v0"): (-100.8, 9.9),
    ("td3", "Pendulum-v1"): (-151.9, 90.2),
    ("sac", "MountainCarContinuous-v0"): (94.7, 1.1),
}


def converted(file: Path, env_id: str) -> Path:
    """Return the experiment file that the command writes."""
    output = Path("conf/experiment", f"{file.stem}-{env_id}.yaml")
    output.unlink(missing_ok=True)
    with contextlib.redirect_stdout(io.StringIO()):
        convert.main([str(file), f"--policy={file.stem}", f"--env={env_id}", f"--output={output}"])
    return output


@functools.cache
def can_be_made(env_id: str) -> bool:
    """Return whether the env works here by itself, with nothing of an entry's."""
    try:
        EnvFactory((), full_id(env_id), max_sequence_length=64).for_tests().close()
    except Exception:
        return False
    return True


def env_for(algorithm: str, entry: str) -> str:
    """Return an env that the entry serves: its own, or its newest version if that one is gone."""
    if entry in ("atari", "default"):
        other = "FrozenLake-v1" if algorithm.endswith("dqn") else "Pusher-v5"
        return "PongNoFrameskip-v4" if entry == "atari" else other
    if can_be_made(entry):
        return entry
    with contextlib.suppress(Exception):
        register(full_id(entry), None)
    name = entry.rpartition("-v")[0]
    versions = [spec.version for spec in gymnasium.registry.values() if spec.name == name]
    return f"{name}-v{max(versions)}" if versions else entry


def build_as_a_run_would(experiment: Path) -> None:
    words = [f"experiment={experiment.stem}", "tracker=[]", "device=cpu", "engine.mode=eager"]
    with contextlib.ExitStack() as cleanup:
        built = build(check_outline(compose(words).config), cleanup)
        check_new_policy(built.trainer.policy, built.config)


def check_all(files: list[Path], patterns: list[str]) -> bool:
    """Print what became of the entries, and return whether enough of them pass."""
    counts = {file.stem: collections.Counter[str]() for file in files}
    left_out = collections.Counter[str]()
    for file in files:
        for entry in read_entries(file):
            if not any(fnmatch(f"{file.stem}/{entry}", pattern) for pattern in patterns):
                continue
            count, env_id = counts[file.stem], env_for(file.stem, entry)
            count.update(["entries", "made"] if can_be_made(env_id) else ["entries"])
            outcome = "its env cannot be made"
            try:
                experiment = converted(file, env_id)
                lost = re.search(r"# Not carried over:\n((#  .*\n)*)", experiment.read_text())
                left_out.update(set(re.findall(r"- ([\w.]+)=", lost[1] if lost else "")))
                count.update(["converted"] if lost else ["converted", "whole"])
                if can_be_made(env_id):
                    build_as_a_run_would(experiment)
                    count["passed"] += 1
                    outcome = "passed"
            except Exception as error:
                outcome = f"FAILED: {describe_error(error)}"
            print(f"{file.stem}/{entry} on {env_id}: {outcome}", file=sys.stderr, flush=True)
    total = counts["All"] = sum(counts.values(), collections.Counter())
    print("| File | Entries | Converted | With nothing left out | Env at hand | Pass the checks |")
    print("|---" * 6 + "|")
    for name, count in counts.items():
        cells = (count[key] for key in ("entries", "converted", "whole", "made", "passed"))
        print(f"| {name} | {' | '.join(map(str, cells))} |")
    print("\nLeft out:", ", ".join(f"{name} ({times})" for name, times in left_out.most_common()))
    return total["passed"] >= SHARE_NEEDED * total["made"] > 0


def score(file: Path, env_id: str, seed: int, root: Path) -> float:
    """Train a converted entry as it is, and return its best checkpoint's mean on new episodes."""
    folder = root / f"{file.stem}-{env_id}-seed-{seed}"
    words = [f"experiment={converted(file, env_id).stem}", f"seed={seed}", "tracker=[]"]
    words += ["device=cpu", "engine.mode=compiled", "engine.threads=1", f"hydra.run.dir={folder}"]
    if not folder.exists():
        runner.run(words)
    elif SavedRun.find(folder).folder.result().status != "finished":
        runner.run([f"resume={folder}"])
    run = SavedRun.find(folder)
    config = with_env_settings(run, [f"collector.num_envs={EPISODES}"])
    return evaluate(run, config, EPISODES, seed).return_mean


def train_some(files: list[Path], patterns: list[str], seeds: list[int], root: Path) -> None:
    print("| Entry | RL Zoo | Goal | Each seed | Seeds at the goal |\n" + "|---" * 5 + "|")
    by_name = {file.stem: file for file in files}
    for (name, env_id), (mean, deviation) in SCORES.items():
        if any(fnmatch(f"{name}/{env_id}", pattern) for pattern in patterns):
            scores = [score(by_name[name], env_id, seed, root) for seed in seeds]
            goal = mean - deviation
            cells = [f"`{name}`, {env_id}", f"{mean} ± {deviation}", f"{goal:.1f}"]
            cells += [", ".join(f"{each:.1f}" for each in scores)]
            cells += [f"{sum(each >= goal for each in scores)} of {len(seeds)}"]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--entries", nargs="+", default=["*"], help="patterns, such as 'ppo/*'")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--folder", type=Path, default=Path("outputs/zoo"))
    options = parser.parse_args()
    root = options.folder.absolute()
    with (
        zipfile.ZipFile(options.wheel) as wheel,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
    ):
        files = [Path(wheel.extract(f"rl_zoo3/hyperparams/{name}.yml")) for name in ALGORITHMS]
        if options.train:
            train_some(files, options.entries, options.seeds, root)
        elif not check_all(files, options.entries):
            sys.exit(f"Fewer than {SHARE_NEEDED:.0%} of the entries whose env is at hand pass.")


if __name__ == "__main__":
    main()
