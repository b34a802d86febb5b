"""Feeds damaged input to the parsers of schedules, overrides, config files and checkpoints.

Each must give a sound result or a short refusal, and soon. Exits with 1 if one does not.
"""

import argparse
import contextlib
import io
import json
import logging
import random
import shutil
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import runner
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.config.values import with_changes
from runner.core import trees
from runner.core.settings import Scheduled, check_value
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder

LONGEST_MESSAGE, MOST_SECONDS = 1500, 10
Case = tuple[Any, Callable[[], None]]  # the input, and the call that reads and checks it

PIECES = [
    *"_.,:=+-~%@*&!|#?$\\/'\"[]{}() \n\t\r\0é\u00a0\u2212\ud800",
    *[
        "0",
        "1",
        "010",
        "1e308",
        "1e-320",
        "1e999",
        "nan",
        "inf",
        "null",
        "???",
        "${",
        "${seed}",
        "${oc.env:X}",
        "_to_",
        "_over_",
        "..",
    ],
    *["range(", "glob(*)", "- ", ": ", "<<: ", "!!set ", "!!binary ", "&a ", "*a", "9" * 5000],
]
SCHEDULES = ["0.1", "lin_3e-4", "cos_1_to_0.05_over_10%", "exp_1e-3_to_1e-5_over_1e4"]
OVERRIDES = [
    *[
        "seed=3",
        "policy.lr=lin_1e-3",
        "policy.hidden_sizes=[8,8]",
        "wrapper=[time_limit]",
        "~preset",
    ],
    *["env=ALE/Pong-v5", "policy=sac", "tracker=[]", "dataset=a/b.hdf5", "hydra.run.dir=out/x"],
    *["+env.kwargs.a={b:[1,'x'],c:2}", "+callbacks.a._target_=b.C", "preset=dqn/Acrobot-v1"],
    *["+test_env.kwargs.split=val", "~buffer.size", "experiment=bipedal_hardcore"],
]
EXPERIMENT = """\
# @package _global_
defaults:
  - override /env: Acrobot-v1
  - override /policy: ppo
  - override /wrapper: [time_limit]
seed: &seed 3
env: {kwargs: {a: *seed, b: "${policy.lr}"}}
policy:
  lr: lin_1e-3
  hidden_sizes: [8, 8]
"""


def damaged(text: str, rng: random.Random) -> str:
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 1, 3, 12])
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), "", text[start:stop] * 2])
        text = text[:start] + piece + text[stop:]
    return text


def schedules(rng: random.Random) -> Iterator[Case]:
    def read(text: str) -> None:
        schedule = check_value(Scheduled, text, "policy.lr")
        low, high = sorted((schedule.start, schedule.end))
        for step in (0, 1, 500, 999, 1000):
            value = schedule(step, 1000)
            assert low - 1e-9 * high <= value <= high * (1 + 1e-9), value

    while True:
        text = damaged(rng.choice(SCHEDULES), rng)
        yield text, lambda text=text: read(text)


def overrides(rng: random.Random) -> Iterator[Case]:
    start = ["env=CartPole-v1", "policy=dqn"]
    saved = check_outline(compose(start).config)
    while True:
        word = damaged(rng.choice(OVERRIDES), rng)
        yield word, lambda word=word: check_outline(compose([*start, word]).config)
        yield word, lambda word=word: check_outline(with_changes(saved, [word])[0])


def files(rng: random.Random) -> Iterator[Case]:
    (file := Path("conf/experiment/fuzzed.yaml")).parent.mkdir(parents=True, exist_ok=True)
    while True:
        file.write_bytes((text := damaged(EXPERIMENT, rng)).encode(errors="surrogatepass"))
        yield text, lambda: check_outline(compose(["experiment=fuzzed"]).config)


def damaged_bytes(content: bytes, rng: random.Random) -> bytes:
    # A zip's directory is at its end.
    start = rng.choice([rng.randrange(len(content)), max(0, len(content) - rng.randrange(3000))])
    if rng.random() < 0.1:
        return content[:start]
    size = rng.choice([1, 1, 4, 64])
    piece = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size])
    return content[:start] + piece + content[start + size :]


