"""The one loop: train, log, test, save, and stop."""

import contextlib
import errno
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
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
from runner.training.best import adopt_best, keep_best, mend_best
from runner.training.callbacks import Run
from runner.training.exactness import Surroundings
from runner.training.interrupts import Interrupts
from runner.training.policy_watch import PolicyWatch, WatchedRun
from runner.training.progress import Progress
from runner.training.speed import arithmetic
from runner.training.tester import Tester, metrics_of
from runner.training.trainer import Trainer

_OBSERVATION_BYTES = 1 << 18  # saved with an agent, for its export to be checked on


class Loop:
    """`settings` and `modules` are those of `Surroundings`."""

    def __init__(
        self,
        trainer: Trainer,
        tester: Tester | None,
        folder: RunFolder,
        settings: dict[str, Any],
        modules: Iterable[str],
    ) -> None:
        self.trainer, self.folder, self._tester = trainer, folder, tester
        self.progress = Progress()
        self.after_epoch: Callable[[], None] = lambda: None
        self.on_report: Callable[[], None] = lambda: None
        self._callbacks = trainer.parts.callbacks
        self.checkpoints = Checkpoints(folder)
        self._interrupts = Interrupts()
        self._watch = PolicyWatch(trainer)
        self._run = WatchedRun(self._watch, folder.path, trainer.policy, trainer.parts.buffer)
        self.surroundings = Surroundings(trainer, tester, self._run, settings, modules)
        self._hooks_due = False  # those of the checkpoint that was loaded
        self._resumed: tuple[list[str], dict[str, str]] | None = None

    @property
    def arithmetic(self) -> dict[str, str]:
        return arithmetic(self.trainer.parts.engine)

    def train(self) -> None:
        """However it ends, result.json says so: signals wait until that is written too."""
        with self._interrupts.held():
            self._train_and_report()

    def _train_and_report(self) -> None:
        self._metrics = MetricsLog(self.folder.metrics_file, self.progress.metrics_bytes)
        try:
            self.checkpoints.set_aside_after(self.trainer.step)
            self._judge_resume()
            self._report("running")
            self._train_to_the_end()
            self._finish()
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
            if isinstance(error, SystemExit) and not error.code:
                raise TrainingError(
                    "The run's own code called sys.exit() before its end."
                ) from error
            raise
        else:
            self._report("finished")
        finally:
            with contextlib.suppress(OSError):  # lines that no checkpoint covers
                self._metrics.close()

    def _train_to_the_end(self) -> None:
        trainer, progress = self.trainer, self.progress
        if self._hooks_due:
            self._callbacks.call("on_checkpoint", self._view(), self.checkpoints.files()[-1])
        while True:
            signalled = self._agree()
            over = self._is_over()
            tested = progress.tested_step
            epoch_due = tested is None or trainer.step >= _next(tested, trainer.step_per_epoch)
            is_early = not epoch_due
            epoch_due |= over and tested != trainer.step
            if trainer.step >= _next(progress.logged_step, trainer.step_per_log) or epoch_due:
                self._log()
            if epoch_due and not signalled:
                self._end_epoch(is_early=is_early)
            elif over and not epoch_due:
                return
            elif signalled:
                self._save(ends_epoch=False)
                raise Interrupted(signalled)
            else:
                self._train_for_a_while()

    def _finish(self) -> None:
        adopt_best(self.checkpoints, self.progress)
        if self._log_for_callbacks():  # the last on_checkpoint has logged
            self._write_checkpoint(hooks_due=False)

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
            if before:
                for hook in before:
                    hook(self._view())
                self._callbacks.after_hooks()
            trainer.advance()
            if stoppers:
                self._ask_to_stop(stoppers)
            if (interrupts.pending if alone else self._agree()) or progress.stopped:
                break
        self.progress.train_seconds += time.perf_counter() - began

    def _ask_to_stop(self, stoppers: list[Callable[[Run], bool]]) -> None:
        for hook in stoppers:
            self.progress.stopped |= bool(hook(self._view()))
        self._callbacks.after_hooks()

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
        progress.logged_names = list(self._run._logged)
        self._run._logged.clear()

    def _log_for_callbacks(self) -> bool:
        """Write what they have logged since. A name that this step has already must wait."""
        logged, names = self._run._logged, self.progress.logged_names
        new = {name: logged.pop(name) for name in list(logged) if name not in names}
        if new:
            self._metrics.write(self.trainer.step, new)
        names += new
        return bool(new)

    def _end_epoch(self, *, is_early: bool) -> None:
        trainer, progress = self.trainer, self.progress
        self._check_weights()
        if not trainer.episode_per_test:
            progress.best_step = trainer.step  # with nothing to judge by, the newest is the best
        else:
            if progress.announced_step != trainer.step:
                progress.announced_step = trainer.step
                self._callbacks.call("before_test", self._view())
            self.surroundings.begin_test()
            test = ranks.gather(self._test())[0]
            if test is None:
                return  # the resumed run tests again
            self.surroundings.end_test()
            self._take_in(test)
            self._ask_to_stop(self._callbacks["should_stop"])
            self._log_for_callbacks()
        progress.tested_step, progress.ended_early = trainer.step, is_early
        self._save(ends_epoch=True)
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
            self._callbacks.call("on_best", self._view(), progress.best_return)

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

    def _save(self, *, ends_epoch: bool) -> None:
        """A checkpoint that a signal asks for is an extra one, so what its hooks do is not kept."""
        self._watch.homes.settle()
        self._check_weights()
        self.trainer.parts.engine.verify()
        path = self._write_checkpoint(hooks_due=ends_epoch)
        if self.progress.best_step == self.trainer.step:
            keep_best(self.checkpoints, self.progress, self._agent)
        self._report("running")
        self._callbacks.call("on_checkpoint", self._view(), path)

    def _write_checkpoint(self, *, hooks_due: bool) -> Path:
        trainer, state = self.trainer, self._state_dict()
        state["hooks_due"] = hooks_due
        state["progress"]["metrics_bytes"] = size = self._metrics.sync()
        path = self.checkpoints.save(trainer.step, state, trainer.keep_checkpoints)
        self.progress.metrics_bytes = size
        return path

    def _agent(self) -> dict[str, Any]:
        policy, tester = self.trainer.policy, self._tester
        seen = tester.observations if tester else self.trainer.observations()
        return {
            "weights": policy.state_dict(),
            "observation_space": describe(policy.observation_space),
            "action_space": describe(policy.action_space),
            "observations": seen[:: 1 + seen.nbytes // _OBSERVATION_BYTES],
            "state": self.surroundings.policy.state_dict(),
        }

    def _report(self, status: Status, error: str | None = None) -> None:
        trainer, progress = self.trainer, self.progress
        counts = {n: getattr(trainer, n) for n in ("env_steps", "gradient_steps", "episodes")}
        outcome = {"status": status, "engine": trainer.parts.engine.mode, "error": error}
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
            "surroundings": self.surroundings.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], inexact_reasons: Sequence[str] = ()) -> None:
        self.trainer.policy.load_state_dict(state["agent"]["weights"])
        self.trainer.load_state_dict(state["trainer"])
        self._callbacks.load_state_dict(state["callbacks"])
        self._run._logged = state["logged"]
        self.progress = Progress(**state["progress"])
        reasons = self.surroundings.load_state_dict(state, ended_early=self.progress.ended_early)
        GlobalStreams.load_state_dict(state["global_streams"])  # last: restoring an env may draw
        self._resumed = [*inexact_reasons, *reasons, *self.trainer.doubts], state["arithmetic"]
        is_done = self._is_over() and self.folder.report()["status"] == "finished"
        self._hooks_due = state.get("hooks_due", False) and not is_done

    def _judge_resume(self) -> None:
        """Mend what can be mended, and say in which ways the run is not the one that was saved."""
        if self._resumed is None:
            return
        (reasons, before), now = self._resumed, self.arithmetic
        reasons += [
            f"the {name} was {old}, and is now {now[name]}"
            for name, old in before.items()
            if now.get(name, old) != old
        ]
        if lost := self.trainer.lost_envs:
            reasons.append(
                f"env {', '.join(map(str, lost))} could not be restored, so any open episode was "
                "closed as truncated (an env with state_dict and load_state_dict can be)"
            )
        if self._is_over() and self.progress.tested_step == self.trainer.step:
            reasons.clear()  # nothing is left to go otherwise
        if self._metrics.was_cut:
            reasons.append("metrics.jsonl was cut off, so the curves have a gap")
            self.progress.metrics_bytes = self._metrics.sync()
        self.progress.doubt(itertools.chain(*ranks.gather(reasons)))
        mend_best(self.checkpoints, self.progress, self.trainer.step)


def _next(step: int, period: int) -> int:
    """The first multiple of `period` after `step`."""
    return (step // period + 1) * period


def _diverged(symptom: str, step: int) -> str:
    return (
        f"Training diverged: {symptom} at step {step:,}. The last checkpoint is intact. "
        "Try a lower policy.lr, or policy.max_grad_norm=1."
    )
