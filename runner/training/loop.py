"""The one loop: train, log, test, save, and stop."""

import contextlib
import copy
import errno
import itertools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from runner.collect.steps import Summary
from runner.engine import ranks
from runner.errors import Interrupted, TrainingError
from runner.noise import GlobalStreams
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder
from runner.runs.metrics import MetricsLog
from runner.runs.result import Result, Status
from runner.spaces.description import describe
from runner.tracking.uris import without_password
from runner.training.callbacks import Run
from runner.training.interrupts import Interrupts
from runner.training.tester import Tester, metrics_of
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """The loop's own state. What is due follows from it, so a resume needs no special case."""

    logged_step: int = 0
    tested_step: int | None = None
    stopped: bool = False  # by a callback
    best_step: int | None = None
    best_return: float | None = None
    train_return: float | None = None
    test_returns: list[float] = field(default_factory=list)
    test_lengths: list[int] = field(default_factory=list)
    train_seconds: float = 0.0
    resume_exact: bool = True
    metrics_bytes: int = 0


class Loop:
    def __init__(
        self, trainer: Trainer, tester: Tester | None, folder: RunFolder, arithmetic: dict[str, str]
    ) -> None:
        self.trainer, self.folder = trainer, folder
        self.progress = Progress()
        self.after_epoch: Callable[[], None] = lambda: None
        self.on_report: Callable[[], None] = lambda: None
        self._tester, self.arithmetic = tester, arithmetic
        self._callbacks = trainer.parts.callbacks
        self.checkpoints = Checkpoints(folder)
        self._interrupts = Interrupts()
        self._run = Run(folder.path, trainer.policy, trainer.parts.buffer)

    def train(self) -> None:
        """However it ends, result.json says so: signals wait until that is written too."""
        with self._interrupts.held():
            self._train_and_report()

    def _train_and_report(self) -> None:
        self._metrics = MetricsLog(self.folder.metrics_file, self.progress.metrics_bytes)
        try:
            self.checkpoints.set_aside_after(self.trainer.step)
            self._mend_best()
            self._report("running")
            self._train_to_the_end()
        except KeyboardInterrupt:
            self._report("interrupted")
            raise
        except BaseException as error:
            with contextlib.suppress(OSError):  # the first error says more
                self._report("failed", without_password(f"{type(error).__name__}: {error}"))
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise TrainingError(
                    f"The disk is full. The last checkpoint is intact: free some space, and "
                    f"continue with resume={self.folder.path}."
                ) from error
            raise
        else:
            self._report("finished")
        finally:
            with contextlib.suppress(OSError):  # lines that no checkpoint covers
                self._metrics.close()

    def _train_to_the_end(self) -> None:
        trainer, progress = self.trainer, self.progress
        while True:
            signalled = self._agree()
            over = self._is_over()
            tested = progress.tested_step
            epoch_due = tested is None or trainer.step >= _next(tested, trainer.step_per_epoch)
            epoch_due |= over and tested != trainer.step
            if trainer.step >= _next(progress.logged_step, trainer.step_per_log) or epoch_due:
                self._log()
            if epoch_due and not signalled:
                self._end_epoch()
            elif over and not epoch_due:
                return
            elif signalled:
                self._save()
                raise Interrupted(signalled)
            else:
                self._train_for_a_while()

    def _agree(self) -> int:
        """A signal or a callback's stop on one rank holds for all. Returns the signal's number."""
        signalled, stopped = ranks.largest(self._interrupts.pending, self.progress.stopped)
        self.progress.stopped = bool(stopped)
        return signalled

    def _is_over(self) -> bool:
        trainer, progress = self.trainer, self.progress
        goal, best = trainer.stop_return, progress.best_return
        reached = goal is not None and best is not None and best >= goal
        return trainer.step >= trainer.total_steps or progress.stopped or reached

    def _train_for_a_while(self) -> None:
        """Until something is due. This is the hot loop."""
        trainer, interrupts, progress = self.trainer, self._interrupts, self.progress
        periods = trainer.step_per_epoch, trainer.step_per_log
        until = min(trainer.total_steps, *(_next(trainer.step, period) for period in periods))
        before = self._callbacks["before_collect"] if trainer.kind != "offline" else []
        stoppers = self._callbacks["should_stop"]
        began = time.perf_counter()
        alone = ranks.size() == 1
        while trainer.step < until:
            for hook in before:
                hook(self._view())
            trainer.advance()
            if stoppers:
                self._ask_to_stop(stoppers)
            if (interrupts.pending if alone else self._agree()) or progress.stopped:
                break
        self.progress.train_seconds += time.perf_counter() - began

    def _ask_to_stop(self, stoppers: list[Callable[[Run], bool]]) -> None:
        for hook in stoppers:
            self.progress.stopped |= bool(hook(self._view()))

    def _view(self) -> Run:
        run, trainer = self._run, self.trainer
        run.epoch = trainer.step // trainer.step_per_epoch
        run.env_step, run.gradient_step = trainer.env_steps, trainer.gradient_steps
        return run

    def _log(self) -> None:
        step, progress = self.trainer.step, self.progress
        if step == progress.logged_step:
            return
        metrics = self.trainer.drain_metrics()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise TrainingError(_diverged(f"{name} is {value}", step))
        progress.logged_step = step
        progress.train_return = metrics.get("train/return", progress.train_return)
        metrics["train/seconds"] = progress.train_seconds
        self._metrics.write(step, metrics | self._run._logged)
        self._run._logged.clear()

    def _end_epoch(self) -> None:
        trainer, progress = self.trainer, self.progress
        self._check_weights()
        if not trainer.episode_per_test:
            progress.best_step = trainer.step  # with nothing to judge by, the newest is the best
        else:
            before = copy.deepcopy(self._callbacks.state_dict())
            for hook in self._callbacks["before_test"]:
                hook(self._view())
            test = ranks.gather(self._test())[0]
            if test is None:
                self._callbacks.load_state_dict(before)  # the resumed run tests again
                return
            self._take_in(test)
            self._ask_to_stop(self._callbacks["should_stop"])
        progress.tested_step = trainer.step
        self._save()
        self.after_epoch()

    def _test(self) -> Summary | None:
        """None if it was interrupted, and on the ranks that do not test."""
        episodes, seed = self.trainer.episode_per_test, self.trainer.parts.seed
        with contextlib.suppress(Interrupted):
            if self._tester is not None:
                return self._tester.test(episodes, seed, self._interrupts.check)
        return None

    def _take_in(self, test: Summary) -> None:
        progress, metrics = self.progress, metrics_of(test)
        self._metrics.write(self.trainer.step, metrics)
        progress.test_returns, progress.test_lengths = test.returns, test.lengths
        if progress.best_return is None or metrics["test/return"] > progress.best_return:
            progress.best_return, progress.best_step = metrics["test/return"], self.trainer.step
            for hook in self._callbacks["on_best"]:
                hook(self._view(), progress.best_return)

    def _check_weights(self) -> None:
        for name, weights in self.trainer.policy.named_parameters():
            if not weights.isfinite().all():
                raise TrainingError(_diverged(f"{name} is not finite", self.trainer.step))
        if ranks.size() > 1:
            sums = [p.detach().double().sum().item() for p in self.trainer.policy.parameters()]
            if any(theirs != sums for theirs in ranks.gather(sums)):
                raise TrainingError(
                    "The ranks' weights have drifted apart. Under torchrun, a policy must take "
                    "all its gradients through its optimizers."
                )

    def _save(self) -> None:
        trainer = self.trainer
        self._check_weights()
        trainer.parts.engine.check_current(trainer.policy)
        state = self._state_dict()
        state["progress"]["metrics_bytes"] = size = self._metrics.sync()
        path = self.checkpoints.save(trainer.step, state, trainer.keep_checkpoints)
        self.progress.metrics_bytes = size
        if self.progress.best_step == trainer.step:
            self._mend_best()
        self._report("running")
        for hook in self._callbacks["on_checkpoint"]:
            hook(self._view(), path)

    def _mend_best(self) -> None:
        """The best file follows its checkpoint, so a kill between the two loses nothing."""
        progress, step = self.progress, self.trainer.step
        saved = self.checkpoints.best()
        if saved and saved[0] >= step:
            progress.best_step, progress.best_return = saved
        elif progress.best_step == step:
            self.checkpoints.save_best(step, progress.best_return, self._agent())

    def _agent(self) -> dict[str, Any]:
        policy = self.trainer.policy
        return {
            "weights": policy.state_dict(),
            "observation_space": describe(policy.observation_space),
            "action_space": describe(policy.action_space),
        }

    def _report(self, status: Status, error: str | None = None) -> None:
        trainer, progress = self.trainer, self.progress
        counts = {n: getattr(trainer, n) for n in ("env_steps", "gradient_steps", "episodes")}
        outcome = {"status": status, "engine": self.arithmetic["engine"], "error": error}
        result = Result.from_json(self.folder.path, asdict(progress) | counts | outcome)
        self.folder.write_result(result, progress.metrics_bytes)
        self.on_report()

    def _state_dict(self) -> dict[str, Any]:
        return {
            "step": self.trainer.step,
            "agent": self._agent(),
            "trainer": self.trainer.state_dict(),
            "callbacks": self._callbacks.state_dict(),
            "logged": self._run._logged,
            "progress": asdict(self.progress),
            "global_streams": GlobalStreams.state_dict(),
            "arithmetic": self.arithmetic,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.policy.load_state_dict(state["agent"]["weights"])
        self.trainer.load_state_dict(state["trainer"])
        self._callbacks.load_state_dict(state["callbacks"])
        self._run._logged = state["logged"]
        self.progress = Progress(**state["progress"])
        GlobalStreams.load_state_dict(state["global_streams"])  # last: restoring an env may draw
        if self._is_over():
            return
        doubts = [
            f"the {name} was {old}, and is now {self.arithmetic[name]}"
            for name, old in state["arithmetic"].items()
            if self.arithmetic.get(name, old) != old
        ]
        doubts += self.trainer.doubts
        if lost := self.trainer.lost_envs:
            doubts.append(
                f"env {', '.join(map(str, lost))} could not be restored, so any open episode was "
                "closed as truncated (an env with state_dict and load_state_dict can be)"
            )
        if doubts := list(dict.fromkeys(itertools.chain(*ranks.gather(doubts)))):
            self.progress.resume_exact = False
            log.warning("This resume is not exact: %s.", "; ".join(doubts))


def _next(step: int, period: int) -> int:
    """The first multiple of `period` after `step`."""
    return (step // period + 1) * period


def _diverged(symptom: str, step: int) -> str:
    return (
        f"Training diverged: {symptom} at step {step:,}. The last checkpoint is intact. "
        "Try a lower policy.lr, or policy.max_grad_norm=1."
    )