def repacked(content: bytes, rng: random.Random) -> bytes:
    """Return the archive with true checksums, but with its index or an array's header damaged."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if rng.random() < 0.3:
        member = members[name := rng.choice(list(members))]
        header = damaged(member[10:128].decode("latin-1"), rng).encode("latin-1", "replace")
        members[name] = member[:8] + len(header[:9999]).to_bytes(2, "little") + header
        members[name] += member[128:]
    else:
        index = json.loads(np.load(io.BytesIO(members["index.npy"])).tobytes())
        nodes = [index, *(n for _, n in trees.walk(index) if n and isinstance(n, dict | list))]
        node = rng.choice(nodes if rng.random() < 0.5 else nodes[:: len(nodes) // 20] + nodes[-60:])
        place = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node[place] = rng.choice([None, -1, 10**15, "a0", "../x", [], {}, [[]], {"dict": 1}])
        np.save(written := io.BytesIO(), np.frombuffer(json.dumps(index).encode(), np.uint8))
        members["index.npy"] = written.getvalue()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return packed.getvalue()


def checkpoints(rng: random.Random) -> Iterator[Case]:
    """Damage that no checksum covers may give any result. Other damage must change nothing."""
    settings = "env=CartPole-v1 policy=dqn tracker=[] engine.mode=eager policy.hidden_sizes=[4]"
    budget = "trainer.total_steps=2000 trainer.warmup_steps=1990 trainer.episode_per_test=0"
    shutil.rmtree("run", ignore_errors=True)
    folder = RunFolder(runner.run([*settings.split(), *budget.split(), "hydra.run.dir=run"]).path)
    newest = Checkpoints(folder).files()[-1]

    def content() -> list[tuple[str, Any]]:
        leaves = trees.walk(Checkpoints(folder).load(newest))
        return [
            (key, np.asarray(leaf).tobytes() if hasattr(leaf, "__array__") else repr(leaf))
            for key, leaf in leaves
            if not isinstance(leaf, dict | list | tuple)
        ]

    def is_unchanged() -> None:
        assert content() == sound, "it was read as another checkpoint"

    sound = content()
    targets = {
        newest: is_unchanged,
        next((folder.checkpoints / "blocks").iterdir()): is_unchanged,
        folder.best_file: lambda: runner.load(folder.path),
        folder.about_file: lambda: runner.load(folder.path),
        folder.config_file: lambda: runner.load(folder.path),
        folder.result_file: folder.result,
    }
    while True:
        file, read = rng.choice(list(targets.items()))
        original = file.read_bytes()
        if rng.random() < 0.4:
            file, read, original = newest, content, newest.read_bytes()
            file.write_bytes(repacked(original, rng))
        elif file.suffix in (".json", ".yaml"):
            file.write_bytes(damaged(original.decode(), rng).encode(errors="surrogatepass"))
        else:
            file.write_bytes(damaged_bytes(original, rng))
        yield file.name, read
        file.write_bytes(original)


PARSERS = {each.__name__: each for each in (schedules, overrides, files, checkpoints)}


def outcome(read: Callable[[], None]) -> str:
    """Return `read`, `refused`, or what went wrong."""
    began, result = time.process_time(), "read"
    try:
        read()
    except runner.UsageError as refusal:
        result = "refused" if len(str(refusal)) <= LONGEST_MESSAGE else "a long message"
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        result = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    return "too slow" if time.process_time() - began > MOST_SECONDS else result


def fuzz(name: str, seed: int, goes_on: Callable[[int], bool]) -> tuple[Counter[str], list[str]]:
    """Return how often each outcome came, and an input for each kind of fault."""
    counts, faults = Counter[str](), {}
    for given, read in PARSERS[name](random.Random(seed)):
        if not goes_on(counts.total()):
            break
        counts[result := outcome(read)] += 1
        if result not in ("read", "refused"):
            faults.setdefault(result, f"{result}: {given!r}".replace("9" * 5000, "9...9")[:700])
    return counts, list(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARSERS, default=PARSERS)
    parser.add_argument("--seconds", type=float, default=180, help="of CPU time, for each parser")
    parser.add_argument("--seed", type=int, default=0)
    options, failed = parser.parse_args(), False
    logging.disable()
    for name in options.only:
        end = time.process_time() + options.seconds
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            counts, faults = fuzz(name, options.seed, lambda _, end=end: time.process_time() < end)
        print(f"{name}: {dict(counts)}", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
